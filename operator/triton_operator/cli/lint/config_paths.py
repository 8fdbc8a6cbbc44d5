"""Finds the paths in a model's config and settings files that a pod would not have, and rewrites them."""

import posixpath
import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.cli.lint.disk_model import DiskModel
from triton_operator.cli.lint.pod_files import IN_ANY_IMAGE, IN_POD, PodFiles, is_above
from triton_operator.modelconfig import FieldPath, ModelConfig, Severity
from triton_operator.modelconfig.rules.paths import VERSION, configured_paths, escapes
from triton_operator.modelconfig.rules.view import ENVIRONMENT, MODEL_DIRECTORY

_PATH_IN_TEXT = re.compile(r"(?<![\w./:$}-])[\w.-]{0,255}(?:/[\w.@+-]+)+/?")
_NAMES_A_PATH = re.compile(r"path|dir|file|folder|checkpoint|weights|tokenizer|vocab", re.IGNORECASE)

_Report = Callable[[Severity, str, str], None]  # takes the rule and the message


def relocated_config(on_disk: DiskModel, pod: PodFiles) -> ModelConfig:
    config = deepcopy(on_disk.model.config)

    def report_at(at: FieldPath) -> _Report:
        def report(severity: Severity, rule: str, message: str) -> None:
            line = on_disk.document.line(at) if on_disk.document else None
            name = next(key for key in reversed(at) if isinstance(key, str))
            pod.report(severity, on_disk.config_path, line, rule, f"{name} {message}")

        return report

    for at, folder, written in configured_paths(on_disk.model.config):
        is_module = folder == VERSION and written.endswith(".py")
        if written and not escapes(folder, written) and not is_module:  # The rules report the others.
            subfolders = on_disk.versions if folder == VERSION else [folder]
            bases = [posixpath.normpath(f"{pod.model}/{each}") for each in subfolders]
            _set(config, at, _relocated_file(pod, bases, written, report_at(at), is_model_file=folder == VERSION))
    for key in sorted(config.parameters):
        parameter, report = config.parameters[key], report_at(("parameters", key))
        written = parameter.string_value
        if key == ENVIRONMENT or written.startswith(MODEL_DIRECTORY):
            parameter.string_value = _relocated_environment(pod, written, report)
        else:
            parameter.string_value = _relocated_text(on_disk, pod, written, report)
        if parameter.string_value == written:
            line = on_disk.document.line(("parameters", key)) if on_disk.document else None
            pod.unplaced += [(on_disk.config_path, line, each) for each in _possible_paths(pod, written)]
        is_elsewhere = written.startswith("/") and not written.startswith(IN_ANY_IMAGE)
        if is_elsewhere and _NAMES_A_PATH.search(key) and pod.repository.locate(written) is None:
            fix = "Unless the image or a volume has it, add it to the model's folder, and name it there"
            report(Severity.WARNING, "absolute-path", f"names {written}, which is not in the repository. {fix}.")
    return config


def relocated_settings(on_disk: DiskModel, pod: PodFiles, path: str) -> str | None:
    """The new text of a settings file, if it must change."""

    def report(line: int, severity: Severity, rule: str, message: str) -> None:
        pod.report(severity, on_disk.folder / path, line, rule, f"{path} {message}")

    data = files.read(on_disk.folder / path)
    for number, line in enumerate(modelconfig.decode(data).splitlines(), 1):
        if not line.lstrip().startswith("#"):
            pod.unplaced += [(on_disk.folder / path, number, each) for each in _possible_paths(pod, line)]
    try:
        lines = data.decode().splitlines(keepends=True)
    except UnicodeDecodeError:
        return None
    changed = [
        line if line.lstrip().startswith("#") else _relocated_text(on_disk, pod, line, partial(report, number))
        for number, line in enumerate(lines, 1)
    ]
    return "".join(changed) if changed != lines else None


def _possible_paths(pod: PodFiles, text: str) -> list[str]:
    """For the paths that are written in a way which is not rewritten, such as a file URL or one with a space."""
    values = (each.strip() for each in re.split("""[,;="']|: |:(?!//)|^ *- """, text.replace("\\/", "/")))
    paths = (each.removeprefix("file://") for each in values)
    return [pod.repository.locate(path) or path for path in paths if "://" not in path]


def _relocated_file(pod: PodFiles, bases: list[str], written: str, report: _Report, *, is_model_file: bool) -> str:
    """Triton looks for this file in each of `bases`."""
    targets = [posixpath.normpath(f"{base}/{written}") for base in bases]
    if all(map(pod.is_own, targets)) or "." in targets:
        return written
    name = pod.add_to(bases, targets[0])
    has_companions = is_model_file and pod.repository.is_file(targets[0])
    for companion in _companions(pod.repository.root / targets[0]) if has_companions else ():
        origin = posixpath.join(posixpath.dirname(targets[0]), companion)
        for path in (f"{base}/{companion}" for base in bases):
            if pod.is_free(path, origin):
                pod.add(path, origin)
    _report_copy(pod, targets[0], name, report)
    return name


