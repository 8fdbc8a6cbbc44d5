"""`server.cacheClaim` on a real PVC, with a model in a real MinIO."""

from tests.cluster.harness import eventually
from tests.cluster.models import CONFIG_PBTXT, code, manifest, random_bytes
from triton_operator.api import names


def test_a_resource_that_was_scaled_to_zero_starts_from_the_cache_while_its_source_is_down(
    ns, pvc, minio, bucket, minio_proxy
):
    pvc.python("import os; os.chmod('/claim', 0o777)")  # A host-path volume ignores fsGroup.
    bucket.put({"config.pbtxt": CONFIG_PBTXT, "1/model.py": code(3), "1/weights": random_bytes(2**23)})
    ns.set_secret("s3-keys", minio.keys(minio_proxy.url))
    source = {"uri": f"{bucket.uri}/m", "secretRef": {"name": "s3-keys"}}
    web = ns.serve(manifest({"m": {"source": source}}, server={"cacheClaim": pvc.name}, rollout={"drain": "0s"}))
    listed = f"ls {names.CACHE}/{names.CACHE_FOLDER}/*.list; true"
    eventually(lambda: len(web.shell(web.pods()[0], listed, "agent").split()) == 2, "the cache to be filled")
    assert "claim" not in web.shell(web.pods()[0], "cat /proc/mounts")

    minio_proxy.die()
    web.patch(replicas=0)
    eventually(lambda: not ns.get("pods", "-l", f"{names.NAME}=web")["items"], "the pod to be gone")
    web.patch(replicas=1).wait_ready()
    assert web.answers() == [3]

    minio_proxy.revive()
    web.patch(server={"cacheClaim": "missing"})
    assert "server.cacheClaim" in web.wait_for_reason("Unschedulable")["message"]
    web.patch(server={"cacheClaim": None}).wait_ready()
    assert web.answers() == [3]
