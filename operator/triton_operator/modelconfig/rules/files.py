"""Rules for the version policy, and for the files and folders that a config expects to find."""

import posixpath
import re
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, ModelConfig, enum_name
from triton_operator.modelconfig.rules.view import FILE_BACKENDS, ModelView, shape

_POLICY = ("version_policy",)
_LOOKS_LIKE_VERSION = re.compile(r"(?:v|ver|version)?[-_ ]?\d[^/]*(?=/)", re.IGNORECASE)
_NESTED_MODEL = re.compile(r"(.+?)/(?:config\.pbtxt$|[0-9]+/)")
_MISPLACED_CONFIG = re.compile(r"([0-9]+/)?config\.(pbtxt(\.txt)?|pbtext|pbxt|pb\.txt)", re.IGNORECASE)
_MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY/"


def check(model: ModelView) -> Iterator[Finding]:
    policy = model.config.version_policy
    choice = policy.WhichOneof("policy_choice")
    selects_none = choice in ("latest", "specific") and not getattr(policy, choice).ListFields()
    if selects_none:
        cause = "version_policy selects no version, so there is nothing to load."
        fix = "Give latest a num_versions of 1 or more, list versions under specific, or remove the policy."
        yield model.error("version-policy", _POLICY, f"{cause} {fix}")
    if model.files is not None:
        yield from _ignored(model)
        if not model.version_folders:
            yield from _no_versions(model)
        elif not selects_none:
            yield from _listed_versions(model)
            yield from _model_files(model)
        yield from _named_files(model)
    yield from _escaping_paths(model)


def _ignored(model: ModelView) -> Iterator[Finding]:
    files = model.files or {}
    folders = {match.group() for path in files if (match := _LOOKS_LIKE_VERSION.match(path))}
    for folder in sorted(folders - set(map(str, model.version_folders))):
        cause = f"Triton ignores the folder {folder}/: a version's name is a plain number, without a leading zero."
        fix = "Rename the folder, or remove it."
        yield model.warning("version-ignored", (), f"{cause} {fix}")
    if "config.pbtxt" not in files and not model.context.managed:
        for path in filter(_MISPLACED_CONFIG.fullmatch, files):
            message = f"Triton does not read {path}. Move it to config.pbtxt, beside the version folders."
            yield model.warning("config-ignored", (), message)


def _no_versions(model: ModelView) -> Iterator[Finding]:
    files = model.files or {}
    nested = sorted({match[1] for path in files if (match := _NESTED_MODEL.match(path))}, key=len)
    if nested and not model.is_ensemble:
        where = nested[0] if model.context.managed else f"{model.name}/{nested[0]}"
        fix = f"End the source's URI in /{where}" if model.context.managed else f"Move what is in {where}/ up"
        yield model.error(
            "nested-too-deep",
            (),
            f"the model is in {where}/, one or more folders too deep: Triton looks for config.pbtxt and "
            f"the version folders directly in {model.name}/. {fix}.",
        )
    elif not model.is_ensemble:
        loose = next((file for file in FILE_BACKENDS if model.has(file)), None)
        yield model.error(
            "no-version",
            (),
            "there is no version folder, so there is nothing to load. "
            + (f"Move {loose} to 1/{loose}." if loose else "Put the model's files in a folder called 1/."),
        )
    elif not model.context.managed:
        cause = "there is no version folder, and Triton needs one even for an ensemble; Git drops empty folders."
        fix = "Add 1/.keep. In an InferenceModel, the operator creates the folder."
        yield model.warning("no-version", (), f"{cause} {fix}")


def _listed_versions(model: ModelView) -> Iterator[Finding]:
    missing = sorted(set(model.config.version_policy.specific.versions) - set(model.version_folders))
    if missing:
        effect = "Triton silently leaves it out" if model.versions else "There is nothing to load"
        yield model.error_if(
            model.context.managed or not model.versions,  # an InferenceModel must serve every version that it lists
            "version-missing",
            (*_POLICY, "specific", "versions"),
            f"version {', '.join(map(str, missing))} is asked for, but the model has only "
            f"{', '.join(map(str, model.version_folders))}. {effect}. Add the folder, or ask for one that exists.",
        )


