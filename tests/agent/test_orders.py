"""Direct orders to a real agent over HTTP, against every state that its volume can be in."""

import json
import socket
import threading
from http import HTTPStatus

import pytest
import urllib3

from tests.agent.pod import TEMPLATE, swap_in
from tests.cluster.models import model
from tests.revisions.building import resource, revision
from tests.stores.fakes import FakeWeb
from triton_operator.agent import fetcher, web
from triton_operator.api.base import digest
from triton_operator.protocol import orders
from triton_operator.protocol.connections import close_url
from triton_operator.protocol.locations import queries_of
from triton_operator.protocol.manifest import (
    AGENT_KEY,
    ASSIGNMENT_KEY,
    CONTROL_KEY,
    MANIFEST_KEY,
    POD_UID_KEY,
    QUERIES_KEY,
    Assignment,
)
from triton_operator.protocol.orders import NUMBER_KEY, Order, signed_request
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings
from triton_operator.revisions.layouts import build_manifest, config_map_data, layout_of
from triton_operator.rollout.config_map import listing_request_of

KEY, TRITONS_KEY, UID = "a9e27", "c0ffee", "this-pod"


class OrderedPod:
    """A pod that starts on version 1. Order N makes version N the last good revision, and assigns it."""

    def __init__(self, pod, server):
        self._pod, self._web, self.port = pod, server, server.socket.getsockname()[1]
        self._revisions = {number: revision({"m": model(2, 3, 4, version=number)}) for number in (1, 2, 3)}
        self.project(self.order(1))
        pod.start_triton()

    def order(self, number, **manifest):
        rendered = layout_of(self._revisions[number]).layout
        built, texts = build_manifest(map(layout_of, self._revisions.values()), self._revisions.values())
        data = config_map_data(built.replace(start={TEMPLATE: rendered.id}, **manifest), texts)
        assignment = Assignment(
            number=number,
            serial=number,
            layout=rendered.id,
            boot=self._pod.agent.status.boot,
            manifest=digest(data[MANIFEST_KEY]),
        )
        return Order(assignment=assignment, config_map=data | {NUMBER_KEY: str(number)})

    def project(self, order, **files):
        own = {AGENT_KEY: KEY, CONTROL_KEY: TRITONS_KEY, POD_UID_KEY: UID}
        own[ASSIGNMENT_KEY] = json.dumps(order.assignment.dump())
        swap_in(self._pod.volumes.manifest, order.config_map | own | files)
        self._pod.agent.tick()

    def post(self, path, body):
        """The agent's loop runs until the request has its answer."""
        answers, url = [], f"http://127.0.0.1:{self.port}{path}"
        threading.Thread(target=lambda: answers.append(urllib3.request("POST", url, body=body, timeout=60))).start()
        self._pod.until(lambda _: answers)
        return answers[0].status

    def send(self, order):
        return self.post(*signed_request(KEY, UID, order))

    def restart_agent(self):
        self._pod.restart_agent()
        self._web.agent = self._pod.agent

    @property
    def versions(self):
        """The version on the disk, and the one that a restarted Triton would get."""
        self._pod.until(lambda _: self._pod.agent.fetcher.idle)
        manifest = self._pod.agent.config.manifest
        layouts = self._pod.agent.status.layout, manifest.layouts[manifest.start[TEMPLATE]]
        return tuple(layout.folder("m").versions[0] for layout in layouts)


@pytest.fixture
def ordered(pod):
    with web.StatusServer(0, pod.agent, None) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield OrderedPod(pod, server)
        server.shutdown()


def test_an_order_is_answered_when_it_has_been_carried_out(ordered, pod):
    order = ordered.order(2)
    order.config_map[SIBLINGS_KEY] = Siblings(addresses=["10.0.0.2"]).model_dump_json()
    assert ordered.send(order) == HTTPStatus.OK
    assert (pod.agent.status.serial, pod.agent.status.order, ordered.versions) == (2, 2, (2, 2))
    assert pod.agent.config.siblings.addresses == ["10.0.0.2"]


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_a_replayed_order_is_refused(ordered, restarts):
    earlier, later = ordered.order(2), ordered.order(3)
    assert [ordered.send(earlier), ordered.send(later)] == [HTTPStatus.OK] * 2
    if restarts:
        ordered.restart_agent()
    assert [ordered.send(earlier), ordered.send(later)] == [HTTPStatus.CONFLICT] * 2
    assert ordered.versions == (3, 3)


