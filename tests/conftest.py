"""A sandbox that the tests had to start is stopped after them. One that was up already stays up."""

import gc
import os

import pytest

import triton_sandbox
from tests.stores.servers import Minio

pytest.register_assert_rewrite("tests.fakes")

WAS_UP = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


def pytest_sessionstart(session):
    session.stash[WAS_UP] = triton_sandbox.is_up()


def pytest_collection_finish():
    """As in the operator itself, collections that walk all that was imported would take much of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish(session):
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    tested_on_it = any(session.config._tmp_path_factory.getbasetemp().glob("cluster-ready"))
    if not is_worker and not session.stash[WAS_UP] and tested_on_it:
        triton_sandbox.down()


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if "minio" in item.fixturenames:
            item.add_marker(pytest.mark.download)
    # The long cluster tests go first, but those that keep all others waiting go last.
    items.sort(key=lambda item: (item.get_closest_marker("alone") is not None, "ns" not in item.fixturenames))
