"""The objects and configs that a resource would produce, as far as they are known without a cluster."""

from dataclasses import dataclass

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.protocol.manifest import WatchdogSettings
from triton_operator.revisions.calls import loaded_in_order
from triton_operator.revisions.layouts import build_manifest, config_map_data, startup_config_map
from triton_operator.revisions.resolve import new_template, resolve
from triton_operator.revisions.review import review
from triton_operator.workloads import objects
from triton_operator.workloads.defaults import PodDefaults


@dataclass(frozen=True)
class Preview:
    """What `tritonctl render` prints."""

    configs: dict[str, str]  # model -> config.pbtxt
    objects: list[Json]  # without the Secret, whose key is random
    partial: list[str]  # models whose config still lacks the base from their source


def preview(resource: InferenceModel, agent_image: str) -> Preview:
    """For a resource whose review finds no error. Only a pod can see sources, and pin their versions."""
    reviewed, defaults = review(resource.spec, {}), PodDefaults(agent_image)
    if resource.spec.uris():
        configs = {name: modelconfig.to_text(draft.config) for name, draft in reviewed.drafts.items()}
        template, data = new_template(resource, reviewed, defaults, None), config_map_data(*build_manifest([], []))
    else:
        revision = resolve(resource, reviewed, {}, defaults)
        configs = {model.name: model.config for model in revision.models}
        watchdog, in_order = WatchdogSettings.of(resource.spec.server.watchdog), loaded_in_order(revision.models)
        template, data = revision.template, startup_config_map(revision, watchdog=watchdog, load_in_order=in_order)
    owned = [
        objects.config_map(resource, data),
        objects.deployment(resource, objects.DeploymentParams(template), None),
        objects.service(resource),
        objects.disruption_budget(resource),
    ]
    return Preview(configs, owned, [name for name, draft in reviewed.drafts.items() if not draft.complete])
