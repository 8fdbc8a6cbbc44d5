"""Turns the text of a config into a plan, or into diagnostics that point at the wrong lines."""

import re
from collections.abc import Mapping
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
from triton_operator.profiler.config.tasks import ProfileTask, task_for
from triton_operator.profiler.metrics import unknown_columns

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
