"""Applying a typed config on top of a base config."""

import pytest

from triton_operator.modelconfig import ConfigError, Context, check_overlay, overlay, parse, to_dict

BASE = """
max_batch_size: 8
input [{ name: "a" }, { name: "b" }]
dynamic_batching { preserve_ordering: true priority_queue_policy { key: 2 value { max_queue_size: 5 } } }
parameters { key: "a.b" value { string_value: "1" } }
"""
POLICY = {"2": {"max_queue_size": 5}}


@pytest.mark.parametrize(
    ("patch", "unset", "changes"),
    [
        ({"max_batch_size": 0}, [], {"max_batch_size": None}),
        ({"max_batch_size": None}, [], {}),
        ({"input": [{"name": "c"}]}, [], {"input": [{"name": "c"}]}),
        ({"input": []}, [], {"input": None}),
        ({"dynamic_batching": {}}, [], {}),
        (
            {"dynamic_batching": {"preserve_ordering": False}},
            [],
            {"dynamic_batching": {"priority_queue_policy": POLICY}},
        ),
        ({"sequence_batching": {}}, [], {"dynamic_batching": None, "sequence_batching": {}}),
        ({"parameters": {"c": {}}}, [], {"parameters": {"a.b": {"string_value": "1"}, "c": {}}}),
        ({"dynamic_batching": {}}, ["dynamic_batching"], {"dynamic_batching": {}}),
        ({}, ["parameters.a.b"], {"parameters": None}),
        ({}, ["parameters.a.b.string_value"], {"parameters": {"a.b": {}}}),
        ({}, ["dynamic_batching.priority_queue_policy.2"], {"dynamic_batching": {"preserve_ordering": True}}),
        ({}, ["sequence_batching.oldest", "parameters.absent"], {}),
    ],
)
def test_overlay(patch: dict, unset: list[str], changes: dict) -> None:
    base = parse(BASE)
    wanted = {field: value for field, value in (to_dict(base) | changes).items() if value is not None}
    assert to_dict(overlay(base, patch, unset)) == wanted
    assert base == parse(BASE)


@pytest.mark.parametrize(
    ("patch", "unset", "words"),
    [
        ({"maxBatchSize": 1}, [], "write max_batch_size"),
        ({"max_batch_size": "8"}, [], "without quotes"),
        ({"max_batch_size": 1.5}, [], "whole number"),
        ({"max_batch_size": True}, [], "Write a number"),
        ({"input": {"name": "a"}}, [], "Write a list"),
        ({"input": [{"data_type": "FP32"}]}, [], "Write TYPE_FP32"),
        ({"parameters": {"a": "1"}}, [], "string_value"),
        ({"parameters": {"a": {"string_value": 1}}}, [], "in quotes"),
        ({"dynamic_batching": {}, "sequence_batching": {}}, [], "exclude each other"),
        ({"dynamic_batching": {"priority_queue_policy": {"high": {}}}}, [], "keyed by number"),
        ({}, ["dynamic_batchng"], "Did you mean dynamic_batching?"),
        ({}, ["sequence_batching.newest"], 'sequence_batching has no field "newest"'),
        ({}, ["input.0"], "removed as a whole"),
    ],
)
def test_a_bad_overlay_says_how_to_fix_it(patch: dict, unset: list[str], words: str) -> None:
    with pytest.raises(ConfigError) as caught:
        overlay(parse(BASE), patch, unset)
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("patch", "errors"),
    [
        ({"model_warmup": [{"batch_size": 256}]}, []),
        ({"model_warmup": [{"batch_size": 256}], "max_batch_size": 0}, ["warmup-batch-size"]),
        ({"dynamic_batching": {"preferred_batch_size": [4], "priority_levels": 2}}, []),
        ({"input": [{"name": "a", "dims": [0], "is_shape_tensor": True}], "backend": "x"}, ["tensor-dims"]),
        ({"ensemble_scheduling": {"max_inflight_requests": 1}}, []),
        ({"ensemble_scheduling": {}, "instance_group": [{}]}, ["ensemble-setting"]),
        ({"dynamic_batching": {"max_queue_delay_microseconds": 2**63}}, ["schema"]),
        ({"instance_group": [{}] * 257}, ["schema"]),
        ({"backend": 1, "max_batch_size": "1"}, ["schema", "schema"]),
    ],
)
def test_an_overlay_alone_gets_only_errors_that_no_base_can_fix(patch: dict, errors: list[str]) -> None:
    assert [f.rule for f in check_overlay("m", patch, Context()) if f.severity == "error"] == errors
