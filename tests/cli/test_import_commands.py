"""`tritonctl import --from-deployment`: how Triton is started."""

import json
import subprocess
from random import Random

import pytest
import yaml

from tests.cli.commands import tritonctl
from tests.cli.deployments import ON_PVC, deployment, from_secret, imported, named
from triton_operator.cli.import_ import shell

FLAGS = "--model-repository=/models --model-control-mode=explicit --load-model=m --log-verbose=1"
ENV = [{"name": "REPOSITORY", "value": "/models"}, {"name": "MORE", "value": "--log-verbose 1 --load-model=m"}]
PLAIN = {"m": {"uri": "pvc://models/m"}}


def script(text, **more):
    return deployment(command=["sh", "-c"], args=[text], **more)


def with_flags(*flags, exit_code=0, **more):
    return imported(deployment(*FLAGS.split()[:3], *flags, **more), exit_code=exit_code)


@pytest.mark.parametrize(
    ("command", "args"),
    [
        (["tritonserver"], FLAGS.split()),
        (["/opt/tritonserver/bin/tritonserver", *FLAGS.split()], None),
        (None, FLAGS.split()),
        (None, ["tritonserver", *FLAGS.replace("=", " ").split()]),
        (
            None,
            ["tritonserver", "--model-stor=/models/", "--model-control", "EXPLICIT", "--load-m=m", "--log-verbose=1"],
        ),
        (None, ["tritonserver", *FLAGS.replace("/models", "$(REPOSITORY)").split()]),
        (["/opt/nvidia/nvidia_entrypoint.sh"], ["tritonserver", *FLAGS.split()]),
        (["tini", "--", "env", "tritonserver"], FLAGS.split()),
        (["/bin/bash", "-euo", "pipefail", "-c", "--"], [f"exec tritonserver {FLAGS} 2>&1"]),
        (
            ["sh", "-ec"],
            ["# a comment\necho 'tritonserver --model-repository=/x'\ntritonserver " + FLAGS.replace(" ", " \\\n  ")],
        ),
        (
            ["sh", "-c"],
            ['tritonserver --model-repository="${REPOSITORY}" --model-control-mode=${MODE:-explicit} $MORE'],
        ),
        (["sh", "-c"], [f"R=$REPOSITORY; tritonserver {FLAGS.replace('/models', '$R')} & wait"]),
        (["bash", "-c"], [f'A=(\n  {FLAGS[:-16]}  # it\'s all\n)\nA+=("--log-verbose=1")\ntritonserver "${{A[@]}}"']),
        (["bash", "-c"], [f'A="{FLAGS[:-16]}"\nA+=" --log-verbose=1"\ntritonserver $A']),
        (["sh", "-c", 'tritonserver "$@"', "sh"], FLAGS.split()),
        (["bash", "-c"], [f"bash -c 'tritonserver {FLAGS}' >/dev/null"]),
    ],
)
def test_ways_to_write_the_same_command(command, args):
    result = imported(deployment(command=command, args=args, env=ENV))
    assert (result.sources, result.server["args"], result.server["env"]) == (PLAIN, ["--log-verbose=1"], ENV)
    assert "not run" not in result.stderr


@pytest.mark.parametrize("seed", range(3))
def test_words_are_those_that_a_real_shell_finds(seed):
    random = Random(seed)
    variables = {"A": "one", "B": "two  words", "EMPTY": "", "QUOTED": "'x y' \\z"}
    pieces = ["a", "-", "=", " ", " ", "\\ ", "\\\n", "''", '""', "'$A b'", '"$B"', '"\\$A \\n"', "\\'", "x#y", "$A-"]
    pieces += ["${A}", "${B}", "${EMPTY}", "${QUOTED}", "${EMPTY:-d}", "${EMPTY-d}", "${NONE:-d}", '"${QUOTED}\'"']
    lines = ["show " + "".join(random.choices(pieces, k=8)) for _ in range(200)]
    show = 'show() { for word; do printf "[%s]" "$word"; done; echo; }\n'
    real = subprocess.run(["/bin/sh", "-c", show + " ;\n".join(lines)], env=variables, capture_output=True, text=True)
    ours = [
        "".join(f"[{word}]" for written in words[1:] for word in shell.expand(written, variables))
        for words, _ in shell.commands(" ;\n".join(lines))
    ]
    assert list(zip(lines, ours, strict=True)) == list(zip(lines, real.stdout.splitlines(), strict=True))


