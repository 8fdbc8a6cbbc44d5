"""Works out whether a path is a config, a model folder, a repository or manifests, and lints it as that."""

import re
from pathlib import Path

import typer

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.cli.lint import repository
from triton_operator.documents.diagnostics import Diagnostic, DocumentError, printable
from triton_operator.modelconfig.rules.contents import CONFIG

_YAML_SUFFIXES = (".yaml", ".yml")
# A model config has `kind:` too, but its values are all capitals.
_LOOKS_LIKE_MANIFEST = re.compile(r"""^---|^[-{ \t]*["']?apiVersion["']? *:|^kind: *[A-Z][a-z]""", re.MULTILINE)


def lint_path(path: Path) -> list[Diagnostic]:
    try:
        return _lint_folder(path) if path != files.STDIN and path.is_dir() else _lint_file(path)
    except DocumentError as error:
        return [error.diagnostic]


def _lint_file(path: Path) -> list[Diagnostic]:
    if path.name == CONFIG and repository.has_versions(path.parent):
        return _lint_folder(path.parent)
    data = files.read(path)
    if not _is_manifest(path, data):
        return repository.read_lone_config(path, data).check()
    from triton_operator.cli.lint.manifests import lint_manifests  # A repository needs neither YAML nor the API types.

    _, diagnostics = lint_manifests(files.label(path), data)
    return diagnostics


def _is_manifest(path: Path, data: bytes) -> bool:
    if path.suffix == ".pbtxt":
        return False
    if path.suffix.lower() in (*_YAML_SUFFIXES, ".json") or not data.strip():
        return True
    return bool(_LOOKS_LIKE_MANIFEST.search(modelconfig.decode(data)))


def _lint_folder(path: Path) -> list[Diagnostic]:
    if found := repository.read_folder(path):
        return found.diagnostics + found.check()
    manifests = [
        path / name
        for name in files.list_tree(path) or ()
        if name.endswith(_YAML_SUFFIXES) and not any(part.startswith(".") for part in name.split("/"))
    ]
    if not manifests:
        raise typer.BadParameter(
            f"{printable(str(path))} contains no model and no manifest. Give a model folder (with a config.pbtxt "
            "or a version folder), a folder of those, or YAML files."
        )
    return [diagnostic for manifest in manifests for diagnostic in lint_path(manifest)]
