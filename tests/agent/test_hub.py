"""How many requests an hf:// source costs, and what the agent does at a rate limit."""

import itertools
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.agent.test_s3 import from_bucket, noise
from tests.agent.test_urls import with_weights
from tests.cluster.models import config
from tests.revisions.building import revision
from tests.stores.fake_hub import COMMIT, FakeHub, ranged
from tests.stores.fakes import FakeWeb
from tests.stores.packing import sha256
from triton_operator.agent import fetcher, rate_limits
from triton_operator.agent.remote import journal, tasks

pytestmark = pytest.mark.usefixtures("worker_thread")

PIECE = 1000
FILES = {"1/large": noise(20 * PIECE + 1), "1/other": noise(3 * PIECE), "1/small": b"small", "labels": b"labels"}
LIMITED = (429, {"RateLimit": '"resolvers";r=0;t=120'}, b"")


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(journal, "PIECE_SIZE", PIECE)
    with FakeHub(dict(FILES)) as hub:
        yield hub


@pytest.fixture
def clock(monkeypatch):
    """The time by which the agent waits, which moves only when the test moves it."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    for module in (fetcher, rate_limits):
        monkeypatch.setattr(module, "time", clock)
    return clock


def from_hub(pod, hub):
    return from_bucket("hf://org/repo", pod.mount_secret(hub.secret), files={"1/model.py": {"inline": ""}})


def fetched(pod):
    return {path: data for path, data in pod.files().items() if path != "1/model.py"}


def settle(pod):
    """Run the agent until it has done all that it will do at this time."""
    for _ in range(2):
        pod.until(lambda _: pod.agent.fetcher._job is None)


def test_each_file_is_resolved_once_and_the_token_stays_with_the_hub(pod, hub):
    pod.serve(from_hub(pod, hub))
    assert (fetched(pod), hub.resolved()) == (FILES, sorted(FILES))
    tokens = [{each.headers["Authorization"] for each in server.requests} for server in (hub.web, hub.cdn)]
    assert tokens == [{"Bearer hf_secret"}, {None}]


def test_a_redirect_within_the_hub_keeps_the_token(pod, hub):
    def within(request):
        if path := request.path.partition(f"/resolve/{COMMIT}/")[2]:
            return 307, {"Location": f"/api/resolve-cache/{path}"}, b""
        if path := request.path.partition("/api/resolve-cache/")[2]:
            return ranged(request, FILES[path]) if request.headers["Authorization"] else (401, {}, b"")
        return None

    hub.refuse = within
    pod.serve(from_hub(pod, hub))
    assert (fetched(pod), hub.resolved()) == (FILES, sorted(FILES))


def test_an_expired_url_is_resolved_again_once_without_a_failure(pod, hub, caplog):
    del hub.files["1/other"], hub.files["1/small"]
    pieces = itertools.count()
    hub.refuse_at_cdn = lambda _: setattr(hub, "signature", 1) if next(pieces) == 10 else None
    pod.serve(from_hub(pod, hub))
    assert (fetched(pod), hub.resolved()) == (hub.files, ["1/large", "1/large", "labels"])
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@pytest.mark.usefixtures("clock")
def test_a_cdn_that_refuses_fresh_urls_is_not_asked_without_end(pod, hub):
    hub.files = {"1/large": FILES["1/large"]}
    hub.refuse_at_cdn = lambda _: (403, {}, b"")
    pod.publish(pod.resolve(from_hub(pod, hub)))
    (failure,) = pod.until(lambda status: status.failures).values()
    assert (failure.reason, "signature" in failure.message) == ("SourceForbidden", False)
    assert hub.resolved() == ["1/large"] * 2


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"RateLimit": '"api";r=0;t=55', "Retry-After": "2"}, 56),
        ({"RateLimit": '"api";r=7;t=200, "burst";r=0;t=40'}, 41),
        ({"Retry-After": "90"}, 91),
        ({"Retry-After": formatdate(1070, usegmt=True), "Date": formatdate(1000, usegmt=True)}, 71),
        ({"Retry-After": "9" * 5000}, 301),
        ({"Retry-After": "soon"}, 11),
    ],
    ids=["RateLimit", "two limits", "Retry-After", "a date", "too long", "unreadable"],
)
@pytest.mark.parametrize("request_for", ["/api/", "/tree/"], ids=["commit", "files"])
def test_a_listing_waits_as_long_as_the_hub_says(pod, hub, clock, request_for, headers, wait):
    hub.refuse = lambda request: (429, headers, b"") if request_for in request.path else None
    failure = pod.list_sources(from_hub(pod, hub)).failure
    assert (failure.reason, failure.permanent) == ("SourceUnreachable", False)
    assert f"rate limit is reached (429). Trying again after {wait} s" in failure.message
    assert sum(request_for in each.path for each in hub.web.requests) == 1

    asked, clock.now, hub.refuse = len(hub.web.requests), wait - 1, lambda _: None
    settle(pod)
    assert len(hub.web.requests) == asked
    clock.now = wait
    pod.until(lambda _: (result := pod.agent.fetcher.listing_result) and result.listings)


def test_one_refusal_stops_every_fetch_from_the_hub_and_no_other(pod, hub, clock):
    with FakeWeb(lambda _: (200, {}, b"w")) as web:
        other = with_weights(f"{web.url}/w", sha256=sha256(b"w"))["m"]
        good = pod.resolve(from_hub(pod, hub) | {"n": from_hub(pod, hub)["m"], "other": other})
        hub.web.requests.clear()
        hub.refuse = lambda _: LIMITED
        pod.publish(good)
        for second in range(120):
            clock.now = second
            settle(pod)
    assert len(hub.web.requests) == 1
    assert ["rate limit" in failure.message for failure in pod.agent.status.failures.values()] == [True] * 4
    assert all((pod.volumes.data / "model-store" / each).exists() for each in good.model("other").artifacts.values())


def test_a_fetch_of_more_files_than_the_limit_allows_ends_and_resolves_none_twice(pod, hub, clock):
    hub.files = {f"1/{n}": noise(n * PIECE // 4) for n in range(1, 13)}
    granted = []

    def three_in_a_window(request):
        if "/resolve/" not in request.path:
            return None
        return granted.append(request.path) if next(quota) < 3 else LIMITED

    hub.refuse = three_in_a_window
    pod.publish(pod.resolve(from_hub(pod, hub)))
    for window in range(4):
        quota, clock.now = itertools.count(), window * 121
        settle(pod)
        assert next(quota) <= 3 + tasks.DOWNLOAD_THREADS
    assert (pod.agent.status.failures, len(granted), len(set(granted))) == ({}, 12, 12)
    pod.start_triton()
    assert fetched(pod) == hub.files


def test_a_web_servers_rate_limit_is_respected_too(pod, clock):
    with FakeWeb(lambda _: (429, {"Retry-After": "100"}, b"")) as web:
        assert "after 101 s" in pod.first_failure(with_weights(f"{web.url}/w", sha256=sha256(b"w"))).message
        clock.now = 100
        settle(pod)
    assert len(web.requests) == 1


def test_a_hub_that_is_down_is_reported_without_the_librarys_own_retries(pod, hub, clock):
    hub.refuse = lambda request: (503, {"Retry-After": "0"}, b"") if "/tree/" in request.path else None
    assert "answered 503" in pod.list_sources(from_hub(pod, hub)).failure.message
    assert len(hub.web.requests) == 2


def test_more_uris_than_the_limit_allows_are_listed_and_fetched_over_several_windows(pod, hub, clock):
    hub.files = {f"{n}/file": b"%d" % n for n in range(6)}
    files = {f"1/{n}": {"uri": f"hf://org/repo/{n}", **pod.mount_secret(hub.secret)} for n in range(6)}
    models = {"m": {"files": files | {"1/model.py": {"inline": ""}}, "config": config()}}

    def in_windows():
        for _ in range(3):
            quota, clock.now = itertools.count(), clock.now + 121
            hub.refuse = lambda request, quota=quota: LIMITED if "/api/" in request.path and next(quota) >= 4 else None
            settle(pod)

    pod.request_listing(models)
    in_windows()
    result = pod.agent.fetcher.listing_result
    assert result.failure is None
    pod.publish(revision(models, sources=result.listings))
    in_windows()
    assert (pod.agent.status.failures, hub.resolved()) == ({}, sorted(hub.files))