def test_a_script_and_variables_in_config_maps_are_read():
    text = f'#!/bin/bash\nset -e\nexec tritonserver {FLAGS.replace("/models", "$T_REPO")} "$@"\n'
    config_map = named("ConfigMap", "start", data={"script": text, "REPO": "/models"})
    volume = {"name": "start", "configMap": {"name": "start", "items": [{"key": "script", "path": "run.sh"}]}}
    triton = deployment(
        command=["bash", "/scripts/run.sh"],
        args=["--id=7"],
        envFrom=[{"prefix": "T_", "configMapRef": {"name": "start"}}],
        volumeMounts=[ON_PVC, {"name": "start", "mountPath": "/scripts"}],
        pod={"volumes": [volume]},
    )
    result = imported([triton, config_map])
    assert (result.sources, result.server["args"]) == (PLAIN, ["--log-verbose=1", "--id=7"])
    assert imported(triton, exit_code=1).says("warning", "`bash /scripts/run.sh --id=7` is not run")


def test_what_a_script_exports_becomes_the_environment():
    text = f"export A=1 B='$x'; C=2; REPOSITORY=/new; cd /opt; cd work && D=\"$A $C\" tritonserver {FLAGS}; export E=3"
    result = imported(script(text, env=ENV[:1]))
    assert {each["name"]: each["value"] for each in result.server["env"]} == {
        "REPOSITORY": "/new", "A": "1", "B": "$$x", "D": "1 2",
    }  # fmt: skip
    assert result.container("triton")["workingDir"] == "/opt/work"


@pytest.mark.parametrize(
    ("text", "severity", "words"),
    [
        (
            f"pip install -q scipy && tritonserver {FLAGS}",
            "warning",
            "`pip install -q scipy` is not run. Put the packages",
        ),
        (f"sed -i s/a/b/ m/config.pbtxt; tritonserver {FLAGS}", "warning", "the model's config in the manifest"),
        (f"echo ready >/tmp/flag; tritonserver {FLAGS}", "warning", "`echo ready` is not run"),
        (f"tritonserver {FLAGS} | tee /logs/out", "warning", "`tee /logs/out` is not run"),
        (f"mpirun -n 1 --allow-run-as-root tritonserver {FLAGS}", "warning", "`mpirun -n 1 --allow-run-as-root"),
        (
            f"cat <<'END' >a\nif it's\ntritonserver --model-store=/x\nEND\ntritonserver {FLAGS}",
            "warning",
            "`cat` is not",
        ),
        (f"cd /models/m; tritonserver {FLAGS}", "warning", "workingDir names /models/m"),
        (f'[ -n "$DEBUG" ] && V=1; tritonserver {FLAGS}', "error", "`[` is not followed"),
        (f"python3 openai_frontend/main.py {FLAGS}", "error", "endpoints of its own"),
        (f"cd app; tritonserver {FLAGS}", "warning", "`cd app` is not run"),
        (f"/app/start.sh {FLAGS}", "warning", "`/app/start.sh` is not run"),
        (f"/build/tritonserver {FLAGS}", "warning", "set PATH"),
        (f"mpirun -np 4 tritonserver {FLAGS}", "error", "several MPI ranks"),
        (f"mpirun -n 1 tritonserver {FLAGS} : -n 1 tritonserver {FLAGS} --id=2", "error", "several MPI ranks"),
        (f"if true; then tritonserver {FLAGS}; fi", "error", "`if` is not followed"),
        (f"tritonserver {FLAGS} --id=$(hostname -s)", "error", "--id=$(hostname -s) has a value that only"),
        (f"tritonserver {FLAGS} $FROM_THE_IMAGE", "error", "$FROM_THE_IMAGE has a value that only"),
        (f"export PATH=/x:$PATH; tritonserver {FLAGS}", "error", "sets PATH to /x:$PATH"),
    ],
)
def test_what_else_a_script_does_is_listed(text, severity, words):
    result = imported(script(text), exit_code=int(severity == "error"))
    assert (result.sources, result.server["args"], result.says(severity, words)) == (PLAIN, ["--log-verbose=1"], True)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_launcher_of_tensorrt_llm(ranks):
    text = f"python3 scripts/launch_triton_server.py --world_size {ranks} --model_repo=/models --log; sleep infinity"
    result = imported(script(text), "--model=m", exit_code=ranks - 1)
    assert (result.sources, result.says("warning", "--log are left out")) == (PLAIN, True)


def test_a_command_that_is_in_the_image_needs_a_uri():
    triton = deployment(args=None, image="example.com/my-triton:1")
    result = imported(triton, "--model=m", exit_code=1)
    assert (result.says("error", "--uri"), result.says("warning", "entrypoint is not run")) == (True, True)
    assert imported(triton, "--model=m", "--uri=pvc://models").sources == PLAIN