def _model_files(model: ModelView) -> Iterator[Finding]:
    config = model.config
    names = [file for file, backend in FILE_BACKENDS.items() if backend == model.backend]
    # Each of these lets the backend load some other file.
    redirected = config.cc_model_filenames or config.runtime or (model.backend == "python" and config.platform)
    if not names or redirected or model.is_ensemble or model.backend == "openvino":
        return
    if config.default_model_filename:
        names = [config.default_model_filename]
    elif model.backend == "pytorch":
        names.append("model.py")
    for version in model.versions or ():
        if all(model.lacks(f"{version}/{name}") for name in names):
            yield model.error(
                "model-file",
                ("default_model_filename",) if config.default_model_filename else (),
                f"{version}/{names[0]} is missing, and the {model.backend} backend loads that file. "
                + _model_file_fix(model, version, names[0]),
            )


def _model_file_fix(model: ModelView, version: int, name: str) -> str:
    suffix = "." + name.rpartition(".")[2]
    for path in sorted(model.files or ()):
        if path.startswith(f"{version}/") and path.rstrip("/").endswith(suffix):
            return f"If {path} is the model, move it there, or name it in default_model_filename."
    return "Add it."


def _named_files(model: ModelView) -> Iterator[Finding]:
    for index, output in enumerate(model.config.output):
        file, at = output.label_filename, ("output", index, "label_filename")
        if file and model.lacks(file):
            yield model.error(
                "label-file",
                at,
                f'output "{output.name}" takes its labels from {file}, which is not in the model\'s folder. '
                "Put it beside config.pbtxt, or remove label_filename.",
            )
        elif file and not model.has(file) and not _escapes(".", file):
            yield model.warning(
                "label-file",
                at,
                f'output "{output.name}" takes its labels from {file}, outside the model\'s folder, which '
                "recent Triton releases refuse. Put the file beside config.pbtxt.",
            )
    parameter = model.config.parameters.get("EXECUTION_ENV_PATH")
    if model.backend == "python" and parameter and parameter.string_value.startswith(_MODEL_DIRECTORY):
        file = parameter.string_value.removeprefix(_MODEL_DIRECTORY)
        if file and model.lacks(file):
            cause = f"EXECUTION_ENV_PATH names {file}, which is not in the model's folder."
            fix = "Add it, or remove the parameter."
            yield model.error("model-file", ("parameters", "EXECUTION_ENV_PATH"), f"{cause} {fix}")


def _escaping_paths(model: ModelView) -> Iterator[Finding]:
    """A config must not name a file outside the repository. Triton would read it, and may serve it as labels."""
    for at, folder, path in _configured_paths(model.config):
        if _escapes(folder, path):
            message = f"{path!r} leads out of the model repository. Put the file into the model's folder."
            yield model.error("path-escape", at, message)


def _escapes(folder: str, path: str) -> bool:
    return path.startswith("/") or posixpath.normpath(f"model/{folder}/{path}").split("/")[0] == ".."


def _configured_paths(config: ModelConfig) -> Iterator[tuple[FieldPath, str, str]]:
    """Yield each field that names a file, the model's subfolder that it is relative to, and the path."""
    yield ("default_model_filename",), "version", config.default_model_filename
    for capability, file in config.cc_model_filenames.items():
        yield ("cc_model_filenames", capability), "version", file
    for index, output in enumerate(config.output):
        yield ("output", index, "label_filename"), ".", output.label_filename
    for index, sample in enumerate(config.model_warmup):
        for name, data in sample.inputs.items():
            yield ("model_warmup", index, "inputs", name, "input_data_file"), "warmup", data.input_data_file
    for index, state in enumerate(config.sequence_batching.state):
        for number, initial in enumerate(state.initial_state):
            at = ("sequence_batching", "state", index, "initial_state", number, "data_file")
            yield at, "initial_state", initial.data_file


def data_file(model: ModelView, rule: str, at: FieldPath, label: str, path: str, tensor: Message) -> Iterator[Finding]:
    """Check a file of raw tensor data, which a warm-up sample or an initial state names."""
    if model.lacks(path):
        message = f"{label} reads {path}, which is not in the model's folder. Add it, or use zero_data."
        yield model.error(rule, at, message)
        return
    size, needed = model.size(path), _byte_size(tensor)
    if size is not None and size < needed:
        yield model.error(
            rule,
            at,
            f"{label} needs {needed} bytes for {enum_name(tensor, 'data_type')} {shape(tensor.dims)}, but "
            f"{path} has only {size}. Write the whole tensor to it, as raw bytes.",
        )


def _byte_size(tensor: Message) -> int:
    """Return 0 if the type and the shape do not determine the size, as with strings."""
    data_type = enum_name(tensor, "data_type")
    bits = re.search(r"\d+", data_type)
    size = int(bits.group()) // 8 if bits else int(data_type == "TYPE_BOOL")
    for dim in tensor.dims:
        size = min(size * max(dim, 0), 2**63)
    return size
