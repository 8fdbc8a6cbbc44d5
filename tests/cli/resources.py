"""An InferenceModel in various states, and its revisions as the operator's own code resolves them."""

from triton_operator.api import names
from triton_operator.api.resource import InferenceModel
from triton_operator.protocol.contents import Listing
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.workloads.defaults import PodDefaults

URI = "pvc://models/m"
TIME = "2026-01-01T00:00:00Z"
FAILED = {"phase": "Failed", "failure": {"reason": "LoadFailed", "message": "it broke"}}


def spec(image="triton:1", **model):
    return {"models": {"m": {"source": {"uri": URI}, **model}}, "server": {"image": image}}


def resolved(written, available=(1, 2, 3), last_good=None):
    files = {f"{number}/model.onnx": {"size": 1, "stamp": "a"} for number in available}
    sources = {URI: Listing.model_validate({"entries": files})}
    parsed = InferenceModel.model_validate({"metadata": {"name": "web"}, "spec": written})
    reviewed = review(parsed.spec, sources)
    return resolve(parsed, reviewed, sources, PodDefaults("agent"), last_good=last_good, serving=True)


def stored(number, revision, outcome="Succeeded", owner="u1", cause=""):
    metadata = {
        "name": f"web-{revision.id}",
        "creationTimestamp": TIME,
        "ownerReferences": [{"uid": owner}],
        "annotations": {names.OUTCOME: outcome, names.CAUSE: cause},
    }
    return {"metadata": metadata, "revision": number, "data": revision.dump()}


ONE, TWO = resolved(spec(version=1)), resolved(spec(version=2))
THREE = resolved(spec(version=3), last_good=TWO)
NEW_PODS = resolved(spec("triton:2", version=3), last_good=TWO)
STORED = [stored(3, THREE, "Failed", cause="it broke"), stored(1, ONE), stored(2, TWO)]


def resource(*true, attempt=None, wanted=THREE, written=None, message="so it is", retried="", **metadata):
    """The last good revision is TWO. With an attempt, the spec asks for `wanted`."""
    reason = "LoadFailed" if "Stalled" in true else "RollingOut"
    common = {"reason": reason, "message": message, "lastTransitionTime": TIME, "observedGeneration": 5}
    conditions = [{"type": kind, "status": str(kind in true), **common} for kind in sorted({"Ready", *true})]
    wanted = TWO if attempt is None else wanted
    started = {"id": "a", "revision": wanted.id, "intent": "i", "checks": "c", "progressedAt": TIME, "resolved": True}
    identity = {"name": "web", "namespace": "ml", "uid": "u1", "generation": 5, "resourceVersion": "7"}
    return {
        "metadata": identity | metadata,
        "spec": written or wanted.spec,
        "status": {
            "observedGeneration": 5,
            "conditions": conditions,
            "currentRevision": TWO.id,
            "updateRevision": wanted.id,
            "rollout": {"retried": retried, "attempt": None if attempt is None else started | attempt},
        },
    }


def retry_requested(request, **more):
    return resource("Stalled", attempt=FAILED, annotations={names.RETRY: request}, **more)


READY, ROLLING = resource("Ready"), resource("Reconciling", attempt={"phase": "Rolling"})
STALLED = resource("Stalled", attempt=FAILED)
