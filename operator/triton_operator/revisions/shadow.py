"""Which models get copies of their requests in a shadow trial, and why the others cannot."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from triton_operator.api.resource import Spec
from triton_operator.api.shadow import ShadowSpec
from triton_operator.modelconfig import ModelConfig
from triton_operator.revisions.calls import with_callees, with_callers
from triton_operator.revisions.revision import ResolvedModel, Revision
from triton_operator.revisions.validation import keeps_sequences, max_pods

EXCLUDED = "it, or a model that it calls, is in rollout.shadow.exclude"


@dataclass(frozen=True)
class ShadowPlan:
    """A changed model is compared on the requests for itself, and on those for the models that call it."""

    copied: Mapping[str, list[str]] = field(default_factory=dict)  # each with the changed models that it leads to
    hidden: frozenset[str] = frozenset()  # the models that are loaded a second time for that
    not_copied: Mapping[str, str] = field(default_factory=dict)  # the models that lead to a changed one, and why
    unsupported: list[str] = field(default_factory=list)  # of those, the ones for which the rollout pauses
    excluded: list[str] = field(default_factory=list)  # the changed models that the spec wants no copies for

    @property
    def changed(self) -> list[str]:
        """The changed models that are compared."""
        return list(dict.fromkeys(name for names in self.copied.values() for name in names))


def plan_shadow(
    spec: Spec, candidate: Revision, last_good: Revision, changed: Collection[str], decoupled: Collection[str]
) -> ShadowPlan:
    """`decoupled` are the models that Triton calls so, whatever their configs say."""
    policy, models = spec.rollout.shadow or ShadowSpec(), candidate.models
    opted_out = with_callers(policy.exclude, models)
    excluded, changed = [n for n in changed if n in opted_out], [n for n in changed if n not in opted_out]
    leads_to_changed = with_callers(changed, models)
    streaming = streaming_models(last_good, decoupled) | streaming_models(candidate, ())
    of_resource = next(_resource_causes(spec, candidate, last_good), "")

    copied, not_copied, hidden = {}, {}, set[str]()
    for model in (each for each in models if each.name in leads_to_changed):
        if (old := last_good.model(model.name)) is None:
            continue
        # Even an unchanged member is loaded again. In the serving one, a copy could fail a batch or join a sequence.
        reached = with_callees([model.name], models)
        loaded = [each for each in models if each.name in reached]
        causes = [EXCLUDED * (model.name in opted_out), of_resource]
        causes += [*_load_causes(loaded, candidate), *_request_causes(model, old, streaming, policy)]
        if cause := next(filter(None, causes), ""):
            not_copied[model.name] = cause
        else:
            copied[model.name] = [name for name in changed if name in reached]
            hidden |= reached
    compared = {name for names in copied.values() for name in names}
    needed = (policy.compare.keys() - opted_out) | (set(changed) - compared)
    unsupported = [name for name in not_copied if name in needed]
    return ShadowPlan(copied, frozenset(hidden), not_copied, unsupported, excluded)


def streaming_models(revision: Revision, also_decoupled: Collection[str]) -> set[str]:
    """An ensemble with a decoupled member is decoupled too."""
    decoupled = {*also_decoupled, *(model.name for model in revision.models if model.is_decoupled)}
    return with_callers(decoupled, [model for model in revision.models if model.members])


def _resource_causes(spec: Spec, candidate: Revision, last_good: Revision) -> Iterator[str]:
    if candidate.template.id != last_good.template.id:
        yield f"the change needs new pods, since {candidate.why}"
    for model in last_good.models if max_pods(spec) > 1 else ():
        if keeps_sequences(model.parsed):
            yield f"the proxy would move clients between pods, which breaks the sequences of {model.name}"


def _load_causes(loaded: list[ResolvedModel], candidate: Revision) -> Iterator[str]:
    for model in loaded:
        if model.is_llm:
            yield f"the GPU has no room for a second copy of {model.name}"
        if model.unloads:
            yield f"a second copy of {model.name} could unload models that serve"
        if model.can_call:
            if model.backend != "python" or model.parsed.runtime:
                yield f"the calls of {model.name} would reach the serving models, since it is not a Python model"
            elif not candidate.template.redirects_calls:
                yield f"the pods' agents are too old to redirect the calls of {model.name} to the candidate"


def _request_causes(
    model: ResolvedModel, old: ResolvedModel, streaming: Collection[str], policy: ShadowSpec
) -> Iterator[str]:
    if model.name in streaming:
        yield "it is decoupled, so its responses cannot be paired with the serving revision's"
    for kind in ("input", "output"):
        before, after = (_tensors(each.parsed, kind) for each in (old, model))
        if before and after and before != after:  # Auto-completion may fill in those that are left out.
            yield f"its {kind}s have changed"
    declared = _tensors(model.parsed, "output")
    for name in policy.compare[model.name].outputs if declared and model.name in policy.compare else ():
        if name not in declared:
            yield f"rollout.shadow.compare names the output {name}, and it has only {', '.join(declared)}"


def _tensors(config: ModelConfig, kind: str) -> dict[str, tuple[int, list[int]]]:
    """The type and shape of each, as a client sees them. An optional input is one that real requests may show."""
    return {
        each.name: (each.data_type, [-1] * (config.max_batch_size > 0) + list(each.dims))
        for each in getattr(config, kind)
        if not getattr(each, "optional", False)
    }


def may_answer_differently(model: ResolvedModel, old: ResolvedModel) -> bool:
    """Other instance groups can reload a model, but change its answers only if they move it to another device."""
    configs = [deepcopy(each.plain_config) for each in (model, old)]
    kinds = [{group.kind for group in config.instance_group if group.kind != group.KIND_AUTO} for config in configs]
    for config in configs:
        config.ClearField("instance_group")
    return model.artifacts != old.artifacts or configs[0] != configs[1] or (all(kinds) and kinds[0] != kinds[1])


def changed_versions(model: ResolvedModel, old: ResolvedModel) -> list[int]:
    """Those with other files or another config. For a model that only calls a changed one, that is all of them."""
    others = [number for number in model.versions if model.artifacts[str(number)] != old.artifacts.get(str(number))]
    return others if others and model.basis == old.basis else model.versions
