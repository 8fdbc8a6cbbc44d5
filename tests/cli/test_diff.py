"""`tritonctl diff` between two files, and on the answers that a real API server does not give on request."""

import json

import pytest

from tests.cli.commands import tritonctl
from tests.cli.fake_api_server import NOT_FOUND
from tests.cluster.models import calls, check, config, ensemble, instances, manifest, model, warmup

SOURCE = {"source": {"uri": "s3://models/m"}}


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *options, exit_code=1):
        for name, documents in {"old": old, "new": new}.items():
            listed = documents if isinstance(documents, list) else [documents]
            (tmp_path / name).write_text("\n---\n".join(map(json.dumps, listed)))
        result = tritonctl("diff", "-f", tmp_path / "new", "--against", tmp_path / "old", *options)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def report(diff):
    def run(old, new, **expected):
        (item,) = json.loads(diff(old, new, "-o", "json", **expected).stdout)["items"]
        return item

    return run


def web(**more):
    return manifest({"m": model(2)}, **more)


def test_the_text_of_a_change_in_place(diff):
    rollout = {"steps": [{"pods": 1, "hold": "1m"}, {"pods": "50%", "pause": True}], "analysis": {}}
    others = {"all": ensemble("m"), "caller": model(calls("m", 1)), "same": model(1)}
    old = manifest({"m": model(2), "gone": model(1), **others}, 4, rollout=rollout)
    changed = model(2, 3, config=config(max_batch_size=16, **warmup()), checks=[check(3)])
    lines = diff(old, manifest({"m": changed, **others}, 5, rollout=rollout)).stdout.splitlines()
    assert lines[0] == "web: would change"
    for line in (
        "  ~ replicas: 4 -> 5  (no new revision)",
        "  ~ m (version 1 -> 2): reloaded",
        "      - file 1/model.py",
        "      + file 2/model.py",
        "      ~ config max_batch_size: 8 -> 16",
        "  ~ all (version 1): reloaded with its member m",
        "  ~ caller (version 1): unchanged, but it calls m",
        "  - gone (version 1): removed",
    ):
        assert line in lines
    assert not any("same" in line for line in lines)
    assert ": in place, since" in lines[-6]
    assert lines[-5:] == [
        "  Trial on one pod: m (1 check, 1 warm-up), all (0 checks, 0 warm-ups).",
        "  Step 1: 1 of 5 pods, hold for 1m.",
        "  Step 2: 3 of 5 pods, pause until promoted.",
        "  Then the remaining pods.",
        "  Each step analyses m.",
    ]


@pytest.mark.parametrize(
    ("rollout", "new", "line"),
    [
        ({}, model(3), "Shadow trial of m, on copies of 200 requests."),
        ({"strategy": "RollingUpdate"}, model(3), "Pause until promoted: m cannot be shadowed, because the change"),
        ({"shadow": {"exclude": ["m"]}}, model(3), "No copies for m, because of rollout.shadow.exclude."),
        ({}, model(2, config=config(instance_group=[{"count": 2}])), "No shadow trial, since there is no new model"),
    ],
)
def test_it_says_what_a_shadow_trial_would_do(diff, rollout, new, line):
    rollout = {"shadow": {}} | rollout
    assert line in diff(web(rollout=rollout), manifest({"m": new}, rollout=rollout)).stdout


def test_a_change_of_the_pod_template_names_the_field(report):
    item = report(web(), web(server={"image": "triton:next"}, rollout={"steps": [{"pods": 1}]}))
    assert (item["changes"][0]["field"], item["changes"][0]["effect"]) == ("server.image", "podTemplate")
    plan = item["rollout"]
    assert (plan["method"], plan["why"]) == ("NewPods", "the pod template changed (server.image)")
    assert (plan["models"], plan["steps"], plan["maxSurge"]) == ([], [], 1)
    assert "without rollout.steps" in item["notes"][0]


@pytest.mark.parametrize(
    ("new", "field"),
    [
        (web(replicas=3), "replicas"),
        (web(service={"labels": {"a": "b"}}), "service.labels.a"),
        (web(server={"logging": {"log_info": False}}), "server.logging.log_info"),
        (web(rollout={"strategy": "RollingUpdate"}), "rollout.strategy"),
        (manifest({"m": model(2, checks=[check(2)])}), "models.m.checks.answers"),
        (web() | {"metadata": {"name": "web", "labels": {"team": "a"}}}, "metadata.labels.team"),
    ],
)
def test_a_live_change_starts_no_rollout(report, diff, new, field):
    item = report(web(), new)
    assert ([(each["field"], each["effect"]) for each in item["changes"]], item.get("rollout")) == (
        [(field, "live")],
        None,
    )
    assert diff(web(), new).stdout.endswith("No rollout starts.\n")


def test_writing_out_a_default_is_no_change(diff):
    same = web(server={"shmSize": "1Gi", "env": []}, rollout={"maxSurge": 1}, service=None)
    assert diff(web(), same, exit_code=0).stdout == "web: no change\n"
    assert json.loads(diff(web(), same, "-o", "json", exit_code=0).stdout)["changed"] is False


