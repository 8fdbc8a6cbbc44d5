"""The InferenceModels in a YAML file, judged as the API server and then the controller would judge them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.cli import repository, validation
from triton_operator.documents import yaml_reader
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.documents.yaml_reader import YamlDocument
from triton_operator.modelconfig import ConfigError, Context, Document, FieldPath, Finding, Severity
from triton_operator.revisions.review import Review, context_of, describe, review

_MODELS = ("spec", "models")
_REFUSED_ON_APPLY = ("schema", "warmup-batch-size")
_TEXT_CONFIGS = (("configPbtxt",), ("files", repository.CONFIG, "inline"))


@dataclass
class Manifests:
    resources: list[InferenceModel] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)


def read(label: str, data: bytes) -> Manifests:
    found, empty = Manifests(), True
    try:
        for document in yaml_reader.documents(label, modelconfig.decode(data).removesuffix("\x1a")):
            empty = empty and document.data is None
            for at, manifest in ours(document.data, ()):
                if (manifest.get("apiVersion"), manifest.get("kind")) == (names.API_VERSION, names.PROFILE_KIND):
                    from triton_operator.cli.profiling.linting import notes_on  # few files need the profiler

                    found.notes += [*document.notes, *notes_on(label, document, at, manifest)]
                    continue
                judged = _Manifest(label, document, at, manifest)
                found.notes += [*document.notes, *judged.notes()]
                found.resources += [judged.resource] if judged.resource else []
    except DocumentError as error:
        found.notes.append(error.diagnostic)
    if empty and not found.notes:
        message = "there is nothing in it. Check the path, or the command that wrote it."
        found.notes.append(Diagnostic.warning(label, None, "empty", message))
    return found


def ours(data: Any, at: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    """Look inside Lists, and pass over other kinds; another project has an InferenceModel too."""
    if not isinstance(data, dict):
        return
    kind, version = str(data.get("kind")), str(data.get("apiVersion"))
    if kind.endswith("List") and isinstance(data.get("items"), list):
        for index, item in enumerate(data["items"]):
            yield from ours(item, (*at, "items", index))
    elif version.startswith(f"{names.GROUP}/") or (kind == names.KIND and "k8s.io/" not in version):
        yield at, data


class _Manifest:
    def __init__(self, label: str, document: YamlDocument, at: FieldPath, manifest: Json) -> None:
        self._label, self._document, self._at = label, document, at
        self._data: Json = validation.without_nulls(manifest)
        self.resource, self._faults = validation.validate(self._data)

    def notes(self) -> Iterator[Diagnostic]:
        for key, wanted in (("apiVersion", names.API_VERSION), ("kind", names.KIND)):
            if self._data.get(key) != wanted:
                message = f'{key} is "{self._data.get(key, "")}", which this release does not know. Write {wanted}.'
                yield self._note((key,), Severity.ERROR, "schema", message)
                return
        for path, message in self._faults:
            yield self._note(path, Severity.ERROR, "schema", message)
        yield from self._dropped_values()
        yield from self._text_notes()
        for finding in self._findings():
            if finding.model:
                yield self._model_note(finding)
            else:
                yield self._note(("spec", *finding.field), finding.severity, finding.rule, finding.message)

    def _findings(self) -> list[Finding]:
        """The controller's review, and for what that cannot see, each typed config by itself."""
        context = context_of(self.resource.spec) if self.resource else Context(managed=True)
        reviewed = review(self.resource.spec, {}) if self.resource else Review({}, [])
        findings = [finding for finding in reviewed.findings if not _is_unreadable(finding)]
        for name, model in self._models.items():
            seen_whole = name in reviewed.drafts and reviewed.drafts[name].whole
            if isinstance(patch := model.get("config"), dict):
                own = modelconfig.check_overlay(name, patch, context)
                own = [finding for finding in own if not seen_whole or finding.rule in _REFUSED_ON_APPLY]
                repeated = {(name, finding.rule, finding.field) for finding in own}
                findings = [f for f in findings if (f.model, f.rule, f.field) not in repeated] + own
        return findings

    @cached_property
    def _models(self) -> dict[str, Json]:
        models = _dig(self._data, _MODELS)
        return {k: v for k, v in models.items() if isinstance(v, dict)} if isinstance(models, dict) else {}

    @cached_property
    def _texts(self) -> dict[str, tuple[FieldPath, Document | ConfigError]]:
        """Each model's base config, where the manifest holds it as text."""
        texts: dict[str, tuple[FieldPath, Document | ConfigError]] = {}
        for name, model in self._models.items():
            for place in _TEXT_CONFIGS:
                if name not in texts and isinstance(text := _dig(model, place), str):
                    try:
                        texts[name] = (*_MODELS, name, *place), modelconfig.read(text)
                    except ConfigError as error:
                        texts[name] = (*_MODELS, name, *place), error
        return texts

    def _text_notes(self) -> Iterator[Diagnostic]:
        for name, (path, text) in self._texts.items():
            if isinstance(text, ConfigError):
                message = f"{name}: {path[3] if len(path) == 4 else repository.CONFIG}: {text}"
                yield Diagnostic.error(self._label, self._text_line(path, text.line), text.rule, message)
                continue
            for key in text.repeated_keys:
                line, message = self._text_line(path, text.line(key)), repository.repeated_key(key)
                yield Diagnostic.warning(self._label, line, "key-repeated", f"{name}: {message}")

    def _dropped_values(self) -> Iterator[Diagnostic]:
        top = (*self._at, *_MODELS)
        for whole, spelling in self._document.unquoted.items():
            path = whole[len(self._at) :]
            inside = whole[: len(top)] == top and (len(path) == 3 or (len(path) > 4 and path[3] == "config"))
            if inside and spelling in ("", "~", "null") and isinstance(path[-1], str):
                message = f"{path[-1]} has no value, so Kubernetes drops it. Give it one; {{}} will do for a block."
                yield Diagnostic.warning(self._label, self._document.line(whole), "no-value", message)

    def _model_note(self, finding: Finding) -> Diagnostic:
        """Point into the typed config or into the text, whichever spells out more of the field."""
        model = (*_MODELS, finding.model)
        typed = self._document.nearest((*self._at, *model, "config", *finding.field))[len(self._at) :]
        depth = len(typed) - len(model) - 1
        path, text = self._texts.get(finding.model, ((), None))
        if finding.field[:1] == ("version_policy",) and "version" in self._models[finding.model]:
            typed = (*model, "version")
        elif (
            isinstance(text, Document)
            and depth < len(finding.field)
            and finding.field[: max(depth, 0) + 1] in text.lines
        ):
            line = self._text_line(path, text.line(finding.field))
            return Diagnostic(self._label, line, finding.severity, finding.rule, describe(finding))
        elif depth < 1:
            typed = model
        return self._note(typed, finding.severity, finding.rule, describe(finding))

    def _text_line(self, path: FieldPath, line: int | None) -> int:
        block = self._document.blocks.get((*self._at, *path))
        return block + line if block and line else self._document.line((*self._at, *path))

    def _note(self, path: FieldPath, severity: Severity, rule: str, message: str) -> Diagnostic:
        whole = (*self._at, *path)
        spelling = self._document.unquoted.get(whole, "")
        if rule == "schema" and spelling.lower() in ("y", "n", "yes", "no", "on", "off"):
            message += f' kubectl reads an unquoted {spelling} as a boolean: write "{spelling}".'
        return Diagnostic(self._label, self._document.line(whole), severity, rule, message)


def _is_unreadable(finding: Finding) -> bool:
    """The review's note on a config that it could not read. Lint has its own, with the exact line."""
    return not finding.model and finding.rule in ("syntax", "template", "too-large", "schema")


def _dig(data: Any, path: FieldPath) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data
