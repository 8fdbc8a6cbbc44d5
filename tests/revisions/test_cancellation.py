import pytest

from tests.cluster.models import code, config, instances, model
from tests.revisions.building import revision

BATCHED = config(dynamic_batching={})
SETS_BATCHING = code(2) + "    def auto_complete_config(config): config.set_dynamic_batching()"


def lets_requests_expire(resolved):
    return resolved.model("m").parsed.dynamic_batching.default_queue_policy.allow_timeout_override


@pytest.mark.parametrize(
    ("written", "args", "added"),
    [
        (model(2, config=BATCHED), [], True),
        (model(2, config=BATCHED), ["--rate-limit=off"], False),
        (model(2), [], False),
        (model(2, config=config(dynamic_batching={"default_queue_policy": {"max_queue_size": 4}})), [], False),
        (model(SETS_BATCHING), [], True),
        (model(SETS_BATCHING), ["--disable-auto-complete-config"], False),
        (model(SETS_BATCHING, config=config(sequence_batching={})), [], False),
    ],
)
def test_a_dynamic_batcher_keeps_cancellation_under_the_rate_limiter(written, args, added):
    assert lets_requests_expire(revision({"m": written}, server={"args": args})) == added


def test_a_model_that_serves_without_it_gets_it_only_with_its_next_load():
    older = revision({"m": model(2, config=BATCHED)}, server={"args": ["--rate-limit=off"]})
    scaled = revision({"m": model(2, config=BATCHED | instances(2))}, older)
    assert (scaled.model("m").loads_like(older.model("m")), lets_requests_expire(scaled)) == (True, False)
    assert lets_requests_expire(revision({"m": model(2, 3, config=BATCHED)}, scaled))
    assert revision({"m": model(2, config=BATCHED)}).has_models_of(older)
