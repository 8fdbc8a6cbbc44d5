"""Rules for inputs and outputs, their reshapes, and the batch inputs and outputs that refer to them."""

from collections.abc import Iterator, Sequence

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name, pb
from triton_operator.modelconfig.rules.view import ModelView, shape, suggest_name


def check(model: ModelView) -> Iterator[Finding]:
    for side in ("input", "output"):
        seen = set()
        for index, tensor in enumerate(getattr(model.config, side)):
            at = (side, index)
            label = f'{side} "{tensor.name}"' if tensor.name else f"{side}[{index}]"
            yield from _required(model, tensor, at, label)
            yield from _shapes(model, tensor, at, label)
            yield from _format(model, tensor, at, label)
            if tensor.name and tensor.name in seen:
                yield model.warning("tensor-repeated", at, f"{label} is declared twice. Rename or remove one.")
            seen.add(tensor.name)
    yield from _batch_inputs(model)
    yield from _batch_outputs(model)


def _required(model: ModelView, tensor: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    if not tensor.name:
        yield model.error("tensor-incomplete", at, f"{label} has no name. Add the name that the model uses.")
    if model.auto_completes:
        return
    unless = "" if model.auto_completes is False else ", unless the model fills it in itself"
    for field, example in (("data_type", "TYPE_FP32"), ("dims", "[1]")):
        if not getattr(tensor, field):
            message = f"{label} has no {field}, which Triton needs{unless}. Add it, as in {field}: {example}."
            yield model.error_if(model.auto_completes is False, "tensor-incomplete", at, message)


def _shapes(model: ModelView, tensor: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    dims, reshape = tensor.dims, tensor.reshape.shape
    legal = True
    for field, sizes in (("dims", dims), ("reshape", reshape)):
        if wrong := [size for size in sizes if size < 1 and size != -1]:
            legal = False
            cause = f"{label} has a dimension of {wrong[0]} in {field} {shape(sizes)}."
            fix = "Use a size of at least 1, or -1 for any size."
            yield model.error("tensor-dims", (*at, field), f"{cause} {fix}")
    if not tensor.HasField("reshape"):
        return
    if not reshape and model.config.max_batch_size == 0:
        reads_batching_from_model = model.auto_completes and model.backend in ("tensorrt", "tensorflow")
        yield model.error_if(
            not (model.may_start_batching or reads_batching_from_model),
            "reshape-scalar",
            (*at, "reshape"),
            f"{label} has an empty reshape, which makes it a scalar, and Triton allows those only in a "
            "batch. Set max_batch_size above 0, or remove the reshape.",
        )
    if legal and dims and (mismatch := _reshape_mismatch(dims, reshape)):
        message = f"{label} has dims {shape(dims)} and reshape {shape(reshape)}, {mismatch}"
        yield model.error("reshape", (*at, "reshape"), message)


def _reshape_mismatch(dims: Sequence[int], reshape: Sequence[int]) -> str | None:
    before, after = _fixed_run_sizes(dims), _fixed_run_sizes(reshape)
    if before == after:
        return None
    if len(before) != len(after):
        return "with different numbers of variable-size dimensions. Give both equally many -1 entries."
    if len(before) > 1:
        return (
            f"whose fixed parts around the -1 entries differ in size: {shape(before)} against "
            f"{shape(after)}. Make each part hold equally many elements."
        )
    return f"which hold different numbers of elements: {before[0]} against {after[0]}. Make them equal."


def _fixed_run_sizes(dims: Sequence[int]) -> list[int]:
    """Count the elements in each run of fixed sizes: [2, 4, -1, 6] gives [8, 6]."""
    counts = [1]
    for size in dims:
        if size == -1:
            counts.append(1)
        else:
            counts[-1] = min(counts[-1] * size, 2**63)
    return counts


def _format(model: ModelView, tensor: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    for flag in ("is_shape_tensor", "is_non_linear_format_io"):
        if getattr(tensor, flag) and not model.maybe_tensorrt:
            message = f"{label} sets {flag}, which only TensorRT models support. Remove it."
            yield model.error("tensorrt-only", (*at, flag), message)
    for field in ("format", "is_non_linear_format_io"):
        if getattr(tensor, field, None) and len(tensor.dims) not in (0, 3):
            what = enum_name(tensor, field) if field == "format" else field
            cause = f"{label} has dims {shape(tensor.dims)}, but {what} needs exactly 3."
            fix = f"Remove {field}, or leave the batch dimension out of dims."
            yield model.error("tensor-format", (*at, field), f"{cause} {fix}")


def _batch_inputs(model: ModelView) -> Iterator[Finding]:
    for index, entry in enumerate(model.config.batch_input):
        yield from _source_input(model, entry, "batch_input", index)
        if entry.data_type not in (pb.TYPE_INT32, pb.TYPE_FP32):
            cause = f"batch_input[{index}] has data_type {enum_name(entry, 'data_type')}."
            fix = "Use TYPE_INT32 or TYPE_FP32."
            yield model.error("batch-input", ("batch_input", index, "data_type"), f"{cause} {fix}")


def _batch_outputs(model: ModelView) -> Iterator[Finding]:
    for index, entry in enumerate(model.config.batch_output):
        yield from _source_input(model, entry, "batch_output", index)
        at = ("batch_output", index, "target_name")
        yield from _unknown_tensors(model, "batch-output", at, entry.target_name, "output")
        if len(set(entry.target_name)) < len(entry.target_name):
            yield model.error("batch-output", at, f"batch_output[{index}] has the same target_name twice. Keep one.")


def _source_input(model: ModelView, entry: Message, field: str, index: int) -> Iterator[Finding]:
    rule, at = field.replace("_", "-"), (field, index, "source_input")
    if (count := len(entry.source_input)) != 1:
        yield model.error(rule, at, f"{field}[{index}] has {count} entries in source_input. Give it exactly one.")
    yield from _unknown_tensors(model, rule, at, entry.source_input, "input")


def _unknown_tensors(model: ModelView, rule: str, at: FieldPath, names: Sequence[str], side: str) -> Iterator[Finding]:
    declared = [tensor.name for tensor in getattr(model.config, side)]
    if not declared and model.may_gain_tensors:
        return
    for name in names:
        if name not in declared:
            cause = f'{at[0]}[{at[1]}] has the unknown {at[2]} "{name}": the model has no such {side}.'
            fix = suggest_name(name, declared)
            yield model.error_if(not model.may_gain_tensors, rule, at, f"{cause} {fix}")