def test_an_altered_order_is_refused(ordered):
    path, body = signed_request(KEY, UID, ordered.order(2))
    other_path, other_body = signed_request("", UID, ordered.order(3))
    with_its_signature = other_path.partition("&signature")[0] + path[path.index("&signature") :]
    altered = [
        (path, body.replace(b'"serial":2', b'"serial":9')),
        (path.replace("number=2", "number=9"), body),
        (path.partition("&signature")[0], body),
        (with_its_signature, other_body),
    ]
    assert {ordered.post(*request) for request in altered} == {HTTPStatus.FORBIDDEN}
    assert ordered.versions == (1, 1)
    assert ordered.post(path, body) == HTTPStatus.OK


@pytest.mark.parametrize(
    ("key", "uid"),
    [(KEY, "a-sibling"), ("f0re19n", UID), (TRITONS_KEY, UID)],
    ids=["for another pod", "of another resource", "from model code"],
)
def test_a_foreign_order_is_refused(ordered, key, uid):
    assert ordered.post(*signed_request(key, uid, ordered.order(2))) == HTTPStatus.FORBIDDEN
    assert ordered.versions == (1, 1)


def test_an_agent_without_a_key_takes_no_order(ordered):
    ordered.project(ordered.order(1), **{AGENT_KEY: ""})
    ordered.restart_agent()
    assert ordered.post(*signed_request("", UID, ordered.order(2))) == HTTPStatus.FORBIDDEN


@pytest.mark.parametrize(("size", "status"), [(orders.MAX_BYTES, 403), (orders.MAX_BYTES + 1, 400)])
def test_a_body_is_not_awaited_before_the_url_has_passed(ordered, size, status):
    request = f"POST {orders.ORDER_PATH}?number=2&size={size}&sha256=0 HTTP/1.1\r\nContent-Length: {size}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", ordered.port), timeout=60) as connection:
        connection.sendall(request.encode())
        assert connection.recv(12) == f"HTTP/1.0 {status}".encode()


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("annotation", [1, 2, 3])
@pytest.mark.parametrize("config_map", [1, 2, 3])
def test_each_part_of_the_volume_counts_only_if_it_is_newer_than_the_order(ordered, config_map, annotation, restarts):
    volume = ordered.order(config_map).replace(assignment=ordered.order(annotation).assignment)
    assert ordered.send(ordered.order(2)) == HTTPStatus.OK
    ordered.project(volume)
    if restarts:
        ordered.restart_agent()
    assert ordered.versions == (max(annotation, 2), max(config_map, 2))


def test_a_late_order_does_not_undo_a_newer_volume(ordered):
    ordered.project(ordered.order(3))
    assert ordered.send(ordered.order(2)) == HTTPStatus.OK
    assert ordered.versions == (3, 3)


def test_triton_starts_on_the_last_good_revision_of_an_order_that_the_volume_lacks(ordered, pod):
    assert ordered.send(ordered.order(2)) == HTTPStatus.OK
    ordered.restart_agent()
    assert (pod.start_triton(), ordered.versions) == (["m"], (2, 2))


@pytest.mark.parametrize("annotation", ["", "junk"])
def test_a_removed_annotation_leaves_the_order_in_force(ordered, pod, annotation):
    assert ordered.send(ordered.order(2)) == HTTPStatus.OK
    ordered.project(ordered.order(1), **{ASSIGNMENT_KEY: annotation})
    assert (ordered.versions, pod.agent.status.order) == ((2, 2), 2)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_an_older_operator_takes_over_through_the_volume_and_ends_the_order(ordered, restarts):
    """It has removed the numbers, so the operator that follows it may begin with lower ones."""
    older = ordered.order(2)
    del older.config_map[NUMBER_KEY]
    assert ordered.send(ordered.order(3)) == HTTPStatus.OK
    ordered.project(older.replace(assignment=older.assignment.replace(number=0)))
    assert ordered.versions == (2, 2)
    ordered.project(ordered.order(1))
    if restarts:
        ordered.restart_agent()
    assert ordered.versions == (1, 1)


