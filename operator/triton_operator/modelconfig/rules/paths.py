"""A config may name no file outside the repository. Triton would read it, and may hand it to clients as labels."""

import posixpath
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, ModelConfig
from triton_operator.modelconfig.rules.subject import Subject


def check(model: Subject) -> Iterator[Finding]:
    for at, folder, path in _named(model.config):
        if escapes(folder, path):
            message = f"{path!r} leads out of the model repository. Put the file into the model's folder."
            yield model.error("path-escape", at, message)


def escapes(folder: str, path: str) -> bool:
    return path.startswith("/") or posixpath.normpath(f"model/{folder}/{path}").split("/")[0] == ".."


def _named(config: ModelConfig) -> Iterator[tuple[FieldPath, str, str]]:
    """Each with the folder, below the model's own, that it starts from."""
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
