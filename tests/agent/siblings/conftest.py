import pytest

from tests.agent.siblings.pods import FILES, SECRET, SiblingPods
from tests.agent.test_s3 import from_bucket
from tests.stores.fakes import FakeWire
from tests.stores.servers import loopback
from triton_operator.api import names


@pytest.fixture
def source(minio):
    with FakeWire(minio.port) as wire:
        yield wire


@pytest.fixture
def pods(tmp_path_factory, monkeypatch, minio, source):
    with loopback() as reserved, SiblingPods(tmp_path_factory, minio.keys(source.url)) as pods:
        monkeypatch.setattr(names, "AGENT_PORT", reserved.getsockname()[1])
        yield pods


@pytest.fixture
def models(bucket):
    bucket.put(FILES)
    return from_bucket(f"{bucket.uri}/m", SECRET)


@pytest.fixture
def listed(pods, models, source):
    """A pod that has listed the source for `listed.revision`, and has fetched nothing."""
    pod = pods.new()
    pod.revision = pod.resolve(models)
    source.asked.clear()
    return pod
