from pathlib import Path

import pytest

from triton_operator.api import crd
from triton_operator.api.base import pod_count, seconds, size_in_bytes

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("folder", crd.COPIES)
def test_the_committed_crds_are_current(folder):
    assert {path.name: path.read_text() for path in (ROOT / folder).iterdir()} == crd.files(), "run `make generate`"


def fields(schema, path=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")
    for inner in ("items", "additionalProperties"):
        yield from fields(schema.get(inner, {}), path) if inner in schema else ()


def fields_of(number):
    return dict(fields(crd.crds()[number]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))


@pytest.mark.parametrize(("number", "least"), [(0, 250), (1, 25)])
def test_every_field_has_a_description(number, least):
    assert len(every_field := fields_of(number)) > least
    assert [path for path, field in every_field.items() if not field.get("description")] == [".metadata"]


@pytest.mark.parametrize(
    ("number", "names"), list(enumerate([["inferencemodel", "checks", "shadow"], ["inferenceprofile"]]))
)
def test_the_reference_pages_name_every_field_of_the_spec(number, names):
    page = "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in names)
    ours = [path for path in fields_of(number) if path.startswith(".spec.") and ".config." not in path]
    assert [path for path in ours if f"{path.rpartition('.')[2]}`" not in page] == []


@pytest.mark.parametrize(("text", "value"), [("0s", 0), ("250ms", 0.25), ("1.5m", 90), ("1h2m3s", 3723)])
def test_durations(text, value):
    assert seconds(text) == value


@pytest.mark.parametrize(("text", "value"), [("12", 12), ("1k", 1000), ("1.5Ki", 1536), ("2Gi", 2**31)])
def test_sizes(text, value):
    assert size_in_bytes(text) == value


@pytest.mark.parametrize(("count", "total", "pods"), [(2, 9, 2), ("50%", 3, 2), ("1%", 3, 1), ("0%", 3, 0)])
def test_percentages_round_up(count, total, pods):
    assert pod_count(count, total) == pods
