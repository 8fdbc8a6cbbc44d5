"""Work out what a path is, and lint it as that."""

import re
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files, repository
from triton_operator.documents.diagnostics import Diagnostic, DocumentError

_YAML = (".yaml", ".yml")
# A model config has `kind:` too, but only in capitals.
_LOOKS_LIKE_MANIFEST = re.compile(r"""^---|^[-{ \t]*["']?apiVersion["']? *:|^kind: *[A-Z][a-z]""", re.MULTILINE)


class NothingToLintError(Exception):
    pass


def lint(path: Path) -> list[Diagnostic]:
    try:
        return _folder(path) if path != files.STDIN and path.is_dir() else _file(path)
    except DocumentError as error:
        return [error.diagnostic]


def _file(path: Path) -> list[Diagnostic]:
    if path.name == repository.CONFIG and repository.has_versions(path.parent):
        return _folder(path.parent)
    data = files.read(path)
    if _is_manifest(path, data):
        # Imported here because a repository's lint needs neither YAML nor pydantic.
        from triton_operator.cli import resources

        return resources.read(files.label(path), data).notes
    found = repository.read_text(path, data)
    return found.notes + found.check()


def _is_manifest(path: Path, data: bytes) -> bool:
    if path.suffix == ".pbtxt":
        return False
    if path.suffix.lower() in (*_YAML, ".json") or not data.strip():
        return True
    return bool(_LOOKS_LIKE_MANIFEST.search(modelconfig.decode(data)))


def _folder(path: Path) -> list[Diagnostic]:
    if found := repository.read_folder(path):
        return found.notes + found.check()
    manifests = [
        path / name
        for name in files.listing(path) or ()
        if name.endswith(_YAML) and not any(part.startswith(".") for part in name.split("/"))
    ]
    if not manifests:
        raise NothingToLintError(
            f"{path} holds no model and no manifest. Name a folder with a config.pbtxt or a version folder, "
            "a folder of those, or YAML files."
        )
    return [note for manifest in manifests for note in lint(manifest)]
