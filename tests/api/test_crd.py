from pathlib import Path

import pytest

from triton_operator.api import crd
from triton_operator.api.base import pods_of, seconds, size_in_bytes

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("folder", crd.COPIES)
def test_the_committed_crds_are_current(folder):
    assert (ROOT / folder / crd.FILE_NAME).read_text() == crd.crds_yaml(), "run `make generate`"


def fields(schema, path=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")
    for inner in ("items", "additionalProperties"):
        yield from fields(schema.get(inner, {}), path) if inner in schema else ()


@pytest.fixture(scope="module")
def every_field():
    return dict(fields(crd.crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))


def test_every_field_has_a_description(every_field):
    assert len(every_field) > 250
    assert [path for path, field in every_field.items() if not field.get("description")] == [".metadata"]


def test_the_reference_page_names_every_field_of_the_spec(every_field):
    page = (ROOT / "docs/inferencemodel.md").read_text()
    ours = [path for path in every_field if path.startswith(".spec.") and ".config." not in path]
    assert [path for path in ours if f"{path.rpartition('.')[2]}`" not in page] == []


@pytest.mark.parametrize(("text", "value"), [("0s", 0), ("250ms", 0.25), ("1.5m", 90), ("1h2m3s", 3723)])
def test_durations(text, value):
    assert seconds(text) == value


@pytest.mark.parametrize(("text", "value"), [("12", 12), ("1k", 1000), ("1.5Ki", 1536), ("2Gi", 2**31)])
def test_sizes(text, value):
    assert size_in_bytes(text) == value


@pytest.mark.parametrize(("count", "total", "pods"), [(2, 9, 2), ("50%", 3, 2), ("1%", 3, 1), ("0%", 3, 0)])
def test_percentages_round_up(count, total, pods):
    assert pods_of(count, total) == pods
