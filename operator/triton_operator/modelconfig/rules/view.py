"""What the rules share: a view of one model, and helpers for their messages.

A rule cannot simply read the config, because of auto-completion. Where the backend may fix what looks wrong,
the finding is a warning or nothing, never an error.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from triton_operator.modelconfig.findings import Context, Finding, FolderContents, Severity
from triton_operator.modelconfig.proto import FieldPath, ModelConfig
from triton_operator.modelconfig.server import select_versions, versions_in

ENVIRONMENT = "EXECUTION_ENV_PATH"
MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY"
PLATFORM_BACKENDS = {
    "tensorflow_savedmodel": "tensorflow",
    "tensorflow_graphdef": "tensorflow",
    "tensorrt_plan": "tensorrt",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
}
# These are in the order in which Triton looks for them.
FILE_BACKENDS = {
    "model.savedmodel": "tensorflow",
    "model.graphdef": "tensorflow",
    "model.plan": "tensorrt",
    "model.onnx": "onnxruntime",
    "model.xml": "openvino",
    "model.pt": "pytorch",
    "model.pt2": "pytorch",
    "model.py": "python",
}
_ADD_TO_DECLARED_TENSORS = ("tensorrt", "tensorflow", "openvino", "dali", "fil", "vllm")
READ_TENSORS_FROM_MODEL = ("onnxruntime", *_ADD_TO_DECLARED_TENSORS)


@dataclass(frozen=True)
class ModelView:
    """A model's config and files, with what Triton would infer from them or may still fill in."""

    name: str
    config: ModelConfig
    files: Mapping[str, int] | None
    code: str | None
    folder: FolderContents
    context: Context

    def error(self, rule: str, field: FieldPath, message: str) -> Finding:
        return Finding(self.name, Severity.ERROR, rule, message, field)

    def warning(self, rule: str, field: FieldPath, message: str) -> Finding:
        return Finding(self.name, Severity.WARNING, rule, message, field)

    def error_if(self, certain: bool, rule: str, field: FieldPath, message: str) -> Finding:
        """Return an error if Triton is certain to refuse the model, and a warning otherwise."""
        return (self.error if certain else self.warning)(rule, field, message)

    @property
    def is_ensemble(self) -> bool:
        return bool(self.config.platform == "ensemble" or self.config.HasField("ensemble_scheduling"))

    @cached_property
    def backend(self) -> str:
        """The backend that the config names or that Triton would guess, or an empty string if that is unknown."""
        config = self.config
        if config.backend:
            return str(config.backend)
        if config.platform.startswith("torch_"):
            return "pytorch"
        if config.platform or config.default_model_filename:
            by_file = FILE_BACKENDS.get(config.default_model_filename, "")
            return PLATFORM_BACKENDS.get(config.platform, by_file)
        for file, backend in FILE_BACKENDS.items():
            if any(self.has(f"{version}/{file}") for version in self.version_folders):
                return backend
        return "" if self.files is None else self.name.partition(".")[2]

    @property
    def maybe_tensorrt(self) -> bool:
        unknown = not self.backend and not self.config.platform and self.files is None
        return unknown or self.backend == "tensorrt" or self.config.platform == "tensorrt_plan"

    @cached_property
    def auto_completes(self) -> bool | None:
        """Whether the backend fills in what the config leaves out. It is None if that is unknown."""
        if self.is_ensemble or not self.context.auto_complete:
            return False
        if self.backend != "python":
            return True if self.backend in READ_TENSORS_FROM_MODEL else None
        if self.code is None:
            has_code = self.files is None or any(path.endswith(".py") for path in self.files)
            return None if has_code else False
        if "auto_complete_config" in self.code:
            return True
        inherits_nothing = re.search(r"^class TritonPythonModel(\((object)?\))?:", self.code, re.MULTILINE)
        return False if inherits_nothing or "TritonPythonModel" not in self.code else None

    @property
    def declares_tensors(self) -> bool:
        return bool(self.config.input and self.config.output)

    @property
    def may_gain_tensors(self) -> bool:
        """A config that lists both inputs and outputs counts as complete, unless its backend is known to add more."""
        if self.auto_completes is False:
            return False
        adds = self.backend in _ADD_TO_DECLARED_TENSORS or (self.backend == "python" and self.auto_completes)
        return bool(adds) or not self.declares_tensors

    @property
    def may_start_batching(self) -> bool:
        """Whether max_batch_size is 0 but the backend may raise it."""
        if self.config.max_batch_size != 0 or self.auto_completes is False:
            return False
        if self.backend == "python" and self.auto_completes:
            return "set_max_batch_size" in (self.code or "")
        return not self.declares_tensors

    @cached_property
    def version_folders(self) -> list[int]:
        return versions_in(self.files)

    @cached_property
    def versions(self) -> list[int] | None:
        """The versions that will be loaded, or None if that depends on files that are not visible."""
        if self.version_folders:
            return select_versions(self.config, self.version_folders)
        return list(self.config.version_policy.specific.versions) or None

    def is_in_pod(self, path: str) -> bool:
        """A pod has the files outside the version folders, and those of the versions that are served."""
        found = versions_in([f"{path}/"])
        return not found or self.versions is None or found[0] in self.versions or found[0] not in self.version_folders

    @property
    def environment(self) -> str:
        """The path of a Python model's packed environment, as it is written."""
        parameter = self.config.parameters.get(ENVIRONMENT)
        return parameter.string_value if parameter and self.backend == "python" else ""

    @cached_property
    def model_filenames(self) -> list[str]:
        """The backend loads one of these from each version's folder. It is empty if the file's name is unknown."""
        config = self.config
        names = [file for file, backend in FILE_BACKENDS.items() if backend == self.backend]
        # Each of these lets the backend load some other file.
        redirected = config.cc_model_filenames or config.runtime or (self.backend == "python" and config.platform)
        if not names or redirected or self.is_ensemble or self.backend == "openvino":
            return []
        if config.default_model_filename:
            return [config.default_model_filename]
        return [*names, "model.py"] if self.backend == "pytorch" else names

    @cached_property
    def loaded_files(self) -> list[str]:
        """The files without which the model certainly cannot be loaded."""
        paths = [self.environment.removeprefix(f"{MODEL_DIRECTORY}/")] * self.environment.startswith(MODEL_DIRECTORY)
        for version in self.versions or ():
            present = [path for name in self.model_filenames if self.has(path := f"{version}/{name}")]
            paths += present if len(present) == 1 else ()
        return [posixpath.normpath(path) for path in paths]

    def is_folder(self, path: str) -> bool:
        return any(each.startswith(f"{path}/") for each in self.files or ())

    @cached_property
    def _paths(self) -> frozenset[str]:
        """Every file and folder, also the folders that a listing of an object store only implies."""
        splits = (path.rstrip("/").split("/") for path in self.files or ())
        return frozenset("/".join(parts[: end + 1]) for parts in splits for end in range(len(parts)))

    def has(self, path: str) -> bool:
        return posixpath.normpath(path) in self._paths

    def lacks(self, path: str) -> bool:
        """Whether the path is certainly absent: the folder can be listed, and the path stays inside it."""
        inside = not posixpath.normpath(path).startswith(("..", "/"))
        return self.files is not None and inside and not self.has(path)

    def size(self, path: str) -> int | None:
        return (self.files or {}).get(posixpath.normpath(path))


def shape(dims: Sequence[int]) -> str:
    return f"[{', '.join(map(str, dims[:16]))}{', ...' if len(dims) > 16 else ''}]"


def suggest_name(wanted: str, known: Iterable[str]) -> str:
    """Return the fix for a name that refers to nothing."""
    names = list(known)[:200]
    if close := get_close_matches(wanted[:100], names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Use one of: {', '.join(names[:12])}." if names else "Declare it."


def fits(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes can be the same, with -1 for any size."""
    return len(one) == len(other) and all(a == b or -1 in (a, b) for a, b in zip(one, other, strict=True))
