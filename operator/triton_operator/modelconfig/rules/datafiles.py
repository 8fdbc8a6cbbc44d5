"""Files of raw tensor data, which warm-ups and initial states both name."""

import re
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name
from triton_operator.modelconfig.rules.subject import Subject, shape


def data_file(model: Subject, rule: str, at: FieldPath, label: str, path: str, tensor: Message) -> Iterator[Finding]:
    if model.lacks(path):
        yield model.error(
            rule, at, f"{label} reads {path}, which is not in the model's folder. Add it, or use zero_data."
        )
        return
    size, needed = model.size(path), _byte_size(tensor)
    if size is not None and size < needed:
        yield model.error(
            rule,
            at,
            f"{label} needs {needed} bytes for {enum_name(tensor, 'data_type')} {shape(tensor.dims)}, but "
            f"{path} has only {size}. Write the whole tensor to it, as raw bytes.",
        )


def _byte_size(tensor: Message) -> int:
    """0 where the type and the shape do not tell, as with strings."""
    data_type = enum_name(tensor, "data_type")
    bits = re.search(r"\d+", data_type)
    size = int(bits.group()) // 8 if bits else int(data_type == "TYPE_BOOL")
    for dim in tensor.dims:
        size = min(size * max(dim, 0), 2**63)
    return size
