"""Rules for warm-up samples. A sample that fails while it runs can crash Triton."""

from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name
from triton_operator.modelconfig.rules.files import data_file
from triton_operator.modelconfig.rules.view import ModelView, fits, shape, suggest_name


def check(model: ModelView) -> Iterator[Finding]:
    if model.is_ensemble:
        return
    for index, sample in enumerate(model.config.model_warmup):
        at = ("model_warmup", index)
        label = f'model_warmup "{sample.name}"' if sample.name else f"model_warmup[{index}]"
        if sample.batch_size == 0:
            cause = f"{label} has batch_size 0, or none, so Triton silently skips it."
            fix = "Use batch_size: 1, also on a model that takes no batches."
            yield model.warning("warmup-skipped", (*at, "batch_size"), f"{cause} {fix}")
            continue
        yield from _batch_size(model, sample, at, label)
        yield from _names(model, sample, at, label)
        for name in sorted(sample.inputs):
            yield from _input(model, name, sample.inputs[name], (*at, "inputs", name), label)


def _batch_size(model: ModelView, sample: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    size, limit = sample.batch_size, model.config.max_batch_size
    if size <= max(1, limit):
        return
    if model.may_start_batching:
        cause = "max_batch_size is 0, and Triton can crash unless the backend raises it that far"
    elif limit == 0:
        cause = "max_batch_size is 0, so the model takes no batches"
    else:
        cause = f"max_batch_size is {limit}, so no batch can be that large"
    yield model.error_if(
        not model.may_start_batching,
        "warmup-batch-size",
        (*at, "batch_size"),
        f"{label} has batch_size {size}, but {cause}. To run the sample {size} times, use batch_size: 1 "
        f"and count: {size}.",
    )


def _names(model: ModelView, sample: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    config = model.config
    missing = [each.name for each in config.input if not each.optional and each.name not in sample.inputs]
    if missing:
        message = f"{label} has no data for {', '.join(missing)}, which every request needs. Add it to inputs."
        yield model.error("warmup-input", (*at, "inputs"), message)
    if model.may_gain_tensors:
        return
    known = [
        *(each.name for each in config.input),
        *(each.name for each in config.sequence_batching.control_input),
        *(each.input_name for each in config.sequence_batching.state),
        *(name for each in config.batch_input for name in each.target_name),
    ]
    for name in sorted(set(sample.inputs).difference(known)):
        message = f'{label} has data for "{name}", which is not an input of the model. {suggest_name(name, known)}'
        yield model.warning("warmup-unknown-input", (*at, "inputs", name), message)


def _input(model: ModelView, name: str, data: Message, at: FieldPath, sample: str) -> Iterator[Finding]:
    label = f'input "{name}" of {sample}'
    declared = next((tensor for tensor in model.config.input if tensor.name == name), None)
    if declared and declared.data_type and declared.data_type != data.data_type:
        wanted = enum_name(declared, "data_type")
        message = f"{label} has data_type {enum_name(data, 'data_type')}, but the model takes {wanted}. Use {wanted}."
        yield model.error("warmup-input", (*at, "data_type"), message)
    if any(size < 0 for size in data.dims):
        message = f"{label} has dims {shape(data.dims)}, but a sample has a fixed size. Put a number in place of -1."
        yield model.error("warmup-input", (*at, "dims"), message)
    elif declared and declared.dims and not fits(data.dims, declared.dims):
        cause = f"{label} has dims {shape(data.dims)}, but the model takes {shape(declared.dims)}."
        fix = "Use that shape; batch_size adds the batch dimension."
        yield model.error("warmup-input", (*at, "dims"), f"{cause} {fix}")
    if not data.WhichOneof("input_data_type"):
        message = f"{label} has no data. Add zero_data: true, random_data: true or an input_data_file."
        yield model.error("warmup-data", at, message)
    elif data.HasField("input_data_file"):
        path = f"warmup/{data.input_data_file}"
        yield from data_file(model, "warmup-data", (*at, "input_data_file"), label, path, data)
