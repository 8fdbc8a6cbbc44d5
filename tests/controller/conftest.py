import pytest

from tests.fakes.cluster import FakeCluster


@pytest.fixture
def env():
    """The real controller in a fake cluster. A fixture named `cluster` would mark the test as needing a real one."""
    with FakeCluster() as cluster:
        yield cluster
