"""A user's manifest that a command edits in place, keeping its encoding, its mode and any link to it."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli import files
from triton_operator.cli.lint.manifests import find_resources
from triton_operator.cli.output import CommandError
from triton_operator.documents import yaml_reader
from triton_operator.modelconfig import FieldPath

# These codecs keep the byte order mark as a character, so that it is written back.
_ENCODING_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_BOM = "\ufeff"


class ResourceInFile(NamedTuple):
    """An InferenceModel, and where it is: in which document, and at which path of a List."""

    document: int
    path: FieldPath
    body: Json


class ManifestFile:
    """The file as it was read. Change `text`, and then `save` it."""

    def __init__(self, path: Path, resource_name: str | None) -> None:
        self.path, self._resource_name = path, resource_name
        data = files.read(path)
        self._encoding = _ENCODING_BY_BOM.get(data[:2], "utf-8")
        try:
            text = data.decode(self._encoding)
        except UnicodeDecodeError:
            raise CommandError(f"{path} is not UTF-8, so kubectl cannot read it either. Convert it.") from None
        self._bom = _BOM * text.startswith(_BOM)
        self.text = self._original = text.removeprefix(_BOM)

    def resources(self) -> Iterator[ResourceInFile]:
        for number, document in enumerate(yaml_reader.documents(str(self.path), self.text)):
            for path, body in find_resources(document.data):
                match body:
                    case {"kind": names.KIND, "metadata": dict(), "spec": {"models": dict()}}:
                        yield ResourceInFile(number, path, body)

    def find(self, model: str) -> ResourceInFile:
        """kustomize or Helm may rename a resource, so its name only decides between several that have the model."""
        found = [each for each in self.resources() if model in each.body["spec"]["models"]]
        found = [each for each in found if each.body["metadata"].get("name") == self._resource_name] or found
        if len(found) != 1:
            count, fix = ("more than one", "Split the file") if found else ("no", "Give --write the file that has it")
            raise CommandError(f"{self.path} has {count} {names.KIND} with the model {model}. {fix}.")
        return found[0]

    def save(self) -> bool:
        """Returns whether the file changed."""
        if self.text == self._original:
            return False
        target = self.path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tritonctl-") as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes((self._bom + self.text).encode(self._encoding))
            shutil.copymode(target, draft)
            draft.replace(target)
        return True
