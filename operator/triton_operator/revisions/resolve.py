"""From a spec and its sources' listings to a revision."""

from collections.abc import Mapping, Sequence

from triton_operator.api.resource import InferenceModel
from triton_operator.protocol.contents import Listing
from triton_operator.revisions import method
from triton_operator.revisions.pinning import pin
from triton_operator.revisions.review import Review, needed_flags
from triton_operator.revisions.revision import Revision, revision_id
from triton_operator.workloads import template
from triton_operator.workloads.template import AgentImage, PodTemplate


def new_template(resource: InferenceModel, reviewed: Review, agent: AgentImage, good: Revision | None) -> PodTemplate:
    """The template for new pods. Until something is good, candidates share pods: there is nothing to lose."""
    spec = resource.spec
    salt = f"{good.template.id}/{revision_id(spec)}" if good else resource.status.current_revision
    return template.build(resource.metadata.name, spec, agent, needed_flags(spec, reviewed), salt)


def resolve(
    resource: InferenceModel,
    reviewed: Review,
    sources: Mapping[str, Listing],
    agent: AgentImage,
    *,
    good: Revision | None = None,
    history: Sequence[Revision] = (),
    serving: bool = False,
) -> Revision:
    spec = resource.spec
    models = pin(spec, reviewed, sources, good, history)
    chosen = method.choose(spec, models, needed_flags(spec, reviewed), good, serving=serving)
    written = {
        "models": {name: model.dump() for name, model in spec.models.items()},
        "server": spec.server.dump(),
        "rollout": {"drain": spec.rollout.drain},
    }
    return Revision(
        id=revision_id(spec),
        spec=written,
        models=models,
        template=good.template if good and chosen.in_place else new_template(resource, reviewed, agent, good),
        why=chosen.why,
    )
