"""One model as the rules see it: its config, plus what Triton would work out or may still fill in.

Auto-completion is why a rule cannot simply read the config. Where the backend may mend what looks wrong,
the finding is a warning or nothing, never an error.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from triton_operator.modelconfig.findings import Context, Finding, Severity
from triton_operator.modelconfig.proto import FieldPath, ModelConfig
from triton_operator.modelconfig.versions import select_versions, versions_in

PLATFORM_BACKENDS = {
    "tensorflow_savedmodel": "tensorflow",
    "tensorflow_graphdef": "tensorflow",
    "tensorrt_plan": "tensorrt",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
}
# In the order in which Triton looks for them.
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
class Subject:
    name: str
    config: ModelConfig
    files: Mapping[str, int] | None
    code: str | None
    context: Context

    def error(self, rule: str, field: FieldPath, message: str) -> Finding:
        return Finding(self.name, Severity.ERROR, rule, message, field)

    def warning(self, rule: str, field: FieldPath, message: str) -> Finding:
        return Finding(self.name, Severity.WARNING, rule, message, field)

    def error_if(self, certain: bool, rule: str, field: FieldPath, message: str) -> Finding:
        """An error if Triton is certain to refuse; otherwise a warning."""
        return (self.error if certain else self.warning)(rule, field, message)

    @property
    def is_ensemble(self) -> bool:
        return bool(self.config.platform == "ensemble" or self.config.HasField("ensemble_scheduling"))

    @cached_property
    def backend(self) -> str:
        """As stated, or as Triton would guess it. Empty if it cannot, or if the files are not visible."""
        config = self.config
        if config.backend:
            return str(config.backend)
        if config.platform.startswith("torch_"):
            return "pytorch"
        if config.platform or config.default_model_filename:
            by_file = FILE_BACKENDS.get(config.default_model_filename, "")
            return PLATFORM_BACKENDS.get(config.platform, by_file)
        for file, backend in FILE_BACKENDS.items():
            if any(self.has(f"{version}/{file}") for version in self.available):
                return backend
        return "" if self.files is None else self.name.partition(".")[2]

    @property
    def maybe_tensorrt(self) -> bool:
        unknown = not self.backend and not self.config.platform and self.files is None
        return unknown or self.backend == "tensorrt" or self.config.platform == "tensorrt_plan"

    @cached_property
    def completes(self) -> bool | None:
        """Whether the backend fills in what the config leaves out. None if that cannot be told."""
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
        """A config that lists both inputs and outputs is taken at its word, unless we know better."""
        if self.completes is False:
            return False
        adds = self.backend in _ADD_TO_DECLARED_TENSORS or (self.backend == "python" and self.completes)
        return bool(adds) or not self.declares_tensors

    @property
    def may_start_batching(self) -> bool:
        """max_batch_size is 0, but the backend may raise it."""
        if self.config.max_batch_size != 0 or self.completes is False:
            return False
        if self.backend == "python" and self.completes:
            return "set_max_batch_size" in (self.code or "")
        return not self.declares_tensors

    @cached_property
    def available(self) -> list[int]:
        return versions_in(self.files)

    @cached_property
    def versions(self) -> list[int] | None:
        """The versions that will be loaded, or None if that depends on files that are not visible."""
        if self.available:
            return select_versions(self.config, self.available)
        return list(self.config.version_policy.specific.versions) or None

    @cached_property
    def _paths(self) -> frozenset[str]:
        """Every file and folder, also the folders that a listing of an object store only implies."""
        splits = (path.rstrip("/").split("/") for path in self.files or ())
        return frozenset("/".join(parts[: end + 1]) for parts in splits for end in range(len(parts)))

    def has(self, path: str) -> bool:
        return posixpath.normpath(path) in self._paths

    def lacks(self, path: str) -> bool:
        """Certainly absent: the folder is visible, and the path stays inside it."""
        inside = not posixpath.normpath(path).startswith(("..", "/"))
        return self.files is not None and inside and not self.has(path)

    def size(self, path: str) -> int | None:
        return (self.files or {}).get(posixpath.normpath(path))


def shape(dims: Sequence[int]) -> str:
    return f"[{', '.join(map(str, dims[:16]))}{', ...' if len(dims) > 16 else ''}]"


def choices(wanted: str, known: Iterable[str]) -> str:
    """The mend for a name that refers to nothing."""
    names = list(known)[:200]
    if close := get_close_matches(wanted[:100], names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Use one of: {', '.join(names[:12])}." if names else "Declare it."


def fits(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes can be the same, with -1 for any size."""
    return len(one) == len(other) and all(a == b or -1 in (a, b) for a, b in zip(one, other, strict=True))
