"""Checks the resources in a YAML file as the API server and then the controller would, and finds each error's line."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import RESOURCE_NAME, RESOURCE_NAME_RULE, InferenceModel
from triton_operator.cli.lint import repository, schema
from triton_operator.documents import yaml_reader
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.documents.yaml_reader import YamlDocument
from triton_operator.modelconfig import ConfigError, Context, Document, FieldPath, Finding, Severity
from triton_operator.protocol.contents import CONFIG
from triton_operator.revisions.review import Review, context_of, describe, review

_MODELS = ("spec", "models")
_TEXT_CONFIG_FIELDS = (("configPbtxt",), ("files", CONFIG, "inline"))
_RULES_OF_API_SERVER = ("schema", "warmup-batch-size")
_RULES_OF_PARSER = ("syntax", "template", "too-large", "schema")


def lint_manifests(label: str, data: bytes) -> tuple[list[InferenceModel], list[Diagnostic]]:
    """Returns the InferenceModels that could be read, and the file's diagnostics."""
    resources: list[InferenceModel] = []
    diagnostics: list[Diagnostic] = []
    is_empty = True
    try:
        for document in yaml_reader.documents(label, modelconfig.decode(data).removesuffix("\x1a")):
            is_empty = is_empty and document.data is None
            for root, body in find_resources(document.data):
                diagnostics += document.notes
                if (body.get("apiVersion"), body.get("kind")) == (names.API_VERSION, names.PROFILE_KIND):
                    diagnostics += _lint_profile(label, document, root, body)
                else:
                    linter = _InferenceModelLinter(label, document, root, body)
                    diagnostics += linter.diagnostics()
                    resources += [linter.resource] if linter.resource else []
    except DocumentError as error:
        diagnostics.append(error.diagnostic)
    if is_empty and not diagnostics:
        message = "the file is empty. Check the path, or the command that wrote it."
        diagnostics.append(Diagnostic.warning(label, None, "empty", message))
    return resources, diagnostics


