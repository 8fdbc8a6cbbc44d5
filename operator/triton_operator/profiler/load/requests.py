"""Items as serialized requests, with their tensors inside or in shared memory."""

import math
from dataclasses import dataclass, field
from typing import Any

from tritonclient.grpc import service_pb2

from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.config.flags import Flags
from triton_operator.profiler.load.inputs import LARGEST, Item, Streams
from triton_operator.profiler.variants import VariantError
from triton_operator.triton import tensors

_ALIGNMENT = 64


@dataclass
class Region:
    """The contents of a shared-memory region. As in perf_analyzer, all requests write their outputs to one place."""

    name: str
    data: bytearray = field(default_factory=bytearray)

    def place(self, tensor: Any, data: bytes) -> None:
        tensor.parameters["shared_memory_region"].string_param = self.name
        tensor.parameters["shared_memory_offset"].int64_param = len(self.data)
        tensor.parameters["shared_memory_byte_size"].int64_param = len(data)
        self.data += data + bytes(-len(data) % _ALIGNMENT)


def serialized(
    config: ModelConfig, flags: Flags, streams: Streams, items: int, region: Region | None
) -> list[list[bytes]]:
    """A request of several items repeats one, since those of a batch must have the same shape."""
    size = sum(len(tensor.data) for stream in streams for item in stream for tensor in item.values())
    if size * items > LARGEST:
        raise VariantError(f"requests of {items} items take more than 512 MiB. Give less input-data, or fewer items.")
    common = service_pb2.ModelInferRequest(model_name=config.name)
    if flags.model_version is not None:
        common.model_version = str(flags.model_version)
    common.parameters["triton_enable_empty_final_response"].bool_param = True
    if region:
        for output in config.output:
            region.place(common.outputs.add(name=output.name), bytes(_room(output, flags) * items))
    return [[_request(common, config, item, items, region) for item in stream] for stream in streams]


def _room(output: Any, flags: Flags) -> int:
    datatype = tensors.datatype_of(output.data_type)
    if -1 in output.dims or datatype == "BYTES":
        return flags.output_shared_memory_size
    return int(math.prod(output.dims)) * tensors.item_size(datatype)


def _request(common: Any, config: ModelConfig, item: Item, items: int, region: Region | None) -> bytes:
    request = service_pb2.ModelInferRequest()
    request.CopyFrom(common)
    shapes = {each.name for each in config.input if each.is_shape_tensor}
    for name, (datatype, shape, data) in item.items():
        batch = [items] if config.max_batch_size and name not in shapes else []
        tensor = request.inputs.add(name=name, datatype=datatype, shape=[*batch, *shape])
        if region:
            region.place(tensor, data * math.prod(batch))
        else:
            request.raw_input_contents.append(data * math.prod(batch))
    return bytes(request.SerializeToString())
