import base64

import pytest

from tests.cluster.models import CONFIG_PBTXT, instances
from tests.revisions.building import revision
from triton_operator.protocol.contents import ListedFile, Listing

URI = "pvc://models/m"
BEFORE = {"config.pbtxt": "a", "labels": "a", "1/model.py": "a", "1/weights": "a"}


def resolved(listed, last_good=None, text=CONFIG_PBTXT, uri=URI, **fields):
    entries = {path: ListedFile(size=1, file_version=version) for path, version in listed.items() if version}
    sources = {uri: Listing(entries=entries, config=base64.b64encode(text.encode()).decode())}
    return revision({"m": {"source": {"uri": uri}, **fields}}, last_good, sources=sources)


@pytest.mark.parametrize(
    ("files", "fields", "named", "without_an_index"),
    [
        ({}, {"config": instances(2)}, None, None),
        ({"config.pbtxt": "touched"}, {}, None, None),
        ({"1/weights": "b"}, {"config": instances(2)}, "m/1/weights", "m/1/"),
        ({"1/weights": None, "1/new": "a", "labels": "b"}, {}, "m/1/new, m/1/weights, m/labels", "m/, m/1/"),
        ({}, {"text": CONFIG_PBTXT + "dynamic_batching {}"}, "m/config.pbtxt", "m/config.pbtxt"),
        ({"2/model.py": "a"}, {}, "m/2/", "m/2/"),
        ({"2/model.py": "a", "1/weights": "b"}, {"version": 2}, None, None),
        ({"2/model.py": "a", "labels": "b"}, {"version": 2}, "m/labels", "m/"),
        ({"1/weights": "b"}, {"uri": "pvc://models/other"}, None, None),
        ({}, {"files": {"1/weights": {"inline": "b"}}}, None, None),
    ],
)
def test_only_what_the_spec_did_not_ask_for_is_named(files, fields, named, without_an_index):
    good = resolved(BEFORE)
    older = good.replace(models=[model.replace(files=None) for model in good.models])
    changes = [resolved(BEFORE | files, last_good, **fields).source_changes for last_good in (good, older)]
    assert changes == [named, without_an_index]


def test_many_files_give_a_short_message_and_a_small_revision():
    few, many = ({f"1/shard-{n:05}": "a" for n in range(count)} | BEFORE for count in (25, 6000))
    assert resolved(dict.fromkeys(few, "b"), resolved(few)).source_changes.endswith("m/1/shard-00008 and 18 more")
    changed = resolved(many | {"1/weights": "b"}, resolved(many))
    assert (changed.source_changes, len(changed.model_dump_json()) < 20_000) == ("m/1/", True)
