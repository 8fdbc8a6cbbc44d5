"""Choose whether a change is rolled out in place or on new pods. The reason appears in the Event and the status."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import seconds, shorten
from triton_operator.api.resource import Spec
from triton_operator.protocol.contents import SHARED
from triton_operator.protocol.server_state import counts_of, removes_instances
from triton_operator.revisions.calls import with_callers
from triton_operator.revisions.changes import changes
from triton_operator.revisions.revision import ResolvedModel, Revision, SpecIds
from triton_operator.workloads.template import PVC, mounts_of, pod_settings, shape_of

MAX_NAMED = 3
MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Method:
    """Whether a rollout goes in place, and why."""

    in_place: bool
    why: str


def choose(
    spec: Spec,
    models: Sequence[ResolvedModel],
    flags: Sequence[str],
    last_good: Revision | None,
    removed_callees: Mapping[str, str],
    *,
    serving: bool,
) -> Method:
    if last_good is None:
        return Method(False, "there is no earlier revision")
    new = {model.name: model for model in models}
    changed = {name: model for name, model in new.items() if not model.loads_like(last_good.model(name))}
    reasons = [
        *_requires_new_pods(spec, flags, last_good, serving),
        *_requires_trial_on_new_pod(spec, models, changed, removed_callees),
    ]
    if spec.rollout.strategy == "RollingUpdate":
        reasons.append("the strategy is RollingUpdate")
    if spec.rollout.strategy == "Auto":
        reasons += _full_gpus(new, changed, last_good)
        reasons += [*_unsafe_reloads(spec, changed, last_good), *_broken_callers(new, changed, last_good)]
        reasons += [*_cut_streams(models, last_good), *_unloaded_callees(new, last_good)]
    return Method(False, reasons[0]) if reasons else Method(True, "the running pods can take the change")


def surely_needs_new_pods(spec: Spec, last_good: Revision) -> bool:
    """What can be told before the sources are listed. Hardly any change to a language model can be made in place."""
    strategy = spec.rollout.strategy
    fills_gpu = strategy == "Auto" and any(model.is_llm for model in last_good.models)
    return strategy == "RollingUpdate" or fills_gpu or any(_requires_new_pods(spec, (), last_good, serving=True))


def same_interface(one: ResolvedModel, other: ResolvedModel) -> bool:
    """Whether the two take and give the same tensors, as far as their configs say."""
    fields = ("input", "output", "model_transaction_policy")
    return all(getattr(one.parsed, field) == getattr(other.parsed, field) for field in fields)


def _requires_new_pods(spec: Spec, flags: Sequence[str], last_good: Revision, serving: bool) -> Iterator[str]:
    if not last_good.template.knows_schemes_of(spec):
        yield "the pods' agents are from a release that cannot read oci://"
    elif not last_good.template.can_read(spec):
        missing = (mount for mount in map(str, mounts_of(spec)) if mount not in last_good.template.mounts)
        yield f"the pods must mount another PVC or Secret ({_listed(map(_describe_mount, missing))})"
    if shape_of(spec) != last_good.template.shape:
        wanted = SpecIds.ignoring_restarts(spec)
        if wanted.shape != last_good.ignoring_restarts.shape:
            yield f"the pod template changed ({_listed(_template_changes(spec, last_good))})"
        elif wanted == last_good.ignoring_restarts:
            # With a change of the models it is dropped, or a restart that cannot end would block every revert.
            yield "a restart was asked for"
    for flag in flags:
        if flag not in last_good.template.flags:
            yield f"Triton must be started with {flag}"
    if not serving:
        yield "no pod is serving"


def _template_changes(spec: Spec, last_good: Revision) -> Iterator[str]:
    """The names of the fields, and never their values, which may be secret."""
    old, new = pod_settings(Spec.model_validate(last_good.spec, extra="ignore")), pod_settings(spec)
    for change in changes(old["server"], new["server"], ("server",)):
        if change.path[-1] != names.RESTARTED_AT:
            yield change.field
    if old["drain"] != new["drain"]:
        yield "rollout.drain"
    mounts = set(map(str, mounts_of(spec)))
    yield from (f"no mount of {_describe_mount(mount)}" for mount in last_good.template.mounts if mount not in mounts)


def _describe_mount(mount: str) -> str:
    kind, _, name = mount.partition("/")
    return f"{'PVC' if kind == PVC else 'Secret'} {name}"


def _listed(items: Iterable[str]) -> str:
    texts = [shorten(item, MAX_NAME_LENGTH) for item in items] or ["server"]
    more = f" and {len(texts) - MAX_NAMED} more" if len(texts) > MAX_NAMED else ""
    return ", ".join(texts[:MAX_NAMED]) + more


def is_tried(name: str, spec: Spec, models: Collection[ResolvedModel]) -> bool:
    """Whether a trial sends a request to the model, or to one that calls it."""
    callers = with_callers([name], models)
    return any(spec.models[each.name].checks or each.parsed.model_warmup for each in models if each.name in callers)


def _requires_trial_on_new_pod(
    spec: Spec, models: Sequence[ResolvedModel], changed: Collection[str], removed_callees: Mapping[str, str]
) -> Iterator[str]:
    """On a serving pod, a BLS model's calls reach the serving callee, whatever name the model is loaded under."""
    for model in (model for model in models if model.is_bls or model.name in removed_callees):
        others = [each for each in models if each is not model]
        affected = with_callers(set(changed) - {model.name}, others)
        callee = removed_callees.get(model.name) or next((each for each in model.calls if each in affected), None)
        if callee and is_tried(model.name, spec, models):
            yield f"{model.name} calls {callee}, and that change can only be tried on a pod without traffic"


