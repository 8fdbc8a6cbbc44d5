"""How a candidate is tried before it takes traffic.

A warm-up that fails inside Triton can crash it, so the candidate is loaded without its warm-up, and the
samples are sent as ordinary requests, with the checks. On a serving pod, that happens under hidden names.
A new pod has no traffic to hide from: it is kept unready and the real names are used, so BLS calls reach
the candidate's own callees, and a model without a warm-up need not be loaded twice.
"""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.checks import Check
from triton_operator.api.resource import Spec
from triton_operator.modelconfig import ModelConfig
from triton_operator.revisions import layouts
from triton_operator.revisions.calls import with_callees
from triton_operator.revisions.layouts import RenderedFolder, RenderedLayout, folder_of, render, render_folder
from triton_operator.revisions.revision import ResolvedModel, Revision


@dataclass(frozen=True)
class TrialTarget:
    """A model to send requests to."""

    name: str
    loaded_as: str
    versions: list[int]
    config: ModelConfig  # with its warm-up
    checks: list[Check]


@dataclass(frozen=True)
class Trial:
    """The layout to load for a trial, and the models to send requests to."""

    rendered: RenderedLayout
    targets: list[TrialTarget]
    unload: list[str]  # afterwards, so that the real load finds the memory free


def target_of(spec: Spec, model: ResolvedModel, loaded_as: str = "") -> TrialTarget:
    checks = spec.models[model.name].checks if model.name in spec.models else []
    return TrialTarget(model.name, loaded_as or model.name, model.versions, model.parsed, checks)


def _has_requests(spec: Spec, model: ResolvedModel) -> bool:
    return bool(model.parsed.model_warmup or target_of(spec, model).checks)


def on_new_pod(spec: Spec, candidate: Revision, *, always: bool = False) -> Trial | None:
    """With `always`, a pod loads the candidate before it takes traffic even if there is no request to send."""
    targets = [target_of(spec, model) for model in candidate.models if _has_requests(spec, model)]
    if not (targets or always):
        return None
    warmed = [model.name for model in candidate.models if model.parsed.model_warmup]
    folders = [
        _on_trial(model, model.name, _without_warmup(model)) if model.name in warmed else folder_of(model)
        for model in candidate.models
    ]
    return Trial(render(folders, unready=True), targets, warmed[::-1])


def hidden_name(revision: str, model: str) -> str:
    return f"trial-{revision}-{model}"


def on_serving_pod(
    spec: Spec, candidate: Revision, last_good: Revision, serving: RenderedLayout, shadowed: Collection[str] = ()
) -> Trial | None:
    """Ensembles are always tried: loading a wrongly mapped one unloads the one that serves.

    The `shadowed` models are loaded too, and then all stay loaded for the shadow trial.
    """
    affected: dict[str, ResolvedModel] = {}
    for model in candidate.models:
        if not model.loads_like(last_good.model(model.name)) or affected.keys() & set(model.members):
            affected[model.name] = model
    tried = [model for model in affected.values() if model.members or _has_requests(spec, model)]
    if not (tried or shadowed):
        return None

    needed = {name for model in tried for name in (model.name, *model.members)}
    loaded = [each for each in candidate.models if each.name in {*shadowed, *(needed & affected.keys())}]
    hidden = {model.name: hidden_name(candidate.id, model.name) for model in loaded}
    folders = [*layouts.folders_of(serving), *(_hidden(model, hidden, candidate, shadowed) for model in loaded)]
    targets = [target_of(spec, model, hidden[model.name]) for model in tried]
    return Trial(render(folders), targets, [] if shadowed else list(hidden.values())[::-1])


def _without_warmup(model: ResolvedModel) -> ModelConfig:
    config = deepcopy(model.parsed)
    config.ClearField("model_warmup")
    config.ClearField("response_cache")  # a retry must not be answered from the last try
    config.parameters[names.MARKER].string_value = model.marker + names.ON_TRIAL
    return config


def _hidden(
    model: ResolvedModel, hidden: Mapping[str, str], candidate: Revision, shadowed: Collection[str]
) -> RenderedFolder:
    config = _without_warmup(model)
    config.ClearField("name")
    is_redirected = model.can_call and model.name in shadowed
    calls_itself = is_redirected and model.name in with_callees(model.calls, candidate.models)
    for group in config.instance_group:
        group.count = group.count if calls_itself else 1
        group.ClearField("rate_limiter")  # it must not hold a resource that the serving instances wait for
    for output in config.output:
        output.ClearField("label_filename")  # a hidden model's files are links, and labels may not be
    for step in config.ensemble_scheduling.step:
        step.model_name = hidden.get(step.model_name, step.model_name)
    own_script = None
    if is_redirected:
        own_script = config.default_model_filename or "model.py"
        config.backend, config.default_model_filename = "python", names.REDIRECT_SCRIPT
    folder, text = _on_trial(model, hidden[model.name], config)
    return folder.replace(own_script=own_script), text


def _warmup_files(config: ModelConfig) -> list[str]:
    return sorted({each.input_data_file for sample in config.model_warmup for each in sample.inputs.values()} - {""})


def _on_trial(model: ResolvedModel, name: str, config: ModelConfig) -> RenderedFolder:
    folder, text = render_folder(name, config, model.artifacts)
    trial_of = "" if name == model.name else model.name
    return folder.replace(trial_of=trial_of, warmup_files=_warmup_files(model.parsed) or None), text