def test_variables_that_repeat_each_other_end_quickly():
    env = [{"name": f"V{n + 1}", "value": f"$(V{n})" * 10} for n in range(50)]
    assert with_flags("--id=$(V50)", env=env, exit_code=1).says("error", "only a running pod knows")
    doubling = "A=a;" + "A=$A\\ $A;" * 200
    assert imported(script(f'{doubling} tritonserver {FLAGS} --id="$A"'), exit_code=1).server["args"] == [
        "--log-verbose=1"
    ]


def test_flags_that_the_operator_allows_stay_in_their_order():
    given = ["--backend-config", "python,shm-default-byte-size=1", "--disable-auto-complete-config", "--id", "-1"]
    assert with_flags(*given, "--exit-timeout=90", "--trace-config=a$$b").server["args"] == [
        "--backend-config=python,shm-default-byte-size=1",
        "--disable-auto-complete-config",
        "--id=-1",
        "--exit-timeout-secs=90",
        "--trace-config=a$b",
    ]


@pytest.mark.parametrize(
    ("flag", "severity"),
    [
        ("--allow-grpc=true", None),
        ("--grpc-use-ssl=False", None),
        ("--http-port=8000", None),
        ("--http-address=0.0.0.0", None),
        ("--exit-on-error=false", "warning"),
        ("--strict-readiness=true", "warning"),
        ("--grpc-max-connection-age=5", "warning"),
        ("--model-namespacing=true", "warning"),
        ("--grpc-use-ssl=true", "error"),
        ("--allow-sagemaker=1", "error"),
        ("--http-address=127.0.0.1", "error"),
    ],
)
def test_flags_that_the_operator_reserves(flag, severity):
    result, name = with_flags(flag, exit_code=int(severity == "error")), flag.partition("=")[0]
    assert "args" not in result.server
    assert result.says(severity, f"{name} is left out") if severity else name not in result.stderr


def test_other_ports_become_the_usual_ones():
    ports = [{"name": "rest", "containerPort": 9000}, {"containerPort": 9002}, {"name": "debug", "containerPort": 5678}]
    annotations = {"prometheus.io/port": "9002", "kubectl.kubernetes.io/restartedAt": "now"}
    spec = {"template": {"metadata": {"annotations": annotations}}}
    result = with_flags("--http-port", "9000", "--metrics-port=9002", ports=ports, spec=spec)
    assert result.server["podTemplate"] == {
        "metadata": {"annotations": {"prometheus.io/port": "8002"}},
        "spec": {"containers": [{"name": "triton", "ports": ports[2:]}]},
    }
    assert result.says("warning", "http on port 8000, and not on 9000")


@pytest.mark.parametrize(
    ("key", "kept"), [("hunter2", "hunter2"), ("$(KEY)", "$(KEY)"), ("$KEY", "$(KEY)"), ('"${KEY}"', "$(KEY)")]
)
def test_a_key_for_inference_is_kept(key, kept):
    text = f"tritonserver {FLAGS} --http-restricted-api inference,model-repository:api-key={key}"
    result = imported(script(text, env=[from_secret("KEY", "keys")]))
    assert result.server["args"][1:] == [f"--http-restricted-api=inference:api-key={kept}"]
    assert (result.says("warning", "guards model control"), "hunter2" in result.stderr) == (True, False)


@pytest.mark.parametrize("key", ["$FROM_A_WHOLE_SECRET", "`cat /key`", "$(cat /key)", "${KEY%x}"])
def test_a_key_that_is_not_known_leaves_a_manifest_that_is_refused(key):
    text = json.dumps(script(f"tritonserver {FLAGS} --http-restricted-api=inference:api-key={key}"))
    result = tritonctl("import", "--from-deployment", "-", stdin=text)
    assert (result.exit_code, "--http-restricted-api, but" in result.stderr) == (1, True)
    assert "api-key=$(" in yaml.safe_load(result.stdout)["spec"]["server"]["args"][1]
    assert tritonctl("lint", "-", stdin=result.stdout).exit_code == 1


@pytest.mark.parametrize(("flags", "interval"), [((), "15s"), (("--repository-poll-secs", "60"), "60s")])
def test_poll_mode_becomes_a_refresh_interval(flags, interval):
    result = imported(deployment("--model-repository=/models", "--model-control-mode=poll", *flags), "--model=m")
    assert result.spec["rollout"] == {"refreshInterval": interval}


def test_a_sidecar_that_names_a_host_tritonserver_is_not_taken_for_triton():
    client = {"name": "triton-client", "image": "triton-sdk", "command": ["curl", "tritonserver:8000"]}
    triton = deployment(args=FLAGS.split(), image="example.com/serving:1", pod={"containers": [client]})
    assert imported(triton).server["image"] == "example.com/serving:1"
