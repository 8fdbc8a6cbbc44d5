"""A forecast sees no listing. It must still agree with what the operator resolves from the sources' real files."""

import base64
from random import Random

import pytest

from tests.cluster.models import CONFIG_PBTXT, check, ensemble, instances, warmup
from tests.revisions.building import resource, revision
from triton_operator.api import names
from triton_operator.api.status import Status
from triton_operator.cli.diff.compare import compare
from triton_operator.cli.diff.models import model_changes
from triton_operator.protocol.contents import Listing
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout.pods import Pod

BASES = ["", "sequence_batching {}", "dynamic_batching {}", "version_policy { all {} }", 'name: "other"']
EDITS = [
    {"version": 1},
    {"version": 2},
    {"checks": [check(2)]},
    {"configUnset": ["dynamic_batching"]},
    {"configPbtxt": CONFIG_PBTXT},
    {"files": {"labels.txt": {"inline": "a"}}},
    {"files": {"2/helper.py": {"inline": "b"}}},
    {"files": {"vocab.txt": {"uri": "s3://b/vocab.txt"}, "2/data": {"uri": "s3://b/data"}}},
    {"config": instances(2)},
    {"config": warmup()},
    {"config": {"max_batch_size": 16}},
    {"config": {"response_cache": {"enable": True}}},
    {"config": {"parameters": {"a": {"string_value": "1"}}}},
]


def sources(base, unloads):
    def listing(*paths, **more):
        return Listing.model_validate({"entries": {path: {"size": 1, "stamp": "a"} for path in paths}, **more})

    config = base64.b64encode((CONFIG_PBTXT + base).encode()).decode()
    scans = {"": {"control": ["unloads"]}} if unloads else None
    return {
        "s3://b/m": listing("config.pbtxt", "shared.txt", "1/model.py", "2/model.py", config=config, scans=scans),
        "s3://b/vocab.txt": listing(""),
        "s3://b/data": listing("x", "y/z"),
    }


def random_pair(seed):
    """Returns the forecast, and the two revisions as the operator resolves them."""
    choose = Random(seed).choice
    listed = sources(choose(BASES), unloads=seed % 5 == 0)
    first = {"source": {"uri": "s3://b/m"}} | choose(EDITS) | choose(EDITS)
    without_one = {field: value for field, value in first.items() if field != choose([*list(first)[1:], None])}
    others, name = choose([{}, {}, {"twin": first}, {"all": ensemble("m")}]), "m"
    if not others:
        name = choose(["m", "m", "m", "renamed"])
    old, new = {"m": first, **others}, {name: choose([first, first, without_one]) | choose(EDITS), **others}
    last_good = revision(old, sources=listed)
    candidate = revision(new, last_good, [last_good], sources=listed)
    stored = {last_good.id: StoredRevision(last_good, 1, {names.OUTCOME: "Succeeded"})}
    wanted = resource(new).replace(status=Status(current_revision=last_good.id))
    return compare(resource(old), wanted, stored, [Pod("a", last_good.template.id, ready=True)]), last_good, candidate


@pytest.mark.parametrize("has_index", [True, False], ids=["with an index of the files", "as in the first release"])
def test_a_forecast_agrees_unless_it_says_what_it_does_not_know(monkeypatch, has_index):
    if not has_index:
        monkeypatch.setattr("triton_operator.revisions.source_changes.MAX_INDEX_BYTES", 0)
    compared = 0
    for seed in range(150):
        try:
            diff, last_good, candidate = random_pair(seed)
        except AssertionError:  # The spec is invalid.
            continue
        assert diff.refusal is None, seed
        assert (diff.rollout is None) == (candidate.id == last_good.id), seed
        if diff.rollout is None or any("config.pbtxt" in each or "the versions" in each for each in diff.assumptions):
            continue
        real = model_changes(last_good, candidate, ())
        assert diff.rollout.why == candidate.why, seed
        assert [each.replace(files=[]) for each in diff.rollout.models] == [each.replace(files=[]) for each in real], (
            seed
        )
        if has_index and not any("not known" in each for each in diff.assumptions):
            assert diff.rollout.models == real, seed
        compared += 1
    assert compared > 40
