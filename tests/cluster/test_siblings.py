"""Real pods get a model in a real MinIO from each other."""

import pytest

from tests.cluster.harness import eventually
from tests.cluster.models import NEXT_IMAGE, code, manifest, model, random_bytes
from tests.cluster.test_faults import serve_from_bucket, wait_for_pods
from tests.stores.packing import sha256

SIZE = 2**23


def versions(*numbers):
    weights = {f"{number}/weights": random_bytes(SIZE + number) for number in numbers}
    return weights | {f"{number}/model.py": code(number) for number in numbers}


def test_three_pods_read_each_version_from_the_source_once(ns, minio, bucket, minio_proxy):
    def assert_read_once(version):
        assert web.answers() == [version] * 3
        assert SIZE < minio_proxy.sent < 1.2 * SIZE
        minio_proxy.sent = 0

    web = serve_from_bucket(ns, minio, bucket, minio_proxy, versions(1, 2, 3), 3)
    assert_read_once(1)
    web.patch(models={"m": {"version": 2}}).wait_ready()
    assert_read_once(2)
    web.patch(models={"m": {"version": 3}}, server={"image": NEXT_IMAGE}, rollout={"maxSurge": 3}).wait_ready()
    assert_read_once(3)


def test_a_model_that_moves_from_a_pvc_to_a_bucket_waits_for_no_old_pod(ns, pvc, minio, bucket, minio_proxy):
    """Neither place has files outside the versions, so the old pods have that artifact, but without checksums."""
    pvc.write({"m/1/model.py": code(1)})
    bucket.put(versions(2))
    ns.set_secret("keys", minio.keys(minio_proxy.url))
    in_bucket = model(source={"uri": f"{bucket.uri}/m", "secretRef": {"name": "keys"}}, version=2)
    on_pvc = model(source={"uri": "pvc://models/m"}, version=1)
    web = ns.serve(manifest({"m": on_pvc, "other": in_bucket}, 2))  # With its Secret, an old pod lists the bucket.
    web.patch(models={"m": in_bucket}).wait_ready()
    logs = "".join(ns.kubectl("logs", pod["metadata"]["name"], "-c", "agent") for pod in web.pods())
    assert (web.answers(), "No sibling can give" in logs) == ([2, 2], False)


def test_pods_copy_a_large_file_while_the_download_of_its_version_is_still_running(ns, minio, bucket, minio_proxy):
    def copied_early():
        logs = (ns.kubectl("logs", pod["metadata"]["name"], "-c", "agent") for pod in web.pods())
        return sum("beginning during its download" in log for log in logs) == 2

    large = {"2/a": random_bytes(65 * 2**20), "2/b": random_bytes(160 * 2**20)}
    web = serve_from_bucket(ns, minio, bucket, minio_proxy, versions(1) | large | {"2/model.py": code(2)}, 3)
    minio_proxy.sent, total = 0, sum(map(len, large.values()))
    minio_proxy.hold_after(total - 2**20)
    web.patch(models={"m": {"version": 2}})
    eventually(copied_early, "two pods to copy the first file")
    minio_proxy.revive()
    web.wait_ready()
    assert (web.answers(), minio_proxy.sent < 1.2 * total) == ([2] * 3, True)
    copies = [web.shell(pod, "cat /models/m/2/a /models/m/2/b | sha256sum").split()[0] for pod in web.pods()]
    assert copies == [sha256(large["2/a"] + large["2/b"])] * 3


@pytest.mark.alone
def test_new_pods_start_from_a_sibling_while_the_source_and_the_operator_are_down(
    ns, operator, minio, bucket, minio_proxy
):
    web = serve_from_bucket(ns, minio, bucket, minio_proxy, files := versions(1), 1)
    (oldest,) = web.pods()
    minio_proxy.die()
    web.patch(replicas=2).wait_ready()
    with operator.stopped():
        ns.kubectl("delete", "pod", oldest["metadata"]["name"], "--grace-period=1")
        eventually(lambda: len(web.pods()) == 2, "its replacement")
        wait_for_pods(ns, web)
        assert web.answers() == [1, 1]
    copies = [web.shell(pod, "sha256sum </models/m/1/weights").split()[0] for pod in web.pods()]
    assert copies == [sha256(files["1/weights"])] * 2
