"""Reading YAML scalars as kubectl does, and editing YAML in place."""

import pytest
import yaml

from triton_operator.documents.yaml_editor import EditError, edited, merged
from triton_operator.documents.yaml_reader import parse_scalar

PATCH = {"config": {"instance_group": [{"count": 4}]}}


def test_scalars_are_read_as_kubectl_reads_them() -> None:
    meanings = {"y": True, "Off": False, "~": None, "1e5": 100_000, "010": 8, "0x1f": 31, "1_0": 10, ".5": 0.5}
    assert {text: parse_scalar(text) for text in meanings} == meanings
    for text in ("yEs", "1:30", "2024-01-01", "1.2.3", "_1", "0x"):
        assert parse_scalar(text) == text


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
