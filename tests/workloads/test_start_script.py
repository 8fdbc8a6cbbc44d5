"""The start script in a real shell. Triton, the agent, and NVIDIA's driver and cudaCheck are fakes."""

import subprocess

import pytest

from triton_operator.api import names
from triton_operator.rollout.pod_status import failure_of
from triton_operator.workloads import profile_job, start_script

PRINTS_ARGUMENTS = 'printf "%s\\n" "$@"'
PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Thu Apr 11 22:49:55 UTC 2024"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build  (builder@host)  Thu Apr 11"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def start(folder, tritonserver, *arguments, **env):
    write(folder / "tritonserver", f"#!/bin/sh\n{tritonserver}\n")
    write(folder / "answer", "a\nb.c\n")
    script = start_script.START_SCRIPT.replace(names.START, str(folder))
    for path in ("/dev/shm", "/dev/nvidiactl", "/proc/driver", "/usr/local"):
        script = script.replace(path, f"{folder}{path}")
    agent = f'until [ -s {folder}/request ]; do sleep 0.01; done; cd {folder}; mv answer "$(cat request)"'
    with subprocess.Popen(["timeout", "60", "sh", "-c", agent]):
        command, env = ["sh", "-c", script, "tritonserver", *arguments], {"PATH": f"{folder}:/usr/bin:/bin", **env}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_arguments_are_passed_as_they_are(tmp_path):
    odd = "--id=a b; $(exit 1) '*'"
    assert start(tmp_path, PRINTS_ARGUMENTS, odd).stdout.splitlines() == [odd, "--load-model=a", "--load-model=b.c"]


@pytest.mark.parametrize(
    ("address", "added"), [("10.0.0.1", []), ("fd00::1", ["--http-address=ipv6:::", "--metrics-address=ipv6:::"])]
)
def test_only_a_pod_with_an_ipv6_address_listens_on_one(tmp_path, address, added):
    done = start(tmp_path, PRINTS_ARGUMENTS, "--users", TRITON_OPERATOR_POD_IP=address)
    assert done.stdout.splitlines()[:-2] == [*added, "--users"]


@pytest.mark.parametrize(
    ("driver", "verdict", "has_device", "is_used"),
    [
        (PROPRIETARY.format("535.161.08"), "CUDA Driver OK", True, True),
        (OPEN.format("550.54"), "CUDA Driver OK", True, True),
        (PROPRIETARY.format("560.9.1"), "CUDA Driver OK", True, True),
        (PROPRIETARY.format("560.35.03"), "CUDA Driver OK", True, False),
        (OPEN.format("1000.1.1"), "CUDA Driver OK", True, False),
        (PROPRIETARY.format("535.161.08"), "CUDA Driver UNAVAILABLE (cuInit(0) returned 804)", True, False),
        (PROPRIETARY.format("535.161.08"), "CUDA Driver OK", False, False),
        (None, "CUDA Driver OK", True, False),
    ],
)
def test_the_images_driver_is_used_if_it_is_newer_and_works(tmp_path, driver, verdict, has_device, is_used):
    compat = tmp_path / "usr/local/cuda/compat/lib.real"
    for name in ("libcuda.so", "libcuda.so.1", "libcuda.so.560.35.03", "libnvidia-nvvm.so.999"):
        write(compat / name, "")
    write(tmp_path / "usr/local/bin/cudaCheck", f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = {compat} ] && echo "{verdict}"\n')
    if driver:
        write(tmp_path / "proc/driver/nvidia/version", f"{driver}\nGCC version:  gcc version 12.2.0 (Debian)\n")
    if has_device:
        write(tmp_path / "dev/nvidiactl", "")
    done = start(tmp_path, 'echo "$LD_LIBRARY_PATH"', LD_LIBRARY_PATH="/theirs")
    assert (done.stdout.splitlines()[-1], done.stderr) == (f"{compat}:/theirs" if is_used else "/theirs", "")


def test_a_profiles_triton_gets_the_same_driver():
    assert start_script.CUDA_COMPATIBILITY in profile_job.START_SCRIPT


@pytest.mark.parametrize(
    ("usage", "reason"),
    [
        ("--model-repository", "TritonTooOld"),
        ("--model-repository --grpc-max-connection-age", "Crashed"),
        ("error while loading shared libraries", "Crashed"),
    ],
)
def test_a_triton_that_does_not_know_the_flags_is_reported_as_too_old(tmp_path, usage, reason):
    done = start(tmp_path, f"echo '{usage}' >&2; exit 1")
    state = {"terminated": {"exitCode": done.returncode, "message": done.stderr}}
    pod = {"metadata": {"name": "p"}, "status": {"containerStatuses": [{"name": "triton", "state": state}]}}
    assert failure_of(pod).reason == reason
