"""Turns a model as it is in its repository into one that a pod can serve, and says what that takes."""

import posixpath
from dataclasses import replace

from triton_operator.cli import files
from triton_operator.cli.lint.code_paths import CodeFollower
from triton_operator.cli.lint.config_paths import relocated_config, relocated_settings
from triton_operator.cli.lint.disk_model import MAX_SEARCHED_FILES, DiskModel, with_contents
from triton_operator.cli.lint.file_names import check_file_names
from triton_operator.cli.lint.links import check_added_links, check_links
from triton_operator.cli.lint.pod_files import PodFiles, RepositoryPaths
from triton_operator.modelconfig.rules.contents import ENGINE_ARGUMENTS
from triton_operator.protocol.code_scan import is_settings

_READ_BY_VLLM = f"{ENGINE_ARGUMENTS} multi_lora.json"


def relocated(name: str, on_disk: DiskModel, repository: RepositoryPaths) -> DiskModel:
    if on_disk.model.files is None:
        return on_disk
    pod = PodFiles(repository, name)
    links = check_links(on_disk, pod)
    config = relocated_config(on_disk, pod)
    # Only a settings file that something names is read. Others often record the paths of the training machine.
    named = _follow_code(on_disk, pod) + str(config.parameters) + _READ_BY_VLLM * (config.backend == "vllm")
    settings = [path for path, size in on_disk.served_files().items() if is_settings(path, size)]
    texts = {
        path: relocated_settings(on_disk, pod, path)
        for path in settings[:MAX_SEARCHED_FILES]
        if posixpath.basename(path) in named and not repository.installed.has(f"{name}/{path}")
    }
    rewritten = {path: text for path, text in texts.items() if text}
    sizes = {**on_disk.model.files, **_sizes_of_added(pod), **{path: len(t.encode()) for path, t in rewritten.items()}}
    check_file_names(pod, sizes)
    check_added_links(on_disk, pod, sizes)
    in_pod = replace(
        on_disk,
        model=replace(on_disk.model, config=config, files=sizes),
        added=pod.added,
        links=links,
        rewritten=rewritten,
        neighbours=pod.neighbours,
        diagnostics=list(dict.fromkeys(pod.diagnostics)),
        root=repository.root,
    )
    return with_contents(in_pod, lambda path: repository.installed.has(pod.origin_of(f"{name}/{path}") or path))


def _follow_code(on_disk: DiskModel, pod: PodFiles) -> str:
    """Returns the text of the modules that the model imports."""
    filename, texts = on_disk.model.config.default_model_filename or "model.py", list[bytes]()
    shown_root = on_disk.folder.parent if on_disk.folder.name == pod.model else pod.repository.root
    for version in on_disk.versions if filename.endswith(".py") else ():
        follower = CodeFollower(pod, version, shown_root)
        follower.follow(filename)
        texts += follower.modules.values()
    return b"\n".join(texts).decode(errors="replace")


def _sizes_of_added(pod: PodFiles) -> dict[str, int]:
    sizes = {}
    for top, origin in pod.added.items():
        if pod.repository.is_file(origin):
            sizes[top] = (pod.repository.root / origin).stat().st_size
        elif pod.repository.exists(origin):
            inside = files.list_tree(pod.repository.root / origin) or {}
            sizes |= {f"{top}/{path}": size for path, size in {"": 0, **inside}.items()}
    return sizes
