"""A sandbox that the tests had to start is stopped after them. One that was up already is up afterwards."""

import gc
import os
from dataclasses import asdict

import pytest

import triton_sandbox
from tests.cluster.harness import running_shape
from tests.stores.registry import Registry
from tests.stores.servers import Minio

pytest.register_assert_rewrite("tests.fakes")

SHAPE_BEFORE = pytest.StashKey[triton_sandbox.Shape | None]()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


def pytest_sessionstart(session):
    session.stash[SHAPE_BEFORE] = running_shape()


def pytest_collection_finish():
    """As in the operator itself, collections that walk all that was imported would take much of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish(session):
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    tested_on_it = any(session.config._tmp_path_factory.getbasetemp().glob("cluster-ready"))
    before = session.stash[SHAPE_BEFORE]
    if not is_worker and tested_on_it and (before is None or running_shape() != before):
        triton_sandbox.down()
        if before:
            triton_sandbox.up(**asdict(before))


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"minio", "registry"} & set(item.fixturenames):
            item.add_marker(pytest.mark.download)
        if item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))
        elif "proxies" in item.fixturenames:  # Each installs, and then deletes, the same CRDs.
            item.add_marker(pytest.mark.xdist_group("proxies"))
    items.sort(key=_turn)


def _turn(item):
    """The image's build and the cluster tests go first. Then one worker runs the `alone` ones, beside all the rest."""
    if item.get_closest_marker("alone"):
        return 1
    return 0 if {"cluster", "image_archive"} & set(item.fixturenames) else 2
