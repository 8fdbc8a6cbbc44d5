"""Turns the text of a config into a plan, or into diagnostics that point at the wrong lines."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from triton_operator.documents import yaml_reader, yaml_writer
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.documents.yaml_reader import YamlDocument
from triton_operator.modelconfig import ConfigError, FieldPath
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.base import comma_list
from triton_operator.profiler.config.schema import AnalyzerConfig, by_name
from triton_operator.profiler.config.tasks import ProfileTask, SearchMode, task_for
from triton_operator.profiler.metrics import unknown_columns
from triton_operator.profiler.variants import describe, patches_on_cpu, variant_name

_ONLY_REMOTE = ("triton_grpc_endpoint", "triton_metrics_url")
_ONLY_OWN = ("triton_server_flags", "triton_server_environment")
_ONLY_LOCAL = ("triton_server_path", "triton_output_path", "gpus")
_NOT_IN_A_POD = ("model_repository", "triton_launch_mode", "checkpoint_directory", *_ONLY_REMOTE, *_ONLY_LOCAL)


class InvalidPlanError(ProfileError):
    """The config has mistakes, each of which is described by a diagnostic."""

    def __init__(self, notes: list[Diagnostic]) -> None:
        super().__init__(" ".join(f"{each.position}: {each.message}" for each in notes))
        self.notes = notes


@dataclass(frozen=True)
class ProfilePlan:
    """A validated config, from which the task for each model is made."""

    config: AnalyzerConfig
    cpu: bool
    ignored: dict[str, str]  # key -> why

    def task(self, model: str) -> ProfileTask:
        return task_for(model, self.config, {}, cpu=self.cpu)


def read(
    label: str, text: str, overrides: Mapping[str, object] | None = None, *, cpu: bool = False, in_pod: bool = False
) -> ProfilePlan:
    """`overrides` come from the command line."""
    document = _document(label, text)
    ignored: dict[str, str] = {}
    try:
        config = AnalyzerConfig.model_validate({**(document.data or {}), **(overrides or {})}, context=ignored)
        for model in config.profile_models or ["each model"]:
            task_for(model, config, ignored, cpu=cpu)
    except ValidationError as error:
        errors = dict(map(_explain, error.errors()))
        raise InvalidPlanError([_diagnostic(label, document, *each) for each in errors.items()][:10]) from None
    except ConfigError as error:
        raise InvalidPlanError([_diagnostic(label, document, error.field, error.message)]) from None
    ignored |= _unused_keys(config, in_pod=in_pod)
    ignored |= unknown_columns([*config.inference_output_fields, *config.gpu_output_fields])
    return ProfilePlan(config, cpu, ignored)


def narrowed(label: str, text: str, models: str) -> str:
    """Returns the config for only these models. That loses its line numbers, so it is validated first."""
    read(label, text)
    data = _document(label, text).data or {}
    known = by_name(data.get("profile_models") or [])
    return yaml_writer.dump([data | {"profile_models": {name: known.get(name) or {} for name in comma_list(models)}}])


def _document(label: str, text: str) -> YamlDocument:
    try:
        documents = [each for each in yaml_reader.documents(label, text) if each.data is not None]
    except DocumentError as error:
        raise InvalidPlanError([error.diagnostic]) from None
    if not documents:
        return YamlDocument()
    if len(documents) > 1 or not isinstance(documents[0].data, dict):
        message = "this is not a Model Analyzer config, which is one mapping with keys such as profile_models."
        raise InvalidPlanError([Diagnostic.error(label, documents[-1].line(()), "schema", message)])
    if repeated := [each for each in documents[0].notes if each.rule == "key-repeated"]:
        message = "this key is given twice, so one of its values would be lost. Remove one."
        raise InvalidPlanError([Diagnostic.error(label, each.line, each.rule, message) for each in repeated])
    return documents[0]


def _unused_keys(config: AnalyzerConfig, *, in_pod: bool) -> dict[str, str]:
    keys: tuple[str, ...]
    if in_pod:
        keys, why = _NOT_IN_A_POD, "the InferenceModel decides the pod and its models"
    elif config.triton_launch_mode == "remote":
        keys, why = (*_ONLY_OWN, *_ONLY_LOCAL), "a remote server is already running with its own settings"
    else:
        keys, why = _ONLY_REMOTE, "a local server listens on free ports of the loopback address"
    given = config.model_fields_set.union(*(block.model_fields_set for block in config.profile_models.values()))
    return {key: why for key in keys if key in given}


def _explain(detail: ErrorDetails) -> tuple[FieldPath, str]:
    """pydantic appends the names of a union's members to the location."""
    path = tuple(part for part in detail["loc"] if not re.fullmatch(r"bool|int|str|list\[str\]|\[key\]", str(part)))
    where = ".".join(part for part in path if isinstance(part, str))
    if detail["type"] == "unknown":
        return (*path, detail["ctx"]["key"]), f"{where}: {detail['msg']}" if where else detail["msg"]
    if detail["type"] == "value_error":
        return path, f"{where}: {detail['ctx']['error']}."
    advice = re.sub(r"^\w+ should", "It should", re.sub(r"dictionary( or instance of \w+)?", "mapping", detail["msg"]))
    return path, f"{where} cannot be {str(detail['input'])[:60]}. {advice}."


def _diagnostic(label: str, document: YamlDocument, path: FieldPath, message: str) -> Diagnostic:
    """Models may be written as a list or a map, so paths are compared by their keys and not their indexes."""
    wanted = [part for part in path if isinstance(part, str)]
    found: dict[int, int] = {}
    for key_path, line in document.lines.items():
        keys = [part for part in key_path if isinstance(part, str)]
        if keys and keys == wanted[: len(keys)]:
            found.setdefault(len(keys), line)
    return Diagnostic.error(label, found[max(found)] if found else None, "schema", message)


def remarks(plan: ProfilePlan) -> Iterator[str]:
    """One line for each part of the config that will not be used as it is written."""
    mode = plan.config.triton_launch_mode
    if mode in ("docker", "c_api") and "triton_launch_mode" not in plan.ignored:
        yield f"triton_launch_mode {mode} runs as local, with {plan.config.triton_server_path}"
    by_reason: dict[str, list[str]] = {}
    for key, reason in plan.ignored.items():
        by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        yield f"ignored {', '.join(keys)}: {reason}"


def outline(plan: ProfilePlan) -> Iterator[str]:
    for model in plan.config.profile_models or ["MODEL"]:
        yield f"{model}:" if plan.config.profile_models else "Each MODEL that no other model calls:"
        yield from (f"  {line}" for line in _outline(plan.task(model)))


def _outline(task: ProfileTask) -> Iterator[str]:
    yield f"goal: {task.goal}"
    loads = ", ".join(f"{load:g}" for load in task.loads) or f"searched from {task.load_range}"
    yield f"{'request rate' if task.by_rate else 'concurrency'}: {loads}"
    yield f"items in a request: {', '.join(map(str, task.batch_sizes))}"
    if task.search is not SearchMode.LISTED and not task.swept:
        yield f"{task.search} search: {task.instance_range} instances, batches of {task.batch_range}"
        return
    yield f"{variant_name(task.model, None)}: the current config"
    for number, patches in enumerate(task.variants(list(task.swept))):
        yield f"{variant_name(task.model, number)}: {describe(task.model, patches_on_cpu(patches, task.on_cpu))}"
