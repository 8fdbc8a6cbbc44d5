"""Rules for the model's name and backend, and for the settings that depend on nothing else."""

import re
from collections.abc import Iterator

from triton_operator.modelconfig import proto, templates
from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.openapi import METRIC_TAG
from triton_operator.modelconfig.rules.view import FILE_BACKENDS, PLATFORM_BACKENDS, ModelView

_MISSPELT_BACKENDS = {"onnx": "onnxruntime", "torch": "pytorch", "libtorch": "pytorch", "trt": "tensorrt"}


def check(model: ModelView) -> Iterator[Finding]:
    config = model.config
    if config.name and config.name != model.name:
        yield model.error(
            "name",
            ("name",),
            f'name is "{config.name}", but the model is loaded as "{model.name}", and Triton requires the two to '
            "match. Remove name from the config, or rename the model.",
        )
    if config.max_batch_size < 0:
        cause = f"max_batch_size is {config.max_batch_size}, but cannot be negative."
        fix = "Use 0 for a model that takes no batches."
        yield model.error("max-batch-size", ("max_batch_size",), f"{cause} {fix}")
    if not model.is_ensemble:
        yield from _backend(model)
    yield from _response_cache(model)
    yield from _metrics(model)
    yield from _placeholders(model)


def _backend(model: ModelView) -> Iterator[Finding]:
    platform, backend = model.config.platform, model.backend
    if not backend:
        yield from _no_backend(model)
        return
    paired = [name for name, owner in PLATFORM_BACKENDS.items() if owner == backend]
    newer_pytorch = backend == "pytorch" and platform.startswith("torch_")
    if platform and paired and platform not in paired and not newer_pytorch:
        cause = f'platform "{platform}" does not go with the {backend} backend.'
        fix = f'Use platform "{paired[0]}", or change the backend.'
        yield model.error("backend", ("platform",), f"{cause} {fix}")
    if meant := PLATFORM_BACKENDS.get(backend) or _MISSPELT_BACKENDS.get(backend):
        message = f'Triton ships no backend called "{backend}". Write backend: "{meant}".'
        yield model.warning("backend", ("backend",), message)


def _no_backend(model: ModelView) -> Iterator[Finding]:
    config = model.config
    if config.platform:
        meant = _MISSPELT_BACKENDS.get(config.platform, config.platform)
        cause = f'platform "{config.platform}" is unknown to Triton, and no backend is set.'
        fix = f'Write backend: "{meant}" in its place, or use one of: {", ".join(PLATFORM_BACKENDS)}.'
        yield model.error("backend", ("platform",), f"{cause} {fix}")
    elif config.default_model_filename or model.version_folders:
        yield model.error(
            "backend",
            ("backend",),
            "there is no backend, and Triton can guess one only from a model file with a standard name "
            f'({", ".join(FILE_BACKENDS)}). Set it, as in backend: "onnxruntime".',
        )


def _response_cache(model: ModelView) -> Iterator[Finding]:
    config = model.config
    if not config.response_cache.enable:
        return
    for excluded, what in (
        (config.HasField("sequence_batching"), "sequence_batching"),
        (config.model_transaction_policy.decoupled, "a decoupled model"),
    ):
        if excluded:
            message = f"response_cache is on, but Triton cannot cache the responses of {what}. Remove response_cache."
            yield model.error("response-cache", ("response_cache",), message)


def _metrics(model: ModelView) -> Iterator[Finding]:
    for key in sorted(model.config.metric_tags):
        if key and not re.fullmatch(METRIC_TAG, key):
            legal = re.sub(r"[^A-Za-z0-9_]", "_", key).lstrip("_") or "tag"
            cause = f'metric_tags key "{key}" is not a valid Prometheus label, and would crash Triton.'
            fix = f'Use letters, digits and inner underscores, as in "{legal}".'
            yield model.error("metric-tag", ("metric_tags", key), f"{cause} {fix}")
    for index, control in enumerate(model.config.model_metrics.metric_control):
        needs = {
            "metric_identifier.family": control.metric_identifier.family,
            "histogram_options.buckets": control.histogram_options.buckets,
        }
        for name in (name for name, value in needs.items() if not value):
            message = f"metric_control[{index}] has no {name}. Add it, or remove the entry."
            yield model.error("metric-control", ("model_metrics", "metric_control", index), message)


def _placeholders(model: ModelView) -> Iterator[Finding]:
    """A placeholder inside a string is valid syntax, and some backends even treat it as their default."""
    found = [
        (path, placeholder)
        for path, _, value in proto.walk(model.config)
        if isinstance(value, str)
        for placeholder in templates.placeholders_in(value)
    ]
    if found:
        yield model.error_if(
            any(path[0] in ("backend", "default_model_filename") for path, _ in found),
            "template",
            found[0][0],
            f"{templates.describe(placeholder for _, placeholder in found)}. Triton passes them on as they "
            "are. Put a value in place of each.",
        )
