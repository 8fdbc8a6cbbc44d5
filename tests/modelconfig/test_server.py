"""What a config means for its server: versions, flags and a minimum release."""

import pytest

from triton_operator.modelconfig import parse, select_versions, server_flags, too_new, versions_in


def test_versions_are_top_folders_with_plain_numbers() -> None:
    assert versions_in(["0/", "10/model.py", "2/", "03/", "v4/", "5", "warmup/6/"]) == [0, 2, 10]


@pytest.mark.parametrize(
    ("policy", "selected"),
    [
        ("", [10]),
        ("version_policy {}", [1, 2, 10]),
        ("version_policy { all {} }", [1, 2, 10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { latest { num_versions: 9 } }", [1, 2, 10]),
        ("version_policy { latest {} }", []),
        ("version_policy { specific { versions: [7, 2, 1] } }", [1, 2]),
    ],
)
def test_version_policy(policy: str, selected: list[int]) -> None:
    assert select_versions(parse(policy), [10, 1, 2]) == selected


def test_features_that_need_server_flags_get_them() -> None:
    cached, limited = parse("response_cache { enable: true }"), parse("instance_group { rate_limiter {} }")
    assert server_flags([parse("response_cache {} instance_group {}")]) == []
    assert server_flags(iter([cached, limited, cached])) == [
        "--cache-config=local,size=67108864",
        "--rate-limit=execution_count",
    ]


def test_a_field_is_too_new_only_before_its_release() -> None:
    config = parse("ensemble_scheduling { max_inflight_requests: 2 } output { is_non_linear_format_io: true }")
    assert too_new(config, "2.62.1") == [
        "ensemble_scheduling.max_inflight_requests needs Triton 2.63, but the server runs 2.62.1. "
        "Use an image of release 25.11 or later, or remove the field."
    ]
    assert len(too_new(config, "2.48.0")) == 2
    assert too_new(config, "2.63.0dev") == too_new(config, "3.0.0") == too_new(config, "custom") == []