def test_an_order_is_not_reported_while_an_older_operators_volume_overrides_it(ordered, pod):
    """The controller writes the annotation again only while the agent reports a lower number."""
    older = ordered.order(1)
    ordered.project(older.replace(assignment=older.assignment.replace(number=0)))
    path, body = signed_request(KEY, UID, ordered.order(2))
    pod.agent.reader.take_order(path, lambda _size: body)
    pod.agent.tick()
    assert (pod.agent.status.serial, pod.agent.status.order) == (1, 0)
    ordered.project(older)
    assert (ordered.versions, pod.agent.status.order) == ((2, 2), 2)


def test_an_order_waits_for_a_query_that_only_the_secret_may_carry(ordered):
    spec = resource({"m": model(files={"1/w": {"uri": "https://127.0.0.1:1/w?token=hush"}})}).spec
    order = ordered.order(2, listing_request=listing_request_of(spec, "request"))
    assert b"hush" not in signed_request(KEY, UID, order)[1]
    assert (ordered.send(order), ordered.versions) == (HTTPStatus.UNPROCESSABLE_ENTITY, (1, 1))
    ordered.project(ordered.order(1), **{QUERIES_KEY: json.dumps(queries_of(spec.models.values()))})
    assert (ordered.send(order), ordered.versions) == (HTTPStatus.OK, (2, 2))


def test_an_order_that_cannot_be_saved_is_left_to_the_volume(ordered, pod):
    (pod.volumes.data / "order.new").mkdir()
    assert (ordered.send(ordered.order(2)), ordered.versions) == (HTTPStatus.INSUFFICIENT_STORAGE, (1, 1))
    ordered.project(ordered.order(2))
    assert ordered.versions == (2, 2)


def test_a_damaged_order_file_is_replaced_by_the_next_order(ordered, pod):
    (pod.volumes.data / "order.json").write_text("{")
    ordered.restart_agent()
    assert (ordered.send(ordered.order(2)), ordered.versions) == (HTTPStatus.OK, (2, 2))


@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "still wrong"])
@pytest.mark.parametrize("reason", ["SourceForbidden", "SourceNotFound", "SourceUnreadable"])
def test_a_secret_is_not_blamed_before_the_kubelet_has_refreshed_it(
    ordered, pod, minio, bucket, monkeypatch, reason, is_fixed
):
    tries = []
    monkeypatch.setattr(fetcher, "MAX_BACKOFF", 0.01)
    monkeypatch.setattr(fetcher, "_next_backoff", recording(fetcher._next_backoff, tries))
    bucket.put({"1/model.py": "code"})
    with FakeWeb(lambda _: (404 if reason == "SourceNotFound" else 400, {}, b"")) as other_store:
        old = {"AWS_SECRET_ACCESS_KEY": "revoked"} if reason == "SourceForbidden" else minio.keys(other_store.url)
        source = {"uri": f"{bucket.uri}/m"} | pod.mount_secret(minio.keys() | old)
        order = ordered.order(2, listing_request=listing_request_of(resource({"m": {"source": source}}).spec, "new"))
        order = order.replace(assignment=order.assignment.replace(listing_request="new"))
        assert ordered.send(order) == HTTPStatus.OK
        pod.until(lambda _: len(tries) > 2 or any(each.failure.permanent for each in tries))
        assert {(each.failure.reason, each.failure.permanent) for each in tries} == {(reason, False)}

        if is_fixed:
            pod.mount_secret(minio.keys())
        ordered.project(order)
        pod.until(
            lambda _: (result := pod.agent.fetcher.listing_result) and (result.listings or result.failure.permanent)
        )
    assert bool(pod.agent.fetcher.listing_result.listings) == is_fixed


@pytest.mark.parametrize(
    ("key", "is_this_pod", "is_idle", "status", "ends"),
    [
        (KEY, True, True, HTTPStatus.OK, True),
        (KEY, True, False, HTTPStatus.OK, False),
        (KEY, False, True, HTTPStatus.FORBIDDEN, False),
        (TRITONS_KEY, True, True, HTTPStatus.FORBIDDEN, False),
    ],
)
def test_only_the_controller_can_have_this_pods_triton_ended(
    ordered, pod, monkeypatch, key, is_this_pod, is_idle, status, ends
):
    monkeypatch.setattr(web, "has_only_idle_http", lambda _: is_idle)  # Triton's real ports are not free here.
    boot = pod.agent.status.boot
    assert ordered.post(close_url(key, UID if is_this_pod else "other"), b"") == status
    assert pod.agent.script.is_ending(boot) == ends


def recording(function, results):
    return lambda *args: results.append(function(*args)) or results[-1]