def find_resources(data: Any, root: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    """Yields this operator's resources with their paths, also from Lists. Another project has an InferenceModel too."""
    if not isinstance(data, dict):
        return
    kind, version = str(data.get("kind")), str(data.get("apiVersion"))
    if kind.endswith("List") and isinstance(data.get("items"), list):
        for index, item in enumerate(data["items"]):
            yield from find_resources(item, (*root, "items", index))
    elif version.startswith(f"{names.GROUP}/") or (kind == names.KIND and "k8s.io/" not in version):
        yield root, data


def _lint_profile(label: str, document: YamlDocument, root: FieldPath, body: Json) -> Iterator[Diagnostic]:
    # Few files have an InferenceProfile, so the profiler is imported only here.
    from triton_operator.api.profile import PROFILE_NAME, PROFILE_NAME_RULE, InferenceProfile
    from triton_operator.profiler.config import plan

    profile, errors = schema.validate(InferenceProfile, schema.without_nulls(body), PROFILE_NAME, PROFILE_NAME_RULE)
    for path, message in errors:
        yield Diagnostic.error(label, document.line((*root, *path)), "schema", message)
    try:
        plan.read(label, profile.spec.analyzer_config if profile else "", in_pod=True)
    except plan.InvalidPlanError as error:
        for each in error.notes:
            line = document.line_in_text((*root, "spec", "analyzerConfig"), each.line)
            yield Diagnostic.error(label, line, each.rule, f"analyzerConfig: {each.message}")


class _InferenceModelLinter:
    """Lints the InferenceModel at `root` in a YAML document. All other paths are relative to `root`."""

    def __init__(self, label: str, document: YamlDocument, root: FieldPath, body: Json) -> None:
        self._label, self._document, self._root = label, document, root
        self._body: Json = schema.without_nulls(body)
        self.resource, self._errors = schema.validate(InferenceModel, self._body, RESOURCE_NAME, RESOURCE_NAME_RULE)

    def diagnostics(self) -> Iterator[Diagnostic]:
        for key, wanted in (("apiVersion", names.API_VERSION), ("kind", names.KIND)):
            if self._body.get(key) != wanted:
                message = f'{key} is "{self._body.get(key, "")}", which this tritonctl does not know. Write {wanted}.'
                yield self._at_field((key,), Severity.ERROR, "schema", message)
                return
        for path, message in self._errors:
            yield self._at_field(path, Severity.ERROR, "schema", message)
        yield from self._check_null_values()
        yield from self._check_text_configs()
        for finding in self._findings():
            if finding.model:
                yield self._in_model(finding)
            else:
                yield self._at_field(("spec", *finding.field), finding.severity, finding.rule, finding.message)

    def _findings(self) -> list[Finding]:
        """Runs the controller's review. That needs a model's whole config, so each `config` is also checked alone."""
        context = context_of(self.resource.spec) if self.resource else Context(managed=True)
        reviewed = review(self.resource.spec, {}) if self.resource else Review({}, [])
        # _check_text_configs reports a config that cannot be parsed, with the exact line.
        findings = [finding for finding in reviewed.findings if finding.model or finding.rule not in _RULES_OF_PARSER]
        for name, model in self._models.items():
            was_reviewed = name in reviewed.drafts and reviewed.drafts[name].complete
            if isinstance(overlay := model.get("config"), dict):
                own = modelconfig.check_overlay(name, overlay, context)
                own = [finding for finding in own if not was_reviewed or finding.rule in _RULES_OF_API_SERVER]
                repeated = {(name, finding.rule, finding.field) for finding in own}
                findings = [f for f in findings if (f.model, f.rule, f.field) not in repeated] + own
        return findings

    @cached_property
    def _models(self) -> dict[str, Json]:
        models = _get_nested(self._body, _MODELS)
        return {k: v for k, v in models.items() if isinstance(v, dict)} if isinstance(models, dict) else {}

    @cached_property
    def _text_configs(self) -> dict[str, tuple[FieldPath, Document | ConfigError]]:
        """The path and the parsed form of each model's base config, where the manifest has it as text."""
        configs: dict[str, tuple[FieldPath, Document | ConfigError]] = {}
        for name, model in self._models.items():
            for path in _TEXT_CONFIG_FIELDS:
                if name not in configs and isinstance(text := _get_nested(model, path), str):
                    try:
                        configs[name] = (*_MODELS, name, *path), modelconfig.read(text)
                    except ConfigError as error:
                        configs[name] = (*_MODELS, name, *path), error
        return configs

    def _check_text_configs(self) -> Iterator[Diagnostic]:
        for name, (path, parsed) in self._text_configs.items():
            if isinstance(parsed, ConfigError):
                message = f"{name}: {path[3] if len(path) == 4 else CONFIG}: {parsed}"
                yield Diagnostic.error(self._label, self._line_in_text(path, parsed.line), parsed.rule, message)
                continue
            for line, message in repository.repeated_keys(name, parsed):
                yield Diagnostic.warning(self._label, self._line_in_text(path, line), "key-repeated", message)

    def _check_null_values(self) -> Iterator[Diagnostic]:
        models = (*self._root, *_MODELS)
        for absolute, spelling in self._document.unquoted.items():
            path = absolute[len(self._root) :]
            matters = absolute[: len(models)] == models and (len(path) == 3 or (len(path) > 4 and path[3] == "config"))
            if matters and spelling in ("", "~", "null") and isinstance(path[-1], str):
                message = f"{path[-1]} has no value, so Kubernetes drops it. Give it one, or {{}} for an empty block."
                yield self._at_field(path, Severity.WARNING, "no-value", message)

    def _in_model(self, finding: Finding) -> Diagnostic:
        """Points into `config` or into the text config, whichever has more of the finding's field path."""
        model = (*_MODELS, finding.model)
        path = self._document.nearest((*self._root, *model, "config", *finding.field))[len(self._root) :]
        depth = len(path) - len(model) - 1
        text_path, text = self._text_configs.get(finding.model, ((), None))
        if finding.field[:1] == ("version_policy",) and "version" in self._models[finding.model]:
            path = (*model, "version")
        elif (
            isinstance(text, Document)
            and depth < len(finding.field)
            and finding.field[: max(depth, 0) + 1] in text.lines
        ):
            line = self._line_in_text(text_path, text.line(finding.field))
            return Diagnostic(self._label, line, finding.severity, finding.rule, describe(finding))
        elif depth < 1:
            path = model
        return self._at_field(path, finding.severity, finding.rule, describe(finding))

    def _line_in_text(self, path: FieldPath, line: int | None) -> int:
        return self._document.line_in_text((*self._root, *path), line)

    def _at_field(self, path: FieldPath, severity: Severity, rule: str, message: str) -> Diagnostic:
        absolute = (*self._root, *path)
        spelling = self._document.unquoted.get(absolute, "")
        if rule == "schema" and spelling.lower() in ("y", "n", "yes", "no", "on", "off"):
            message += f' kubectl reads an unquoted {spelling} as a boolean: write "{spelling}".'
        return Diagnostic(self._label, self._document.line(absolute), severity, rule, message)


def _get_nested(data: Any, path: FieldPath) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data
