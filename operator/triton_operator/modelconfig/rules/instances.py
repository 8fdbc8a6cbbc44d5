"""Rules for instance groups, including whether a pod has the GPUs that they need."""

import re
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name
from triton_operator.modelconfig.rules.view import ModelView, shape

LLM_BACKENDS = ("vllm", "tensorrtllm")
_PREFER_GPUS = ("onnxruntime", "pytorch", "tensorflow")
_ASK_FOR_GPU = "Ask for nvidia.com/gpu in server.resources.limits"


def check(model: ModelView) -> Iterator[Finding]:
    if model.is_ensemble:
        return
    for index, group in enumerate(model.config.instance_group):
        at, label = ("instance_group", index), f"instance_group[{index}]"
        yield from _gpus(model, group, at, label)
        yield from _profiles(model, group, at, label)
        if group.count < 0:
            message = f"{label} has count {group.count}, which Triton replaces with its default. Use 1 or more."
            yield model.warning("instance-count", (*at, "count"), message)
    yield from _cpu_fallback(model)


def _gpus(model: ModelView, group: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    kind, have = enum_name(group, "kind"), model.context.gpus
    if group.gpus and kind in ("KIND_CPU", "KIND_MODEL"):
        message = f"{label} has kind {kind}, but lists gpus {shape(group.gpus)}. Remove gpus, or use KIND_GPU."
        yield model.error("instance-gpus", (*at, "gpus"), message)
    elif have == 0 and (group.gpus or kind == "KIND_GPU"):
        yield model.error("no-gpu", at, f"{label} needs a GPU, but the pod has none. {_ASK_FOR_GPU}, or use KIND_CPU.")
    elif group.gpus:
        # If the pod is unknown, a gap in the numbers suggests that they were chosen for a shared host.
        listed = {gpu for each in model.config.instance_group for gpu in each.gpus}
        count = len(listed) if have is None else have
        if absent := [gpu for gpu in group.gpus if not 0 <= gpu < count]:
            pod = "a pod sees only the GPUs that it asked for" if have is None else f"the pod has {have}"
            message = f"{label} lists GPU {absent[0]}, but {pod}, numbered from 0. Remove gpus to use all of them."
            yield model.error_if(have is not None or min(absent) < 0, "gpu-number", (*at, "gpus"), message)


def _profiles(model: ModelView, group: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    if group.profile and not model.maybe_tensorrt:
        message = f"{label} sets profile, which only TensorRT models support. Remove it."
        yield model.error("tensorrt-only", (*at, "profile"), message)
        return
    for profile in group.profile:
        # Triton reads the digits at the start, and ignores the rest.
        if not re.match(r"\s*\+?[0-9]", profile):
            message = f'{label} has the profile "{profile}". Use the number of a profile in the engine, as in "0".'
            yield model.error("instance-profile", (*at, "profile"), message)


def _cpu_fallback(model: ModelView) -> Iterator[Finding]:
    config = model.config
    kinds = {enum_name(group, "kind") for group in config.instance_group if not group.gpus}
    automatic = "KIND_AUTO" in kinds or not config.instance_group
    at = ("instance_group",)
    if automatic and model.context.gpus == 0:
        if model.backend == "tensorrt":
            yield model.error("no-gpu", at, f"TensorRT needs a GPU, but the pod has none. {_ASK_FOR_GPU}.")
        elif model.backend in _PREFER_GPUS:
            cause = f"the pod has no GPU, so this {model.backend} model silently falls back to the CPU."
            fix = f"{_ASK_FOR_GPU}, or choose the CPU with an instance_group of KIND_CPU."
            yield model.warning("cpu-fallback", at, f"{cause} {fix}")
    if model.backend in LLM_BACKENDS and model.context.gpus == 0:
        cause = f"the {model.backend} backend runs its engine on a GPU, but the pod has none."
        yield model.warning("no-gpu", ("backend",), f"{cause} {_ASK_FOR_GPU}.")
    only_cpu = {enum_name(group, "kind") for group in config.instance_group} == {"KIND_CPU"}
    if only_cpu and config.optimization.execution_accelerators.gpu_execution_accelerator:
        yield model.warning(
            "cpu-fallback",
            ("optimization", "execution_accelerators", "gpu_execution_accelerator"),
            "gpu_execution_accelerator has no effect, since every instance_group has kind KIND_CPU. "
            "Use KIND_GPU, or remove the accelerator.",
        )