def _companions(model_file: Path) -> list[str]:
    """ONNX external data and OpenVINO's weights are usually named after their model file."""
    names = files.list_folder(model_file.parent)
    starts = (f"{model_file.name}.", f"{model_file.name}_", f"{model_file.stem}.bin", f"{model_file.stem}.data")
    return [name for name in names if name.startswith(starts) and name != model_file.name]


def _relocated_environment(pod: PodFiles, written: str, report: _Report) -> str:
    """It is copied even from another model, because that is no reason to serve the two together."""
    is_relative = written.startswith(f"{MODEL_DIRECTORY}/")
    from_model = posixpath.normpath(pod.model + written.removeprefix(MODEL_DIRECTORY))
    target = from_model if is_relative else pod.repository.locate(written)
    if target is None or target == "." or (is_relative and pod.is_own(target)):
        return written
    if is_above(target):
        _report_above(pod, target, report)
        return written
    if pod.is_own(target):
        changed = MODEL_DIRECTORY + target.removeprefix(pod.model)
        return written if written == f"{IN_POD}/{target}" else _report_move(written, changed, report)
    changed = f"{MODEL_DIRECTORY}/{pod.add_to([pod.model], target)}"
    _report_copy(pod, target, changed, report)
    return changed


def _relocated_text(on_disk: DiskModel, pod: PodFiles, text: str, report: _Report) -> str:
    def relocated(match: re.Match[str]) -> str:
        written = match[0].rstrip("/")
        return _relocated_path(on_disk, pod, written, report) + match[0][len(written) :]

    return _PATH_IN_TEXT.sub(relocated, text)


def _relocated_path(on_disk: DiskModel, pod: PodFiles, written: str, report: _Report) -> str:
    """Code joins a relative path to the model's folder or to its version's, so it stays relative to that."""
    bases = [pod.model, *(f"{pod.model}/{version}" for version in on_disk.versions)]
    joined = {base: posixpath.normpath(f"{base}/{written}") for base in bases if not written.startswith("/")}
    possible = (base for base, path in joined.items() if pod.repository.exists(path))
    base = min(possible, key=lambda base: (is_above(joined[base]), not pod.is_own(joined[base])), default=None)
    target = joined[base] if base else pod.repository.locate(written)
    if target is None:
        return written
    if is_above(target):
        _report_above(pod, target, report)
        return written

    def spelt(path: str) -> str:
        return posixpath.relpath(f"/{path}", f"/{base}") if base else posixpath.normpath(f"{IN_POD}/{path}")

    if pod.origin_of(target) is None and target != ".":
        changed = spelt(f"{pod.model}/{pod.add_to([pod.model], target)}")
        _report_copy(pod, target, changed, report)
        return changed
    if (owner := target.partition("/")[0]) not in (pod.model, "."):
        pod.neighbours.add(owner)
        fix = "`tritonctl import` puts both models into one InferenceModel"
        report(Severity.WARNING, "outside-file", f"names {target}, {pod.why_absent(target)}. {fix}.")
    return written if base or spelt(target) == written else _report_move(written, spelt(target), report)


def _report_copy(pod: PodFiles, target: str, changed: str, report: _Report) -> None:
    fix = f"`tritonctl import` adds it to the model, and changes the path to {changed}."
    absent = "" if pod.repository.exists(target) else " It does not exist here."
    report(Severity.WARNING, "outside-file", f"names {target}, {pod.why_absent(target)}. {fix}{absent}")


def _report_move(written: str, changed: str, report: _Report) -> str:
    cause = f"names {written}, which seems to be in this repository, and a pod has that at {IN_POD}"
    report(Severity.WARNING, "outside-file", f"{cause}. `tritonctl import` changes the path to {changed}.")
    return changed


def _report_above(pod: PodFiles, target: str, report: _Report) -> None:
    fix = "Move it into the model's folder, or add it there under files with a uri, and change the path"
    report(Severity.ERROR, "outside-file", f"names {target}, {pod.why_absent(target)}, so no pod has it. {fix}.")


def _set(config: ModelConfig, at: FieldPath, value: str) -> None:
    parent: Any = config
    for key in at[:-1]:
        parent = parent[key] if hasattr(parent, "__getitem__") else getattr(parent, str(key))
    if hasattr(parent, "__getitem__"):
        parent[at[-1]] = value
    else:
        setattr(parent, str(at[-1]), value)
