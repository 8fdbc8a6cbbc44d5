"""Which models call which. An ensemble names its members, but the calls of a BLS model are declared or guessed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.protocol.code_scan import is_settings, mentioned, named_in_settings
from triton_operator.protocol.contents import SHARED, Listing, version_of
from triton_operator.revisions.review import Draft, Review
from triton_operator.revisions.revision import ResolvedModel, Revision


def callees(
    spec: Spec, drafts: Mapping[str, Draft], sources: Mapping[str, Listing], among: Collection[str]
) -> dict[str, list[str]]:
    """For each model, those of `among` that it calls.

    A guess gives way to a call that is declared in the other direction, so that users can set the order.
    """
    found, in_settings = {}, {}
    for name, draft in drafts.items():
        model, others = spec.models[name], [other for other in among if other != name]
        members = {step.model_name for step in draft.config.ensemble_scheduling.step}
        open_to_guess = [] if members else [each for each in others if name not in _declared(spec, each)]
        found[name] = {*members, *model.calls}.intersection(others) | _quoted(model, draft, sources, open_to_guess)
        in_settings[name] = _in_settings(model, draft, open_to_guess)
    return {name: sorted(found[name] | without_callers(name, in_settings[name], found)) for name in drafts}


def without_callers(name: str, guesses: Iterable[str], calls: Mapping[str, Collection[str]]) -> set[str]:
    """The models of a pipeline often share one settings file, which then also names each model's callers."""
    callers, pending = {name}, [name]
    while pending:
        callee = pending.pop()
        new = {caller for caller, called in calls.items() if callee in called} - callers
        callers |= new
        pending += new
    return set(guesses) - callers


def _declared(spec: Spec, name: str) -> Sequence[str]:
    return spec.models[name].calls if name in spec.models else ()


def _quoted(model: ModelSpec, draft: Draft, sources: Mapping[str, Listing], others: list[str]) -> set[str]:
    served = (None, *draft.versions)
    called = {callee for text in draft.inline_code(model) for callee in mentioned(text, others)}
    for path, location in draft.artifact_spec.files.items():
        called.update(sources[location.key].mentions if version_of(f"{path}/") in served else ())
    if source := draft.artifact_spec.source:
        called.update(sources[source.key].mentions_in([SHARED, *map(str, draft.versions)]))
    called.update(parameter.string_value for parameter in draft.config.parameters.values())
    return called.intersection(others)


def _in_settings(model: ModelSpec, draft: Draft, others: list[str]) -> set[str]:
    if not draft.scan.calls:
        return set()
    served = (None, *draft.versions)
    inline = {path: file.inline or "" for path, file in model.files.items() if version_of(path) in served}
    texts = [text for path, text in inline.items() if is_settings(path, len(text))]
    texts += [parameter.string_value for parameter in draft.config.parameters.values()]
    return {*named_in_settings("\n".join(texts), others), *draft.scan.in_settings}.intersection(others)


def removed_callees(
    spec: Spec, reviewed: Review, sources: Mapping[str, Listing], last_good: Revision | None
) -> dict[str, str]:
    """For each model that still seems to call a model which the spec removes, one such callee."""
    removed = [model.name for model in last_good.models if model.name not in spec.models] if last_good else []
    found = callees(spec, reviewed.drafts, sources, removed) if removed else {}
    return {name: called[0] for name, called in found.items() if called}


def callees_first(models: Mapping[str, ResolvedModel]) -> list[ResolvedModel]:
    """Members always come before their ensembles. A guessed BLS call is ignored if it would close a cycle."""
    ordered: dict[str, ResolvedModel] = {}
    while waiting := [model for name, model in models.items() if name not in ordered]:
        free = [model for model in waiting if ordered.keys() >= set(model.calls)]
        free = free or [model for model in waiting if ordered.keys() >= set(model.members)][:1] or waiting
        ordered |= {model.name: model for model in free}
    return list(ordered.values())


def with_callers(names: Collection[str], models: Iterable[ResolvedModel]) -> set[str]:
    """The named models, and those of `models` that call them, directly or through others of `models`."""
    callers = defaultdict(list)
    for model in models:
        for callee in model.calls:
            callers[callee].append(model.name)
    return _reached(names, callers)


def with_callees(names: Collection[str], models: Iterable[ResolvedModel]) -> set[str]:
    """The named models, and those that they call, directly or through others."""
    return _reached(names, {model.name: model.calls for model in models})


def _reached(names: Collection[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def serving_streams(models: Sequence[ResolvedModel], also_decoupled: Collection[str]) -> set[str]:
    """The decoupled models, the models that call those, and the other models that these call for a stream."""
    found = with_callers({*also_decoupled, *(model.name for model in models if model.is_decoupled)}, models)
    for model in reversed(models):
        found.update(model.calls if model.name in found else ())
    return found


def loaded_in_order(models: Sequence[ResolvedModel]) -> list[str]:
    """The models that may call another while they load. A Python warm-up may make a call that no guess has found."""

    def may_call(model: ResolvedModel) -> bool:
        return model.is_bls or bool(model.parsed.model_warmup and model.parsed.backend in ("python", ""))

    late = with_callers([model.name for model in models if may_call(model)], models) if len(models) > 1 else ()
    return [model.name for model in models if model.name in late]
