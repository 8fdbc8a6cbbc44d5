"""The default requests and limits, against the rules by which the API server admits a container."""

from fractions import Fraction
from random import Random

import pytest

from triton_operator.workloads.defaults import AGENT_RESOURCES
from triton_operator.workloads.resources import amount_of, with_defaults


def fitted(given, **bounds):
    limit_range = {"spec": {"limits": [{"type": "Container", **bounds}, {"type": "Pod", "max": {"cpu": "1m"}}]}}
    return with_defaults({"resources": given}, AGENT_RESOURCES, [limit_range])["resources"]


@pytest.mark.parametrize(
    ("text", "amount"),
    [("250m", Fraction(1, 4)), (0.5, Fraction(1, 2)), ("1.5Ki", 1536), ("1E", 10**18), ("1E3", 1000), ("1 Gi", None)],
)
def test_quantities(text, amount):
    assert amount_of(text) == amount


@pytest.mark.parametrize(
    ("given", "bounds", "requests", "limits"),
    [
        (None, {}, ("10m", "96Mi"), ("1", "512Mi")),
        ({"requests": {"memory": "1Gi"}}, {}, ("10m", "1Gi"), ("1", "1Gi")),
        ({"limits": {"memory": "64Mi", "cpu": 4}}, {}, ("10m", "64Mi"), (4, "64Mi")),
        ({}, {"min": {"cpu": "200m", "memory": "1Gi"}}, ("200m", "1Gi"), ("1", "1Gi")),
        ({}, {"max": {"cpu": "800m", "memory": "400M"}}, ("10m", "96Mi"), ("800m", "400M")),
        ({}, {"maxLimitRequestRatio": {"cpu": "3", "memory": "1"}}, ("334m", "512Mi"), ("1", "512Mi")),
        ({"requests": {"cpu": "100m"}}, {"maxLimitRequestRatio": {"cpu": "2"}}, ("100m", "96Mi"), ("200m", "512Mi")),
        ({"limits": {"cpu": "many"}}, {"max": {"cpu": "500m"}}, ("10m", "96Mi"), ("many", "512Mi")),
    ],
)
def test_defaults_give_way_to_the_user_and_to_limit_ranges(given, bounds, requests, limits):
    resources = fitted(given, **bounds)
    assert [(resources[kind]["cpu"], resources[kind]["memory"]) for kind in ("requests", "limits")] == [
        requests,
        limits,
    ]


def test_any_limit_range_admits_the_defaults():
    random = Random(1)
    for _ in range(500):
        name, unit = random.choice([("cpu", "m"), ("memory", "Mi"), ("memory", "M")])
        low, high = sorted(random.choices(range(1, 3000), k=2))
        bounds = {
            "min": f"{low}{unit}",
            "max": f"{high}{unit}",
            "maxLimitRequestRatio": random.choice(["1", "1500m", "7"]),
        }
        bounds = dict(random.sample(sorted(bounds.items()), random.randint(1, 3)))
        kind = random.choice([None, "requests", "limits"])
        given = {kind: {name: f"{random.randint(low, high)}{unit}"}} if kind else {}

        resources = fitted(given, **{field: {name: value} for field, value in bounds.items()})
        request, limit = (amount_of(resources[each][name]) for each in ("requests", "limits"))
        assert amount_of(bounds.get("min", 0)) <= request <= limit <= amount_of(bounds.get("max", "1E")), bounds
        assert limit / request <= amount_of(bounds.get("maxLimitRequestRatio", "1E")), bounds
        assert not kind or resources[kind][name] == given[kind][name]
