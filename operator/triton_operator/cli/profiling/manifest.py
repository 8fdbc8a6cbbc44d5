"""`--write`: the winners' overlays, put into the user's own file."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli import files
from triton_operator.cli.cluster import terminal
from triton_operator.cli.profiling.amendment import amendment
from triton_operator.cli.resources import ours
from triton_operator.documents import yaml_editor, yaml_reader
from triton_operator.modelconfig import ConfigError, FieldPath, ModelConfig
from triton_operator.profiler import ProfileError
from triton_operator.profiler.results import ModelResult

# Each keeps the mark as a character, so that it is written back.
_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_MARK = "\ufeff"


class Manifest:
    """It is read anew for each use, since a run is long enough for somebody to edit it meanwhile."""

    def __init__(self, path: Path, resource: str | None) -> None:
        self._path, self._resource = path, resource

    def check(self, models: Sequence[str], *, cpu: bool) -> None:
        """Refuse now what would otherwise be refused after the run."""
        text = self._read()[0].removeprefix(_MARK)
        if not (resources := list(self._resources(text))):
            raise ProfileError(f"{self._path} has no {names.KIND} with models. Give --write the manifest to change.")
        for model in models:
            self._edited(text, model, {"instance_group": [{"count": 0}]})
        if cpu and any(_has_gpus(body) for _, _, body in [self._place(text, model) for model in models] or resources):
            raise ProfileError(f"{self._path} asks for GPUs, and --cpu would move its models off them. Leave one out.")

    def write(self, outcomes: Sequence[ModelResult]) -> str:
        """Returns what was done, in words."""
        whole, encoding = self._read()
        text = old = whole.removeprefix(_MARK)
        for outcome in outcomes:
            for model, winner in outcome.configs(outcome.winner.variant).items() if outcome.winner else ():
                if overlay := self._overlay(text, model, outcome, winner):
                    text = self._edited(text, model, overlay)
        if text == old:
            return f"{self._path} is left as it was"
        target = self._path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tritonctl-") as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes((whole.removesuffix(old) + text).encode(encoding))
            shutil.copymode(target, draft)
            draft.replace(target)
        return f"Changed {self._path}"

    def _overlay(self, text: str, model: str, outcome: ModelResult, winner: ModelConfig) -> Json:
        overlay = {} if outcome.is_unchanged else outcome.overlays.get(model, {})
        if not overlay and not any(model in body["spec"]["models"] for _, _, body in self._resources(text)):
            return {}
        entry = self._place(text, model)[2]["spec"]["models"][model]
        try:
            base = modelconfig.parse(outcome.bases[model])
            overlay, unmeasured = amendment(entry if isinstance(entry, dict) else {}, base, winner, overlay)
        except ConfigError as error:
            raise ProfileError(f"{self._path} is left as it was, because of {model}: {error.message}") from None
        if unmeasured:
            terminal.warn(f"{self._path} gives {model} another {', '.join(unmeasured)} than was measured.")
        return overlay

    def _edited(self, text: str, model: str, overlay: Json) -> str:
        number, at, _ = self._place(text, model)
        try:
            return yaml_editor.edited(text, number, (*at, "spec", "models", model), {"config": overlay})
        except yaml_editor.EditError as error:
            mend = "Leave out --write, and copy the change from the report"
            raise ProfileError(f"{self._path} cannot be changed for {model}: {error}. {mend}.") from None

    def _read(self) -> tuple[str, str]:
        data = files.read(self._path)
        encoding = _MARKED.get(data[:2], "utf-8")
        try:
            return data.decode(encoding), encoding
        except UnicodeDecodeError:
            raise ProfileError(f"{self._path} is not UTF-8, so kubectl cannot read it either. Save it so.") from None

    def _resources(self, text: str) -> Iterator[tuple[int, FieldPath, Any]]:
        for number, document in enumerate(yaml_reader.documents(str(self._path), text)):
            for at, body in ours(document.data, ()):
                match body:
                    case {"kind": names.KIND, "metadata": dict(), "spec": {"models": dict()}}:
                        yield number, at, body

    def _place(self, text: str, model: str) -> tuple[int, FieldPath, Any]:
        """A name that kustomize or Helm changes on its way to the cluster does no harm, unless there is a choice."""
        found = [each for each in self._resources(text) if model in each[2]["spec"]["models"]]
        found = [each for each in found if each[2]["metadata"].get("name") == self._resource] or found
        if len(found) != 1:
            count, mend = ("no", "Give the manifest that has it") if not found else ("more than one", "Split the file")
            raise ProfileError(f"{self._path} has {count} {names.KIND} with the model {model}. {mend}.")
        return found[0]


def _has_gpus(resource: Json) -> bool:
    match resource["spec"]:
        case {"server": {"resources": {"limits": dict() as limits}}}:
            return any(count and ("gpu" in key or "/mig-" in key) for key, count in limits.items())
    return False
