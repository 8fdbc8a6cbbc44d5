import subprocess

import pytest

from tests.cluster.models import model
from tests.revisions.building import revision
from triton_operator.api import names
from triton_operator.workloads import flags, template
from triton_operator.workloads.merge import merge


def pod(**settings):
    return revision({"m": model(2)}, **settings).template.body["spec"]


@pytest.mark.parametrize(
    ("base", "patch", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "b"}]}, {"tolerations": [{"key": "b"}]}),
        (
            {"env": [{"name": "A", "value": "1"}, {"name": "B"}]},
            {"env": [{"name": "C"}, {"name": "A", "value": "2"}]},
            {"env": [{"name": "A", "value": "2"}, {"name": "B"}, {"name": "C"}]},
        ),
    ],
)
def test_pod_template_merge(base, patch, merged):
    assert merge(base, patch) == merged


def test_a_pod_template_adds_to_the_operators():
    mount = {"name": "extra", "mountPath": "/extra"}
    patch = {"spec": {"serviceAccountName": "x", "containers": [{"name": "triton", "volumeMounts": [mount]}]}}
    plain, patched = pod(), pod(server={"podTemplate": patch})
    assert patched["serviceAccountName"] == "x"
    assert patched["containers"][0]["volumeMounts"] == [*plain["containers"][0]["volumeMounts"], mount]


def test_the_grace_period_and_connection_age_follow_the_drain():
    spec = pod(rollout={"drain": "16s"}, server={"args": ["--exit-timeout-secs", "100"]})
    (triton,) = spec["containers"]
    assert triton["lifecycle"] == {"preStop": {"sleep": {"seconds": 16}}}
    assert flags.value_of("grpc-max-connection-age", triton["args"]) == "6000"
    assert flags.ALLOW_PINGS in triton["args"]
    assert spec["terminationGracePeriodSeconds"] == 121


@pytest.mark.parametrize(("ephemeral", "limit"), [("1k", 900), ("1Gi", 2000), ("1e9", 2000)])
def test_the_agent_keeps_within_the_pods_storage(ephemeral, limit):
    spec = pod(server={"storageSize": "2k", "resources": {"limits": {"ephemeral-storage": ephemeral}}})
    assert f"--storage-bytes={limit}" in spec["initContainers"][0]["command"]


def test_a_flag_that_the_user_gives_is_not_given_again():
    cached = {"m": model(2, config={"response_cache": {"enable": True}})}
    assert len(revision(cached).template.flags) == 2
    assert (
        revision(cached, server={"args": ["--cache-config", "redis,host=x", "--rate-limit=off"]}).template.flags == []
    )


def test_the_start_script_passes_arguments_as_they_are(tmp_path):
    """A fake tritonserver, which prints its arguments."""
    fake = tmp_path / "tritonserver"
    fake.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    fake.chmod(0o755)
    (tmp_path / "answer").write_text("a\nb.c\n")
    script = template.START_SCRIPT.replace(names.START, str(tmp_path)).replace("/dev/shm", str(tmp_path))
    agent = f'until [ -s {tmp_path}/request ]; do sleep 0.01; done; cd {tmp_path}; mv answer "$(cat request)"'
    with subprocess.Popen(["sh", "-c", agent]):
        odd = "--id=a b; $(exit 1) '*'"
        command = ["sh", "-c", script, "tritonserver", odd]
        done = subprocess.run(command, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, timeout=60)
    assert done.stdout.decode().splitlines() == [odd, "--load-model=a", "--load-model=b.c"]