def _full_gpus(new: Collection[str], changed: Mapping[str, ResolvedModel], last_good: Revision) -> Iterator[str]:
    """In place, what is new is loaded before what it replaces is unloaded, whatever their names."""
    for model in (model for model in changed.values() if model.is_llm):
        beside = "a second copy" if last_good.model(model.name) else "the models that are serving"
        yield f"{model.name} runs on {model.engine}, which leaves no GPU memory for {beside}"
    for old in (old for old in last_good.models if old.is_llm and changed):
        if old.name in changed or old.name not in new:
            yield f"{old.name} runs on {old.engine}, which leaves no GPU memory for its replacement"


def _unsafe_reloads(spec: Spec, changed: Mapping[str, ResolvedModel], last_good: Revision) -> Iterator[str]:
    ensembles = [model for model in last_good.models if model.members]
    cached = {model.name for model in ensembles if model.parsed.response_cache.enable}
    for name, model in changed.items():
        if (old := last_good.model(name)) is None:
            continue
        reloads = model.marker != old.marker
        kept = seconds(spec.rollout.keep_old_version) > 0 and max(model.versions) > max(old.versions)
        if old.parsed.HasField("sequence_batching") and (reloads or not kept):
            yield f"loading {name} again would break its live sequences"
        is_cached_above = bool(cached & with_callers([name], ensembles) - {name})
        same_number = (model.artifacts.keys() & old.artifacts.keys()) - {SHARED}
        if reloads and same_number and (model.parsed.response_cache.enable or is_cached_above):
            yield f"the response cache would go on giving {name}'s old answers"
        elif is_cached_above:
            yield f"an ensemble's response cache would go on giving {name}'s old answers"


def _cut_streams(models: Sequence[ResolvedModel], last_good: Revision) -> Iterator[str]:
    """Any other decoupled model is reloaded to lose instances, which lets its streams finish."""
    for model in (model for model in models if not model.can_reload):
        old = last_good.model(model.name)
        if old is None or not old.is_decoupled:
            continue
        before, after = counts_of(old.parsed), counts_of(model.parsed)
        if removes_instances(before, after):
            yield f"taking instances from {model.name} would end their open streams"
        elif removes_instances(after, before) and not model.is_llm:
            yield f"a rollback could not take {model.name}'s new instances away without ending streams or sequences"


def _unloaded_callees(new: Mapping[str, ResolvedModel], last_good: Revision) -> Iterator[str]:
    """An instance runs its finalize when it is replaced or removed, in a trial and a rollback too."""
    for name in sorted({model.name for model in (*new.values(), *last_good.models) if model.unloads}):
        old, model = last_good.model(name), new.get(name)
        if not (old and model and model.loads_like(old) and model.parsed.instance_group == old.parsed.instance_group):
            yield f"{name} unloads other models, and could do so while they serve"


def _broken_callers(
    new: Mapping[str, ResolvedModel], changed: Mapping[str, ResolvedModel], last_good: Revision
) -> Iterator[str]:
    """Members load one by one, in a rollback too, so their callers must work with every mix of old and new."""
    for caller in last_good.models:
        callees = [
            (old, changed[old.name]) for old in last_good.models if old.name in caller.calls and old.name in changed
        ]
        after = new.get(caller.name)
        needs = max(caller.parsed.max_batch_size, after.parsed.max_batch_size if after else 0)
        for old, candidate in callees:
            batches = {old.parsed.max_batch_size, candidate.parsed.max_batch_size}
            if not same_interface(old, candidate) or (len(batches) > 1 and min(batches) < max(needs, 1)):
                yield f"the serving {caller.name} could not work with the new {candidate.name}"
            # With tensors left to auto-completion, a trial is the only proof, and it tries one mix.
            alone = len(callees) == 1 and after is not None and _wiring(caller) == _wiring(after)
            if caller.members and not candidate.parsed.input and not alone:
                yield f"{candidate.name} declares no inputs, so the serving {caller.name} might fail to call it"


def _wiring(model: ResolvedModel) -> object:
    steps = model.parsed.ensemble_scheduling.step
    maps = [(step.model_name, dict(step.input_map), dict(step.output_map)) for step in steps]
    return maps, list(model.parsed.input), list(model.parsed.output)
