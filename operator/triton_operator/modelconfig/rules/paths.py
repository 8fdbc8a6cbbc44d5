"""Rules for the paths in a config that lead to a place which a pod does not have."""

import posixpath
from collections.abc import Collection, Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, ModelConfig
from triton_operator.modelconfig.rules.view import ENVIRONMENT, MODEL_DIRECTORY, ModelView

_AT_ENVIRONMENT = ("parameters", ENVIRONMENT)
VERSION = "version"  # stands for each version's folder


def check(model: ModelView, models: Collection[str]) -> Iterator[Finding]:
    for at, folder, path in configured_paths(model.config):
        if escapes(folder, path):
            message = f"{path!r} leads out of the model repository. Put the file into the model's folder."
            yield model.error("path-escape", at, message)
        elif path:
            yield from _in_pod(model, at, posixpath.join(folder, path), path, models)
    if model.backend == "python":
        if ".." in model.config.default_model_filename.split("/"):
            cause = "the Python backend imports default_model_filename as a module of the version's folder."
            fix = "Move the file there, or import it from a model.py there."
            yield model.error("outside-file", ("default_model_filename",), f"{cause} {fix}")
        yield from _environment(model, models)


def configured_paths(config: ModelConfig) -> Iterator[tuple[FieldPath, str, str]]:
    """Yield each field that names a file, the model's subfolder that it is relative to, and the path."""
    yield ("default_model_filename",), VERSION, config.default_model_filename
    for capability, file in config.cc_model_filenames.items():
        yield ("cc_model_filenames", capability), VERSION, file
    for index, output in enumerate(config.output):
        yield ("output", index, "label_filename"), ".", output.label_filename
    for index, sample in enumerate(config.model_warmup):
        for name, data in sample.inputs.items():
            yield ("model_warmup", index, "inputs", name, "input_data_file"), "warmup", data.input_data_file
    for index, state in enumerate(config.sequence_batching.state):
        for number, initial in enumerate(state.initial_state):
            at = ("sequence_batching", "state", index, "initial_state", number, "data_file")
            yield at, "initial_state", initial.data_file


def escapes(folder: str, path: str) -> bool:
    return path.startswith("/") or posixpath.normpath(f"model/{folder}/{path}").split("/")[0] == ".."


def _environment(model: ModelView, models: Collection[str]) -> Iterator[Finding]:
    written = model.environment
    if written.startswith(f"{MODEL_DIRECTORY}/"):
        file = written.removeprefix(f"{MODEL_DIRECTORY}/")
        if file and model.lacks(file):
            cause = f"{ENVIRONMENT} names {file}, which is not in the model's folder."
            yield model.error("model-file", _AT_ENVIRONMENT, f"{cause} Add it, or remove the parameter.")
        else:
            yield from _in_pod(model, _AT_ENVIRONMENT, file, written, models)
    elif written and not written.startswith(("/", MODEL_DIRECTORY, "#", "{")):
        has_variable = "TRITON_MODEL_DIRECTORY" in written
        file = posixpath.normpath(written.partition("/")[2] if has_variable else written)
        if "${" in written and not has_variable:
            return  # The rule for templates reports it.
        misspelt = f"Triton replaces only {MODEL_DIRECTORY}, with both dollar signs"
        relative = "Triton looks for a relative path in its own working directory, not in the model's folder"
        cause = f'{ENVIRONMENT} is "{written}", but {misspelt if has_variable else relative}.'
        is_certain = has_variable or (model.has(file) and not model.context.managed)  # A pod may set workingDir.
        yield model.error_if(
            is_certain, "environment-path", _AT_ENVIRONMENT, f"{cause} Write {MODEL_DIRECTORY}/{file}."
        )


def _in_pod(model: ModelView, at: FieldPath, path: str, written: str, models: Collection[str]) -> Iterator[Finding]:
    """`path` is relative to the model's folder."""
    if not model.context.managed:
        return
    top, _, rest = posixpath.normpath(f"{model.name}/{path}").partition("/")
    fix = "Add the file to this model under files, with a uri, and name it by that path."
    if top != ".." and top not in models:
        cause = f"{written} is outside the model's folder, and a pod has only the folders of this resource's models."
        yield model.error("outside-file", at, f"{cause} {fix}")
    elif top == model.name and not model.is_in_pod(rest):
        # A pod that has just served that version still has its folder, so a load in place may succeed.
        cause = f"{written} is in the folder of a version that is not served, so a new pod will not have it."
        yield model.warning("outside-file", at, f"{cause} {fix}")