A, B = {"name": "A", "value": "1"}, {"name": "B", "value": "2"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"env": [A, B]}, {"env": [B, A]}),
        ({"env": [A]}, {"env": [A, A]}),
        ({}, {"cacheClaim": "cache"}),
        ({"cacheClaim": "cache", "cacheSize": "1Gi"}, {"cacheClaim": "cache"}),
        ({}, {"podTemplate": {"spec": {"affinity": None}}}),
        ({}, {"podTemplate": {"spec": {"affinity": {}}}}),
        ({"podTemplate": {"spec": {}}}, {"podTemplate": {"spec": {"tolerations": []}}}),
        ({"resources": {"limits": {"cpu": 1}}}, {"resources": {"limits": {"cpu": "1"}}}),
        ({"resources": {"limits": {"cpu": 1}}}, {"resources": {"limits": {"cpu": 1.5}}}),
    ],
)
def test_whatever_replaces_the_pods_is_shown_as_a_change(report, old, new):
    item = report(web(server=old), web(server=new))
    assert {each["effect"] for each in item["changes"]} == {"podTemplate"}
    assert "changed (server." in item["rollout"]["why"]


def test_moving_a_config_to_text_changes_no_model(report):
    old = manifest({"m": model(2, config=config(**instances(2)))})
    new = manifest({"m": model(2, configPbtxt="instance_group { kind: KIND_CPU count: 2 }")})
    assert report(old, new)["rollout"]["models"] == []


@pytest.mark.parametrize(
    ("old", "new", "change", "files", "unknown"),
    [
        ({"version": 1}, {"version": 2}, "versions", ["1/*", "2/*"], "the files at s3://models/m are not known"),
        ({}, {"config": instances(2)}, "instances", [], "config.pbtxt at s3://models/m is not known"),
        ({}, {"files": {"labels.txt": {"inline": "a"}}}, "reloaded", ["labels.txt"], "are not known"),
        ({}, {"source": {"uri": "s3://models/other"}}, "source", ["*"], "the files at s3://models/other"),
        ({}, {"files": {"a": {"uri": "s3://models/a"}}}, "reloaded", ["a"], "the files at s3://models/a"),
    ],
)
def test_what_is_not_known_of_a_source_is_said(report, old, new, change, files, unknown):
    item = report(manifest({"m": SOURCE | old}), manifest({"m": SOURCE | new}))
    (found,) = item["rollout"]["models"]
    assert (found["change"], [each["path"] for each in found["files"]]) == (change, files)
    assert (found.get("oldVersions"), found.get("newVersions")) == (([1], [2]) if old else (None, None))
    assert any(unknown in each for each in item["assumptions"])


@pytest.mark.parametrize("new", [{}, {"config": {"version_policy": {"all": {}}}}])
def test_a_version_that_is_no_longer_pinned_is_a_change_of_its_model(diff, new):
    text = diff(manifest({"m": SOURCE | {"version": 1}}), manifest({"m": SOURCE | new})).stdout
    assert "~ m (version 1 -> ?): other versions" in text
    assert "A new one may call for a trial" in text


def test_a_new_secret_needs_new_pods(report):
    new = {"source": SOURCE["source"] | {"secretRef": {"name": "keys"}}}
    assert report(manifest({"m": SOURCE}), manifest({"m": new}))["rollout"]["why"].endswith("(Secret keys)")


def test_several_documents_lists_and_other_kinds(diff):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}}
    listed = {"apiVersion": "v1", "kind": "List", "items": [web(name="new"), secret]}
    result = diff([web(), web(name="old")], [secret, web(), listed], "-o", "json")
    items = json.loads(result.stdout)["items"]
    assert [(each["name"], each["action"]) for each in items] == [("web", "none"), ("new", "create"), ("old", "absent")]
    assert items[1]["rollout"]["models"][0]["change"] == "added"
    assert "would be created" in diff([], web()).stdout


def test_standard_input(tmp_path):
    (tmp_path / "old").write_text(json.dumps(web()))
    result = tritonctl("diff", "-f", "-", "--against", tmp_path / "old", stdin=json.dumps(web(replicas=2)))
    assert (result.exit_code, "replicas: 1 -> 2" in result.stdout) == (1, True)
    assert tritonctl("diff", "-f", "-", "--against", "-", stdin="").exit_code == 2


@pytest.mark.parametrize(
    ("new", "options", "error"),
    [
        (web(replicas="two"), [], "new:1: error: spec.replicas"),
        (manifest({"m": model(2, config=config(max_batch_size=-1))}), [], "max_batch_size"),
        ({"kind": "Pod"}, [], "has no InferenceModel"),
        ([web(), web()], [], "has a second InferenceModel web"),
        (web() | {"metadata": {"name": "web", "namespace": "a"}}, ["-n", "b"], "--namespace is b"),
        (web() | {"metadata": {"name": "web", "namespace": "../a"}}, [], "not a valid namespace"),
        (web() | {"metadata": {"name": "web", "labels": {"a": 1}}}, [], "must map names to strings"),
    ],
)
def test_a_bad_file_is_an_error_and_no_diff(diff, new, options, error):
    result = diff(web(), new, *options, exit_code=2)
    assert (result.stdout, error in result.stderr, "Traceback" in result.stderr) == ("", True, False)


