from tests.cluster.models import manifest
from triton_operator.api.resource import InferenceModel
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.workloads.defaults import PodDefaults

AGENT = PodDefaults("operator:1")


def resource(models, **more):
    return InferenceModel.model_validate(manifest(models, **more))


def revision(models, last_good=None, history=(), sources=None, serving=True, agent=AGENT, **more):
    wanted = resource(models, **more)
    reviewed = review(wanted.spec, sources or {})
    assert reviewed.errors == []
    return resolve(wanted, reviewed, sources or {}, agent, last_good=last_good, history=history, serving=serving)
