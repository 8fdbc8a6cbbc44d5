"""Finds the files that a model may reach by a path of which only the end is known.

However code puts a path together, the file's name is written somewhere. That is suspect if the repository has such a
file, and the model's pod has none.
"""

import posixpath
import re
from collections.abc import Iterable

from triton_operator.cli.lint.pod_files import IN_POD, PodFiles
from triton_operator.modelconfig import Severity

_KNOWN_END = re.compile(r"(?:.*(?:[\0\1*}:]|\.\.)[^/]*/|[./]*)([^\0\1*]*[./][^\0\1*]*)", re.DOTALL)
_BESIDE_MODELS = re.compile(rf"{IN_POD}/([\w.-]+)(?=/|$)")


def check_file_names(pod: PodFiles, paths: Iterable[str]) -> None:
    """`paths` are those in the model's folder, with the added ones and those of versions that are not served."""
    own: dict[str, list[str]] = {}
    for path in paths:
        own.setdefault(posixpath.basename(path.rstrip("/")), []).append(f"{pod.model}/{path.rstrip('/')}")
    for file, line, text in pod.unplaced:
        if not (match := _KNOWN_END.fullmatch(text.rstrip("/"))):
            continue
        end, name = match[1], posixpath.basename(match[1])
        candidates = (*own.get(name, ()), *pod.repository.shared_files.get(name, ()))
        found = [path for path in candidates if f"/{path}".endswith(f"/{end}")]
        if "/" in end and end.partition("/")[0] in pod.repository.versions and pod.repository.exists(end):
            found.append(end)
        if found and not any(_is_taken_care_of(pod, path) for path in found):
            cause = f"a path that ends in {end} may mean {found[0]}, {pod.why_absent(found[0])}"
            fix = "If so, move that beside config.pbtxt, and change the path"
            pod.report(Severity.WARNING, file, line, "outside-file", f"{cause}. {fix}.")
        elif (beside := _BESIDE_MODELS.match(text)) and not found and _is_no_model(pod, beside[1]):
            cause = f"it names {beside[0]}, but a pod has only its own models' folders in {IN_POD}"
            pod.report(Severity.WARNING, file, line, "outside-file", f"{cause}. Move that beside config.pbtxt.")


def _is_no_model(pod: PodFiles, name: str) -> bool:
    is_reported = any(f"{IN_POD}/{name}" in each.message for each in pod.diagnostics)
    return pod.repository.is_complete and name not in pod.repository.versions and not is_reported


def _is_taken_care_of(pod: PodFiles, path: str) -> bool:
    is_added = any(f"{path}/".startswith(f"{origin}/") for origin in pod.added.values())
    is_reported = any(f" {path}," in each.message for each in pod.diagnostics)
    return pod.is_own(path) or path.partition("/")[0] in pod.neighbours or is_added or is_reported
