"""Checks the symbolic links in a model's folder. A bucket has none, and on a PVC they must lead to a file there."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from triton_operator.cli import files
from triton_operator.cli.lint.disk_model import DiskModel
from triton_operator.cli.lint.pod_files import PodFiles, is_above
from triton_operator.modelconfig import Severity
from triton_operator.modelconfig.rules.contents import pointer_message

UNUSABLE_ON_PVC = ("broken-link", "absolute-link")


def check_links(on_disk: DiskModel, pod: PodFiles) -> dict[str, str]:
    """Returns the target of each link that has one in the repository. The empty path is the model's folder."""
    paths = [""] * (pod.repository.is_complete and on_disk.folder.is_symlink()) + list(
        _links(on_disk.folder, on_disk.model.files or ())
    )
    targets = {path: _check(on_disk.folder / path, path, pod) for path in paths}
    return {path: target for path, target in targets.items() if target}


def check_added_links(on_disk: DiskModel, pod: PodFiles, paths: Collection[str]) -> None:
    """A folder that is added from elsewhere, such as an unpacked environment, is listed like the model's own."""
    for top, origin in pod.added.items():
        if f"{top}/" in paths:
            inside = (path.removeprefix(f"{top}/") for path in paths if path.startswith(f"{top}/"))
            for path in _links(pod.repository.root / origin, inside):
                link = pod.repository.root / origin / path
                if (target := link.readlink()).is_absolute() or not pod.repository.exists(f"{origin}/{path}"):
                    rule = "absolute-link" if target.is_absolute() else "broken-link"
                    cause = f"{origin}/{path} is a link to {target}, which a pvc:// source cannot follow"
                    pod.report(Severity.WARNING, on_disk.folder, None, rule, f"{cause}. Replace it with a copy.")


def _links(top: Path, paths: Iterable[str]) -> Iterator[str]:
    for folder in ("", *(path for path in paths if path.endswith("/"))):
        with os.scandir(top / folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_symlink() and not files.is_litter(entry.name))
        yield from (folder + name for name in names)


def _check(link: Path, path: str, pod: PodFiles) -> str | None:
    def report(rule: str, message: str, severity: Severity = Severity.WARNING) -> None:
        pod.report(severity, link, None, rule, message)

    written, target = str(link.readlink()), pod.repository.resolve(f"{pod.model}/{path}")
    if not path:
        target = os.path.relpath(link.resolve(), pod.repository.root.resolve())
    is_absolute, is_broken = written.startswith("/"), not pod.repository.exists(f"{pod.model}/{path}")
    start = f"{path or 'its folder'} is a link to {written}"
    if is_broken and is_absolute and (found := pod.repository.locate(written)) and pod.repository.exists(found):
        pod.add(f"{pod.model}/{path}", found)
        fix = "`tritonctl import` adds the file itself, but a pvc:// source needs a relative link"
        report("absolute-link", f"{start}, which is not where a pod has the repository. {fix}.")
    elif is_broken and ".git/annex/" in written:
        report("pointer", pointer_message(path, "git-annex"))
    elif is_broken:
        is_fatal = "/" not in path  # Triton looks at every entry beside the version folders.
        effect = "Triton refuses the model" if is_fatal else "a pvc:// source with it is refused"
        message = f"{start}, which does not exist, so {effect}. Remove the link, or add that file."
        report("broken-link", message, Severity.ERROR if is_fatal else Severity.WARNING)
    elif link.parent.resolve().is_relative_to(link.resolve()):
        report("broken-link", f"{start}, which contains it, so a pvc:// source with it is refused. Remove the link.")
    elif is_absolute:
        fix = "Make the link relative, or replace it with a copy"
        report("absolute-link", f"{start}, an absolute path that a pvc:// source cannot follow. {fix}.")
    elif is_above(target):
        fix = "Replace it with a copy, unless your upload follows links or the target is on the same PVC"
        report("outside-file", f"{start}, which is outside the repository. {fix}.")
    is_circular = f"{pod.model}/{path}".startswith(f"{target}/") or target == "."
    return None if is_broken or is_circular or is_above(target) else target
