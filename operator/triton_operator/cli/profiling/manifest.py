"""`--write`: the winners' overlays, put into the user's own file."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from triton_operator.api import names
from triton_operator.cli import files
from triton_operator.cli.resources import ours
from triton_operator.documents import yaml_editor, yaml_reader
from triton_operator.modelconfig import FieldPath
from triton_operator.profiler import ProfileError
from triton_operator.profiler.results import Outcome

# Each keeps the mark as a character, so that it is written back.
_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_MARK = "\ufeff"


class Manifest:
    """It is read anew for each use, since a run is long enough for somebody to edit it meanwhile."""

    def __init__(self, path: Path, resource: str | None) -> None:
        self._path, self._resource = path, resource

    def check(self, models: Sequence[str]) -> None:
        text = self._read()[0].removeprefix(_MARK)
        if not any(self._resources(text)):
            raise ProfileError(f"{self._path} has no {names.KIND} with models. Give --write the manifest to change.")
        for model in models:
            self._place(text, model)

    def write(self, outcomes: Sequence[Outcome]) -> str:
        """Returns what was done, in words."""
        whole, encoding = self._read()
        text = old = whole.removeprefix(_MARK)
        changes = (each.overlays.items() for each in outcomes if each.winner and not each.is_unchanged)
        for model, overlay in (change for each in changes for change in each if change[1]):
            try:
                text = yaml_editor.edited(text, *self._place(text, model), {"config": overlay})
            except yaml_editor.EditError as error:
                mend = "Copy the change from the report by hand"
                raise ProfileError(f"{self._path} is left as it was, because of {model}: {error}. {mend}.") from None
        if text == old:
            return f"{self._path} is left as it was"
        target = self._path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tritonctl-") as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes((whole.removesuffix(old) + text).encode(encoding))
            shutil.copymode(target, draft)
            draft.replace(target)
        return f"Changed {self._path}"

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

    def _place(self, text: str, model: str) -> tuple[int, FieldPath]:
        """A name that kustomize or Helm changes on its way to the cluster does no harm, unless there is a choice."""
        found = [each for each in self._resources(text) if model in each[2]["spec"]["models"]]
        found = [each for each in found if each[2]["metadata"].get("name") == self._resource] or found
        if len(found) != 1:
            count, mend = ("no", "Give the manifest that has it") if not found else ("more than one", "Split the file")
            raise ProfileError(f"{self._path} has {count} {names.KIND} with the model {model}. {mend}.")
        return found[0][0], (*found[0][1], "spec", "models", model)
