"""Models in a real MinIO and on the real hub. The sandbox has no route out, so pods reach both through a relay."""

import json

import numpy as np
import onnxruntime
import tokenizers
import yaml

import triton_sandbox
from tests.cluster.harness import EXAMPLES, condition, eventually, is_true
from tests.cluster.models import CONFIG_PBTXT, code, manifest, random_bytes
from tests.stores import hub
from tests.stores.fakes import FakeWeb, relayed
from tests.stores.packing import sha256, tgz
from triton_operator.api import names

WRONG = {"AWS_SECRET_ACCESS_KEY": "a-wrong-password"}


def visible_text(ns, web):
    """The logs of the operator and the pods, and everything that the operator has stored outside Secrets."""
    logs = [ns.kubectl("logs", pod["metadata"]["name"], "--all-containers") for pod in web.pods()]
    operator = ("-n", triton_sandbox.OPERATOR_NAMESPACE, "deployment/triton-operator")
    stored = ns.kubectl("get", "configmaps,events,deployments,pods", "-o", "json")
    return "\n".join(
        [*logs, ns.cluster.kubectl("logs", *operator), stored, json.dumps([s["status"] for s in ns.history])]
    )


def wait_for_mounted_secret(web, name, values):
    paths = " ".join(f"{names.SECRETS}/{name}/{key}" for key in values)
    for pod in web.pods():
        web.ns.kubectl("annotate", "pod", pod["metadata"]["name"], "refresh=now")  # or the kubelet takes a minute
        eventually(lambda pod=pod: web.shell(pod, f"cat {paths}", "agent") == "".join(values.values()), "the Secret")


def test_an_s3_source_with_a_new_version_wrong_credentials_a_wrong_checksum_and_an_outage(
    ns, minio, bucket, minio_proxy
):
    bucket.put({"config.pbtxt": CONFIG_PBTXT, **{f"{n}/model.py": code(n + 1) for n in (1, 2, 3, 4)}})
    bucket.put({"4/weights": random_bytes(2**25)})
    ns.set_secret("s3-keys", minio.keys(minio_proxy.url))
    example = (EXAMPLES / "s3.yaml").read_text().replace("s3://models", bucket.uri)
    web = ns.serve(yaml.safe_load(example))
    restarts = web.restart_counts()
    assert web.answers() == [2, 2]
    assert web.shell(web.pods()[0], "ls /secrets 2>/dev/null; env | grep AWS; true") == ""

    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}}).wait_ready()
        assert web.answers() == [3, 3]

        ns.set_secret("s3-keys", minio.keys(minio_proxy.url) | WRONG)
        wait_for_mounted_secret(web, "s3-keys", WRONG)  # The old keys still work, and the agent may use them.
        stalled = web.patch(models={"m": {"version": 3}}).wait_stalled()
        assert (stalled["reason"], "Secret s3-keys" in stalled["message"]) == ("SourceForbidden", True)
        assert web.answers() == [3, 3]
        ns.set_secret("s3-keys", minio.keys(minio_proxy.url))
        web.annotate("retry", web.status()["updateRevision"]).wait_ready()
        assert web.answers() == [4, 4]

        other = {"uri": f"{bucket.uri}/m/1/model.py", "secretRef": {"name": "s3-keys"}, "sha256": "0" * 64}
        assert web.patch(models={"m": {"files": {"3/model.py": other}}}).wait_stalled()["reason"] == "WrongChecksum"
        assert web.answers() == [4, 4]

        minio_proxy.hold_after(2**24)
        web.patch(models={"m": {"version": 4, "files": None}})
        assert "is fetching version 4 of m" in web.wait_for_reason("Fetching")["message"]
        eventually(lambda: minio_proxy.sent >= minio_proxy.allowance, "half of a download")
        minio_proxy.die()
        web.wait_for_reason("SourceUnreachable")
        assert web.answers() == [4, 4]
        minio_proxy.revive()
        web.wait_ready()
        assert web.answers() == [5, 5]
    assert (traffic.failures, web.restart_counts()) == ([], restarts)
    everything = visible_text(ns, web)
    assert [key for key in (minio.user, minio.password, *WRONG.values()) if key in everything] == []


