"""`--write` changes the settings, and nothing else in the user's file."""

import json

import pytest
import yaml

from tests.cluster.models import manifest
from tests.profiler.fake_bench import FakeBench, tune
from tests.profiler.standins import Curve
from triton_operator.cli.profiling.manifest import Manifest
from triton_operator.documents.yaml_editor import EditError, edited, merged
from triton_operator.profiler import ProfileError

PATCH = {"config": {"instance_group": [{"count": 4}]}}
MANIFEST = """\
# The speech team's
kind: Namespace
---
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata: {name: web}
spec:
    models:
        m:  # größer
            config:
                instance_group:
                -   kind: KIND_CPU
                    count: 1  # measured in May

            version: 2
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "m:\n  config:\n    instance_group:\n    - count: 1  # why\n",
            "m:\n  config:\n    instance_group:\n    - count: 4  # why\n",
        ),
        ("m: {version: 1}  # why", "m: {version: 1, config: {instance_group: [{count: 4}]}}  # why"),
        ("m:\n  config:\n# end\n", "m:\n  config: {instance_group: [{count: 4}]}\n# end\n"),
        ("m:\n  config: {}\n", "m:\n  config: {instance_group: [{count: 4}]}\n"),
        ('{"m": {"a": 1}}', '{"m": {"a": 1, "config": {"instance_group": [{"count": 4}]}}}'),
    ],
)
def test_the_smallest_edit(before, after):
    assert edited(before, 0, ("m",), PATCH) == after


@pytest.mark.parametrize(
    "text",
    [
        "m:\n  code: |\n    # no comment\n    pass\n\n# next\nn: 1\n",
        "m:\n  a: 1  # last, with no newline",
        "m:\n  config:\n    instance_group:\n    - count: 1  # first\n    # between\n    - count: 2\n  b: 1  # after\n",
        "m:\n  code: |\n    pass",
        "m:\n  a: 1\t# after a tab\n",
        "base: &base {version: 1}\nm:\n  <<: *base\n",
        "i: &i [1]\nm:\n  config:\n    input: *i\nn: 2\n",
        "base: &base {version: 1}  # shared\nm:\n  <<: *base\n  a: 1\n",
    ],
)
def test_every_comment_and_every_other_value_stays(text):
    changed, old = edited(text, 0, ("m",), PATCH), yaml.load(text, yaml.CSafeLoader)
    assert yaml.load(changed, yaml.CSafeLoader) == merged(old, {"m": PATCH})
    assert all(line[line.index("#") :] in changed for line in text.splitlines() if "#" in line)


def test_a_change_that_would_reach_another_model_is_refused():
    with pytest.raises(EditError, match="anchors"):
        edited("m:\n  config: &both {max_batch_size: 1}\nn:\n  config: *both\n", 0, ("m",), PATCH)


@pytest.fixture(scope="module")
def outcome():
    return tune(FakeBench(Curve(0, 100), max_batch_size=0), run_config_search_max_instance_count=3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_stays_as_it_was_saved(tmp_path, outcome, encoding, newline):
    file, link = tmp_path / "web.yaml", tmp_path / "link.yaml"
    file.write_text(MANIFEST, encoding, newline=newline)
    file.chmod(0o640)
    link.symlink_to(file)

    assert Manifest(link, None).write([outcome]) == f"Changed {link}"

    assert file.read_bytes() == MANIFEST.replace("count: 1", "count: 3").replace("\n", newline).encode(encoding)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert "left as it was" in Manifest(link, None).write([outcome])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps({"kind": "Pod"}), "has no InferenceModel"),
        (f"{MANIFEST}---\n{MANIFEST}", "more than one"),
        (MANIFEST + "    server: {resources: {limits: {nvidia.com/gpu: 1}}}", "--cpu would move its models"),
        (MANIFEST.replace("config:", "config: &c") + "        n: {config: *c}", "anchors"),
    ],
)
def test_a_manifest_that_cannot_take_the_winner_is_refused_before_the_run(tmp_path, text, words):
    (tmp_path / "web.yaml").write_text(text)
    with pytest.raises(ProfileError, match=words):
        Manifest(tmp_path / "web.yaml", None).check(["m"], cpu=True)


@pytest.mark.parametrize(
    ("curve", "batcher"),
    [
        (Curve(10, 1), {"preferred_batch_size": [], "max_queue_delay_microseconds": 0}),
        (Curve(0, 100), {"preferred_batch_size": [1], "max_queue_delay_microseconds": 0}),
    ],
)
def test_the_manifests_own_batcher_gives_way_to_the_one_that_was_measured(tmp_path, capsys, curve, batcher):
    own = {
        "dynamic_batching": {"preferred_batch_size": [2], "max_queue_delay_microseconds": 99},
        "default_model_filename": "x",
    }
    (file := tmp_path / "web.json").write_text(json.dumps(manifest({"m": {"config": own}})))

    Manifest(file, None).write([tune(FakeBench(curve), run_config_search_max_model_batch_size=8)])

    assert json.loads(file.read_text())["spec"]["models"]["m"]["config"]["dynamic_batching"] == batcher
    assert "gives m another default_model_filename than was measured" in capsys.readouterr().err
