"""Rules for files that are not what their names say, and for configs that Triton would not read."""

import json
import posixpath
import re
from collections.abc import Iterator

from triton_operator.modelconfig import templates
from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.rules.view import ModelView

CONFIG = "config.pbtxt"
ENGINE_ARGUMENTS = "model.json"
LINK_AS_TEXT, WEB_PAGE = "link", "page"  # in place of a pointer's tool

_FETCH = {"Git LFS": "git lfs pull", "git-annex": "git annex get", "DVC": "dvc pull"}
_MARK = r"(template|templ|tmpl|tpl|j2|jinja2?|in|mustache|gotmpl|tftpl|erb|envsubst|example|sample|dist)"
_TEMPLATE = re.compile(rf"([^/]*[._-])?{_MARK}([._-][^/]*)?\.pbtxt|[^/]*\.pbtxt[._-]{_MARK}|config\.{_MARK}", re.I)
_MISSPELT = re.compile(r" ?config\.(pbtxt(\.txt)?|pbtext|pbxt|pbtx|ptxt|pb\.txt|prototxt|textproto|txtpb) ?", re.I)
_ANY_CONFIG = re.compile(r"[^/]+\.pbtxt[^/]*|config\.(txt|json|ya?ml)", re.I)
_OTHER_CONFIG = re.compile(r"(?!configs/|config\.pbtxt$)([^/]+/)?(?!saved_model\.|graph\.)[^/]+\.pbtxt", re.I)
_NAMED_CONFIG = re.compile(r"configs/([^/]+)\.pbtxt")


def looks_like_config(name: str) -> bool:
    """Whether a file in a model's folder is meant as its config, or as a template for it."""
    return bool(_TEMPLATE.fullmatch(name) or _MISSPELT.fullmatch(name))


def pointer_message(path: str, tool: str) -> str:
    if tool == LINK_AS_TEXT:
        cause = f"{path} is a text file with the target of a link, as Git writes one where core.symlinks is off."
        return f"{cause} Replace it with a copy of that file."
    if tool == WEB_PAGE:
        return f"{path} is a web page or a server's error message, as a failed download leaves one. Download it again."
    fix = f"Run `{_FETCH.get(tool, tool)}` in the checkout, and upload the files again"
    return f"{path} is only a {tool} pointer, and the file's contents are missing. {fix}."


def check(model: ModelView) -> Iterator[Finding]:
    if model.files is None:
        return
    yield from _pointers(model)
    yield from _empty_files(model)
    if model.folder.has_base_config:
        yield from _unused_configs(model)
        yield from _missing_config(model)
    if model.backend == "vllm" and not any(path.endswith(".py") for path in model.files):
        yield from _engine_arguments(model)


def _pointers(model: ModelView) -> Iterator[Finding]:
    tracked = (path.removesuffix(".dvc") for path in model.files or () if path.endswith(".dvc"))
    pointers = {path: "DVC" for path in tracked if path and model.lacks(path)} | dict(model.folder.pointers)
    for path, tool in sorted(pointers.items()):
        if model.is_in_pod(path):
            message = pointer_message(f"{path}.dvc" if tool == "DVC" else path, tool)
            yield model.error_if(path in model.loaded_files, "pointer", (), message)


def _empty_files(model: ModelView) -> Iterator[Finding]:
    for path in model.loaded_files:
        if model.size(path) == 0 and not model.is_folder(path):
            message = f"{path} is empty, so Triton cannot load the model. Copy or upload the file again."
            yield model.error_if(not model.context.managed, "empty-file", (), message)