def test_changed_files_are_served_and_reported_only_if_no_sibling_has_the_pinned_ones(ns, minio, bucket, minio_proxy):
    bucket.put({"config.pbtxt": CONFIG_PBTXT, "1/model.py": code(2)})
    web = ns.model(manifest({"m": {"source": {"uri": f"{bucket.uri}/m", "secretRef": {"name": "late"}}}}))
    assert "Secret late does not exist" in web.wait_for_reason("NoCredentials")["message"]
    ns.set_secret("late", minio.keys(minio_proxy.url))
    (first,) = web.pods()
    ns.kubectl("annotate", "pod", first["metadata"]["name"], "refresh=now")  # or the kubelet takes a minute
    web.wait_ready()

    bucket.put({"1/model.py": code(3)})
    state = web.patch(replicas=2).wait_until(lambda each: is_true(each, "Ready"), "Ready")
    assert (web.answers(), is_true(state, "SourceChanged")) == ([2, 2], False)

    web.patch(replicas=0).wait_ready()
    eventually(lambda: not ns.get("pods", "-l", names.NAME)["items"], "the pods that have the pinned files to go")
    state = web.patch(replicas=1).wait_until(
        lambda each: is_true(each, "SourceChanged") and is_true(each, "Ready"), "drift"
    )
    assert web.pod_that_answers(3)["metadata"]["name"] in condition(state, "SourceChanged")["message"]
    eventually(lambda: "SourceChanged" in dict(web.events()), "its Event")


def test_signed_urls_serve_and_their_queries_stay_hidden(ns, listener):
    packed = {
        f"/{n}.tgz?signature=hush{n}": tgz({"m/config.pbtxt": CONFIG_PBTXT.encode(), "m/1/model.py": code(n).encode()})
        for n in (2, 3)
    }

    def answer(request):
        return (200, {}, packed[request.path]) if request.path in packed else (403, {}, b"")

    with FakeWeb(answer, listener=listener) as store:
        first, second = ({"uri": store.url + path, "sha256": sha256(data)} for path, data in packed.items())
        web = ns.serve(manifest({"m": {"source": first}}, rollout={"drain": "1s"}))
        restarts = web.restart_counts()
        web.patch(models={"m": {"source": second}}).wait_ready()
        assert (web.answers(), web.restart_counts()) == ([3], restarts)

        expired = second | {"uri": second["uri"].replace("hush", "hushed")}
        assert web.patch(models={"m": {"source": expired}}).wait_stalled()["reason"] == "SourceForbidden"
        assert "hush" not in visible_text(ns, web)
        ns.kubectl("delete", "pod", web.pods()[0]["metadata"]["name"])
        ns.kubectl("rollout", "status", "deployment/web", "--timeout=180s")
        assert web.answers() == [3]


PADDING = 0
SENTENCES = ["Hello, world!", "Triton serves embeddings; naïve cafés don't.", "模型 ☃ 3.14 unbelievably", ""]
EMBED = """
import json, sys, urllib.request
texts = json.loads(sys.argv[2])
body = json.dumps({"inputs": [{"name": "TEXT", "datatype": "BYTES", "shape": [len(texts), 1], "data": texts}]})
with urllib.request.urlopen(f"http://{sys.argv[1]}:8000/v2/models/embed/infer", body.encode(), 60) as reply:
    print(json.dumps(json.load(reply)["outputs"][0]["data"]))
"""


def reference(sentence, tokenizer, session):
    ids = np.array([[token for token in tokenizer.encode(sentence).ids if token != PADDING]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def test_the_embeddings_example_equals_onnxruntime(ns, listener):
    tokenizer = tokenizers.Tokenizer.from_str(hub.download("tokenizer.json").decode()).compile()
    session = onnxruntime.InferenceSession(hub.download("onnx/model.onnx"))
    example = yaml.safe_load((EXAMPLES / "embeddings.yaml").read_text())
    with FakeWeb(lambda request: relayed(request, hub.ENDPOINT), listener=listener) as mirror:
        agent = {"name": "agent", "env": [{"name": "HF_ENDPOINT", "value": mirror.url}]}
        example["spec"]["server"]["podTemplate"] = {"spec": {"initContainers": [agent]}}
        web = ns.serve(example)
    served = np.reshape(ns.python(EMBED, web.host, json.dumps(SENTENCES)), (len(SENTENCES), 384))
    np.testing.assert_allclose(served, [reference(each, tokenizer, session) for each in SENTENCES], atol=1e-5)
