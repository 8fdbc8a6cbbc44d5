"""The version policy, and the model's folder against what the config expects to find in it."""

import re
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.rules.paths import escapes
from triton_operator.modelconfig.rules.subject import FILE_BACKENDS, Subject

_POLICY = ("version_policy",)
_LOOKS_LIKE_VERSION = re.compile(r"(?:v|ver|version)?[-_ ]?\d[^/]*(?=/)", re.IGNORECASE)
_NESTED_MODEL = re.compile(r"(.+?)/(?:config\.pbtxt$|[0-9]+/)")
_MISPLACED_CONFIG = re.compile(r"([0-9]+/)?config\.(pbtxt(\.txt)?|pbtext|pbxt|pb\.txt)", re.IGNORECASE)
_MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY/"


def check(model: Subject) -> Iterator[Finding]:
    policy = model.config.version_policy
    choice = policy.WhichOneof("policy_choice")
    selects_none = choice in ("latest", "specific") and not getattr(policy, choice).ListFields()
    if selects_none:
        yield model.error(
            "version-policy",
            _POLICY,
            "version_policy selects no version, so there is nothing to load. Give latest a num_versions of "
            "1 or more, list versions under specific, or remove the policy.",
        )
    if model.files is None:
        return
    yield from _ignored(model)
    if not model.available:
        yield from _no_versions(model)
    elif not selects_none:
        yield from _listed_versions(model)
        yield from _model_files(model)
    yield from _named_files(model)


def _ignored(model: Subject) -> Iterator[Finding]:
    files = model.files or {}
    folders = {match.group() for path in files if (match := _LOOKS_LIKE_VERSION.match(path))}
    for folder in sorted(folders - set(map(str, model.available))):
        yield model.warning(
            "version-ignored",
            (),
            f"Triton ignores the folder {folder}/: a version's name is a plain number, without a leading "
            "zero. Rename the folder, or remove it.",
        )
    if "config.pbtxt" not in files and not model.context.managed:
        for path in filter(_MISPLACED_CONFIG.fullmatch, files):
            yield model.warning(
                "config-ignored",
                (),
                f"Triton does not read {path}. Move it to config.pbtxt, beside the version folders.",
            )


def _no_versions(model: Subject) -> Iterator[Finding]:
    files = model.files or {}
    nested = sorted({match[1] for path in files if (match := _NESTED_MODEL.match(path))}, key=len)
    if nested and not model.is_ensemble:
        where = nested[0] if model.context.managed else f"{model.name}/{nested[0]}"
        mend = f"End the source's URI in /{where}" if model.context.managed else f"Move what is in {where}/ up"
        yield model.error(
            "nested-too-deep",
            (),
            f"the model is in {where}/, one or more folders too deep: Triton looks for config.pbtxt and "
            f"the version folders directly in {model.name}/. {mend}.",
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
        yield model.warning(
            "no-version",
            (),
            "there is no version folder, and Triton needs one even for an ensemble; Git drops empty "
            "folders. Add 1/.keep. In an InferenceModel, the operator creates the folder.",
        )


def _listed_versions(model: Subject) -> Iterator[Finding]:
    missing = sorted(set(model.config.version_policy.specific.versions) - set(model.available))
    if missing:
        effect = "Triton silently leaves it out" if model.versions else "There is nothing to load"
        yield model.error_if(
            model.context.managed or not model.versions,  # a resource's status promises what it asks for
            "version-missing",
            (*_POLICY, "specific", "versions"),
            f"version {', '.join(map(str, missing))} is asked for, but the model has only "
            f"{', '.join(map(str, model.available))}. {effect}. Add the folder, or ask for one that exists.",
        )


def _model_files(model: Subject) -> Iterator[Finding]:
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
                + _find_model_file(model, version, names[0]),
            )


def _find_model_file(model: Subject, version: int, name: str) -> str:
    suffix = "." + name.rpartition(".")[2]
    for path in sorted(model.files or ()):
        if path.startswith(f"{version}/") and path.rstrip("/").endswith(suffix):
            return f"If {path} is the model, move it there, or name it in default_model_filename."
    return "Add it."


def _named_files(model: Subject) -> Iterator[Finding]:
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
    parameter = model.config.parameters.get("EXECUTION_ENV_PATH")
    if model.backend == "python" and parameter and parameter.string_value.startswith(_MODEL_DIRECTORY):
        file = parameter.string_value.removeprefix(_MODEL_DIRECTORY)
        if file and model.lacks(file):
            yield model.error(
                "model-file",
                ("parameters", "EXECUTION_ENV_PATH"),
                f"EXECUTION_ENV_PATH names {file}, which is not in the model's folder. Add it, or remove "
                "the parameter.",
            )
