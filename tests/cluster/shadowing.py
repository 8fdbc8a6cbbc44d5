"""Versions that a shadow trial must stop, and ways to look at one that runs."""

from typing import NamedTuple

from tests.cluster.models import code
from triton_operator.api import names


class BadVersion(NamedTuple):
    """It is bad beside a version that doubles its input."""

    code: str
    evidence: str
    compare: dict | None = None


_ERRS = 'return pb.InferenceResponse(error=pb.TritonError("priv" + f"ate {x}"))'

BAD_VERSIONS = {
    "errors": BadVersion(code(2, on_request=_ERRS), "answers were errors"),
    "errors on 5%": BadVersion(code(2, on_request=f"if self.calls % 20 == 1: {_ERRS}"), "answers were errors"),
    "NaN": BadVersion(code("np.nan"), "had NaN in OUT; the serving revision had none"),
    "a wrong shape": BadVersion(code(2, on_request="x = x[:, :3]"), "had another shape in OUT"),
    "drifted values": BadVersion(code(2.1), "had values in OUT", {"m": {"outputs": ["OUT"], "tolerance": 0.01}}),
}


def shadow_of(resource):
    return resource["status"]["rollout"].get("shadow", {})


def until_compared(web, count, model="m"):
    """Returns how many requests have been compared by then."""

    def compared(state):
        return shadow_of(state).get("models", {}).get(model, {}).get("compared", 0)

    return compared(web.wait_until(lambda state: compared(state) >= count, f"{count} comparisons"))


def proxy_pods(web):
    return web.ns.get("pods", "-l", f"{names.NAME}={web.name},{names.SHADOW}")["items"]


def endpoints(web):
    """The addresses that the Service sends new connections to."""
    slices = web.ns.get("endpointslices", "-l", f"kubernetes.io/service-name={web.name}")["items"]
    return {each["addresses"][0] for body in slices for each in body["endpoints"] or () if each["conditions"]["ready"]}