def _unused_configs(model: ModelView) -> Iterator[Finding]:
    files, has_config = model.files or {}, model.has(CONFIG)
    for path in files:
        folder, name = posixpath.split(path)
        is_misspelt = path != CONFIG and (not folder or folder.isdecimal()) and _MISSPELT.fullmatch(name)
        # Without a config, `_missing_config` reports those that are beside the version folders.
        is_other = name.lower().startswith("config") if has_config else folder and model.version_folders
        if is_misspelt or (is_other and _OTHER_CONFIG.fullmatch(path) and not _TEMPLATE.fullmatch(name)):
            fix = f"If it has the settings that you want, move it to {CONFIG}, beside the version folders"
            yield model.warning("config-ignored", (), f"Triton does not read {path}. {fix}.")
    if named := [match for path in files if (match := _NAMED_CONFIG.fullmatch(path))]:
        paths, flag = ", ".join(match[0] for match in named[:5]), f"--model-config-name={named[0][1]}"
        cause = f"Triton reads {paths} only with a flag such as {flag}, which an InferenceModel does not take."
        in_spec = f"name it under files as {CONFIG}, or put its text in configPbtxt"
        fix = in_spec if model.context.managed else f"import with --config-name {named[0][1]}"
        yield model.warning("config-ignored", (), f"{cause} To serve such a config, {fix}.")


def _missing_config(model: ModelView) -> Iterator[Finding]:
    """Without inputs or outputs, a Python model loads, and then refuses every request."""
    if model.size(CONFIG) or model.config.input or model.config.output:
        return
    useless = model.backend == "python" and model.auto_completes is False
    effect = "the model has no inputs and refuses every request" if useless else "its settings do not apply"
    is_certain = useless and not model.context.managed
    paths = [path for path in model.files or () if path != CONFIG]
    names = [path for path in paths if "/" not in path]
    if found := next(filter(_TEMPLATE.fullmatch, names), None):
        cause = f"there is no {CONFIG}, only the template {found}. Triton does not read that, so {effect}."
        yield model.error_if(is_certain, "config-template", (), f"{cause} Fill it in, and save it as {CONFIG}.")
    elif others := [name for name in names if _ANY_CONFIG.fullmatch(name) and (useless or "pbtxt" in name.lower())]:
        if not _MISSPELT.fullmatch(others[0]):
            cause = f"there is no {CONFIG}, and Triton does not read {others[0]}, so {effect}."
            yield model.error_if(is_certain, "config-ignored", (), f"{cause} Save the config as {CONFIG}.")
    elif is_certain and not any(_MISSPELT.fullmatch(posixpath.basename(path)) for path in paths):
        cause = f"{CONFIG} is missing or empty, and the code has no auto_complete_config, so {effect}."
        yield model.warning("no-config", (), f"{cause} Add one of the two.")


def _engine_arguments(model: ModelView) -> Iterator[Finding]:
    misplaced = next((path for path in model.files or () if _is_misplaced(path)), None)
    for path in (f"{version}/{ENGINE_ARGUMENTS}" for version in model.versions or ()):
        if model.lacks(path):
            cause = f"{path} is missing, and the vllm backend reads the engine's arguments from that file."
            fix = f"Move {misplaced} there." if misplaced else 'Add it, with at least {"model": "PATH"}.'
            yield model.error_if(bool(misplaced) or not model.context.managed, "model-file", (), f"{cause} {fix}")
        elif (text := model.folder.texts.get(path)) and path not in model.folder.pointers:
            yield from _json(model, path, text)


def _is_misplaced(path: str) -> bool:
    is_in_place = re.fullmatch(r"[0-9]+/model\.json", path)
    return not is_in_place and posixpath.basename(path).lower().startswith((ENGINE_ARGUMENTS, "vllm_engine_args"))


def _json(model: ModelView, path: str, text: str) -> Iterator[Finding]:
    try:
        error = None if isinstance(json.loads(text), dict) else "it is not an object"
    except (ValueError, RecursionError) as caught:
        error = str(caught)
    if found := templates.placeholders_in(text):
        message = f"{path}: {templates.describe(found)}. Put a value in place of each."
        yield model.error_if(bool(error), "template", (), message)
    elif error:
        yield model.error("model-file", (), f"{path} is not the JSON that the vllm backend needs: {error}. Correct it.")
