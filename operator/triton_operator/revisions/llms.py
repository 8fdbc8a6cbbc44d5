"""Recognises vLLM and TensorRT-LLM models, which NVIDIA's own examples often declare with the Python backend."""

from collections.abc import Iterable
from copy import deepcopy

from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.engines import TENSORRT_LLM, VLLM

HEALTH_CHECK = "ENABLE_VLLM_HEALTH_CHECK"
_PARAMETERS = {HEALTH_CHECK: VLLM, "gpt_model_path": TENSORRT_LLM, "gpt_model_type": TENSORRT_LLM}


def engine_of(config: ModelConfig, imported: Iterable[str] = ()) -> str | None:
    """`imported` are the engines that the model's code imports."""
    if config.backend in (VLLM, TENSORRT_LLM):
        return str(config.backend)
    if config.backend not in ("python", "") or config.HasField("ensemble_scheduling"):
        return None
    signs = {*imported, *(engine for parameter, engine in _PARAMETERS.items() if parameter in config.parameters)}
    return min(signs, default=None)


def with_health_check(config: ModelConfig) -> ModelConfig:
    """Without it, a vLLM model whose engine has died stays ready, and fails every request."""
    if HEALTH_CHECK in config.parameters:
        return config
    changed = deepcopy(config)
    changed.parameters[HEALTH_CHECK].string_value = "true"
    return changed