def test_a_baseline_may_have_the_mistake_that_the_change_fixes(report, diff):
    assert "would refuse the baseline" in report(manifest({"m": model(2, version=7)}), web())["notes"][0]
    assert "old:1: error" in diff(web(replicas="two"), web(), exit_code=2).stderr


def test_a_change_that_the_operator_would_refuse(report):
    caller = {"caller": model(calls("m", 1))}
    refusal = report(manifest(caller | {"m": model(2)}), manifest(caller), exit_code=2)["refusal"]
    assert (refusal["reason"], "m is removed" in refusal["message"]) == ("InvalidSpec", True)


@pytest.mark.parametrize(
    ("old", "new", "notes"),
    [
        ({}, {"name": "other"}, ["Service other is created", "Service web is deleted"]),
        ({}, {"name": "triton", "adopt": True}, ["Service triton is taken over", "Service web is deleted"]),
        ({"name": "triton", "adopt": True}, {}, ["Service web is created", "Service triton is given back"]),
        ({"name": "triton", "adopt": True}, {"name": "triton", "adopt": True, "labels": {"a": "b"}}, []),
        ({}, {"headless": True}, ["Service web is deleted and created again"]),
    ],
)
def test_what_happens_to_services(report, old, new, notes):
    found = report(web(service=old), web(service=new))["notes"]
    assert [note[: len(start)] for note, start in zip(found, notes, strict=True)] == notes


@pytest.mark.parametrize("options", [[], ["-o", "json"]])
def test_no_secret_is_printed(diff, options):
    def with_secret(secret):
        url = f"https://example.com/m.zip?sig={secret}"
        parameters = {"hf_token": {"string_value": secret}, "where": {"string_value": f"redis://u:{secret}@host"}}
        more = {"API_KEYS": secret, "dsn": f"host=db password={secret}", "llm": json.dumps({"api_key": secret})}
        parameters |= {name: {"string_value": value} for name, value in more.items()}
        sidecar = {"name": "s", "image": "i", "env": [{"name": "X", "value": secret}], "args": ["--password", secret]}
        server = {
            "env": [{"name": "ANY", "value": secret}, {"name": "THREADS", "value": str(len(secret))}],
            "args": [f"--http-restricted-api=inference:admin={secret}", f"--cache-config=redis,password={secret}"],
            "podTemplate": {"spec": {"containers": [sidecar]}},
        }
        server["args"] += [f"--http-r=metadata:who={secret}", "--grpc-re", f"inference:who={secret}"]
        headers = check(2) | {"parameters": {"api_key": secret, "key": secret}}
        models = {
            "a": {"source": {"uri": url}, "files": {"1/x": {"uri": url}}},
            "b": model(f"KEY = '{secret}'", config=config(parameters=parameters), checks=[headers]),
            "c": model(2, configPbtxt=f'parameters {{ key: "password" value {{ string_value: "{secret}" }} }}'),
        }
        return manifest(models, server=server, service={"annotations": {"example.com/api-key": secret}})

    changed = diff(with_secret("hunter1"), with_secret("hunter22"), *options).output
    assert ("THREADS" in changed, "m.zip?(hidden)" in changed) == (True, True)
    added, removed = (diff(*pair, *options).output for pair in [(web(), with_secret("hunter1"))[::n] for n in (1, -1)])
    assert "hunter" not in changed + added + removed


def test_control_characters_are_escaped(diff):
    new = web(service={"annotations": {"a": "x\n\x1b[2Jy"}})
    assert "+ service.annotations.a: x\\n\\x1b[2Jy" in diff(web(), new).stdout


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((0, None), "cannot reach"),
        ((403, {"message": "forbidden"}), "Ask for the view"),
        ((404, "404 page not found"), "does not know the kind"),
        ((200, "<html>"), "does not answer like"),
    ],
)
def test_a_cluster_that_cannot_be_read_is_an_error_and_no_diff(api, answer, error):
    api.script = [answer]
    result = tritonctl("diff", "-f", "-", stdin=json.dumps(web()))
    assert (result.exit_code, result.stdout, error in result.stderr) == (2, "", True), result.stderr


@pytest.mark.parametrize("status", [403, 422])
def test_a_policy_of_the_cluster_is_asked_in_a_dry_run(api, status):
    api.script = [NOT_FOUND, (status, {"message": 'the policy denied request: "https://a/b?sig=hunter"'})]
    result = tritonctl("diff", "-f", "-", stdin=json.dumps(web()))
    assert (result.exit_code, "would reject web" in result.stderr, "hunter" in result.stderr) == (2, True, False)
    assert ["dryRun=All" in request.path for request in api.writes] == [True]
