"""Rules for the version policy, and for the files and folders that a config expects to find."""

import re
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name
from triton_operator.modelconfig.rules.paths import escapes
from triton_operator.modelconfig.rules.view import FILE_BACKENDS, ModelView, shape
from triton_operator.modelconfig.server import select_versions

_POLICY = ("version_policy",)
_LOOKS_LIKE_VERSION = re.compile(r"(?:v|ver|version)?[-+_ ]?\d[^/]*(?=/)", re.IGNORECASE)
_NESTED_MODEL = re.compile(r"(.+?)/(?:config\.pbtxt$|[0-9]+/)")
_READ_AS_NUMBER = re.compile(r"(?!0.)\s*[-+]?[0-9]+")  # Triton reads a name with std::stoll, which stops at other text.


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


def _ignored(model: ModelView) -> Iterator[Finding]:
    files = model.files or {}
    folders = {match.group() for path in files if (match := _LOOKS_LIKE_VERSION.match(path))}
    for folder in sorted(folders - set(map(str, model.version_folders))):
        yield _misnamed_version(model, folder)


def _misnamed_version(model: ModelView, folder: str) -> Finding:
    fix = "Give the folder a plain number, without a leading zero, or move it out of the model's folder."
    if not (match := _READ_AS_NUMBER.match(folder)):
        return model.warning("version-ignored", (), f"Triton ignores the folder {folder}/. {fix}")
    number, present = int(match[0][:30]), model.version_folders
    if abs(number) >= 2**63:
        message = f"the name of the folder {folder}/ is too large a number, which crashes Triton. {fix}"
        return model.error_if(not (model.context.managed and folder.isdecimal()), "version-name", (), message)
    cause = f"Triton takes the folder {folder}/ for version {number}"
    if model.context.managed:
        return model.warning("version-ignored", (), f"{folder}/ is not served, as its name is no version. {fix}")
    if number in present or number not in select_versions(model.config, [*present, number]):
        return model.warning("version-ignored", (), f"{cause}, but does not serve the files in it. {fix}")
    effect = "and fails or hangs when it tries to load that. An InferenceModel leaves the folder out"
    return model.warning("version-name", (), f"{cause}, {effect}. {fix}")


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
    config, names = model.config, model.model_filenames
    if not names:
        return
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
        if path.startswith(f"{version}/{name}."):
            return f"There is only {path}. If that is a template or an archive, make {name} from it."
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
        elif file and not model.has(file) and not escapes(".", file):
            yield model.warning(
                "label-file",
                at,
                f'output "{output.name}" takes its labels from {file}, outside the model\'s folder, which '
                "recent Triton releases refuse. Put the file beside config.pbtxt.",
            )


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
