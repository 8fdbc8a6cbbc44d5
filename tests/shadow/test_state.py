"""When the proxy is in the Service and may end, where it sends calls, and which copies it drops."""

import asyncio
from types import SimpleNamespace

import pytest

from triton_operator.protocol.shadow import ORDER_LASTS, ProxyOrder, ShadowedModel, ShadowTrial
from triton_operator.proxy.router import UnavailableError
from triton_operator.shadow import copier as copiers
from triton_operator.shadow.backends import Backends, Reach
from triton_operator.shadow.copier import MAX_COPIES, Copier
from triton_operator.shadow.copies import Copy, Exchange
from triton_operator.shadow.proxy import AWAY_AFTER_OVERLOAD, IDLE_CONNECTIONS_LAST, ShadowProxy

LINGER = 10
TRIAL = ShadowTrial(
    id="1", address="a", models={"m": ShadowedModel(loaded_as="hidden", versions=[1], serving_version=1, limit=99)}
)


@pytest.fixture
def env():
    async def fake_probe(address):
        return env.reach[address]

    def run(seconds):
        env.now += seconds
        asyncio.run(env.proxy.check())

    env = SimpleNamespace(now=0, reach={"a": Reach.LIVE, "b": Reach.LIVE}, run=run)
    env.proxy = ShadowProxy(Backends(fake_probe), Copier(None), LINGER, lambda: env.now)
    return env


def start(env):
    env.proxy.follow(ProxyOrder(backends=["a", "b"], trial=TRIAL))
    env.run(0)
    assert env.proxy.is_ready


def test_without_the_operator_it_leaves_and_goes_on_serving(env):
    """The API server may be down too, so that the Service still leads to it."""
    start(env)
    env.run(ORDER_LASTS + 1)
    assert not env.proxy.is_ready
    env.run(9999)
    assert (env.proxy.backends.live, env.proxy.may_end(has_connections=False)) == (["a", "b"], False)


def test_it_ends_only_after_its_clients_have_left(env):
    start(env)
    env.proxy.follow(ProxyOrder(backends=["a"], may_end=True))
    env.run(LINGER)
    assert (env.proxy.is_ready, env.proxy.may_end(has_connections=False)) == (False, False)
    env.run(1)
    assert [env.proxy.may_end(has_connections=each) for each in (False, True)] == [True, False]
    env.run(IDLE_CONNECTIONS_LAST)
    with env.proxy.backends.inference():
        assert not env.proxy.may_end(has_connections=False)
    assert env.proxy.may_end(has_connections=True)


def test_an_overloaded_proxy_leaves_for_a_while(env):
    start(env)
    env.proxy.note_overload()
    assert (env.proxy.is_ready, env.proxy.report().is_overloaded) == (False, True)
    env.run(AWAY_AFTER_OVERLOAD)
    assert env.proxy.is_ready


@pytest.mark.parametrize(
    ("reach", "tried"),
    [
        ({"a": Reach.SILENT}, ["b", "a"]),
        ({"a": Reach.GONE}, ["b"]),
        ({"a": Reach.SILENT, "b": Reach.GONE}, ["a"]),
    ],
)
def test_a_silent_pod_is_the_last_choice_and_one_that_is_gone_none(env, reach, tried):
    start(env)
    env.reach |= reach
    env.run(1)
    with env.proxy.backends.inference() as call:
        assert [asyncio.run(call.backend()) for _ in tried] == tried
        with pytest.raises(UnavailableError):
            asyncio.run(call.backend())
    assert not env.proxy.is_ready


def test_sequences_that_never_end_give_their_places_to_others(monkeypatch):
    async def run():
        (copier := Copier(None)).follow(TRIAL)
        copies = [Copy("stream", "m", "", (), [Exchange()]) for _ in range(MAX_COPIES + 2)]
        oldest, *_, refused = map(copier.record, copies[:-1])
        monkeypatch.setattr(copiers, "GIVE_WAY_AFTER", -1)
        return refused, copier.record(copies[-1]).is_open, oldest.is_open, copier.counts()["m"].skipped

    assert asyncio.run(run()) == (None, True, False, {"busy": 2})
