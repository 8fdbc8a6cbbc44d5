"""Turns input data into serialized requests, which may pass their tensors through shared memory."""

import math
import secrets
from dataclasses import dataclass, field
from typing import Any

from tritonclient.grpc import service_pb2

from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.config.schema import PerfFlags
from triton_operator.profiler.load.inputs import MAX_DATA_BYTES, Item, Streams
from triton_operator.profiler.variants import VariantError
from triton_operator.revisions.tensor_data import item_size
from triton_operator.triton import tensors

_ALIGNMENT = 64


@dataclass
class SharedMemoryRegion:
    """The contents of a shared-memory region. As in Perf Analyzer, all requests write their outputs to one place."""

    name: str = field(default_factory=lambda: f"tritonctl-{secrets.token_hex(8)}")
    data: bytearray = field(default_factory=bytearray)

    def add(self, tensor: Any, data: bytes) -> None:
        tensor.parameters["shared_memory_region"].string_param = self.name
        tensor.parameters["shared_memory_offset"].int64_param = len(self.data)
        tensor.parameters["shared_memory_byte_size"].int64_param = len(data)
        self.data += data + bytes(-len(data) % _ALIGNMENT)


def serialize_requests(
    config: ModelConfig, flags: PerfFlags, streams: Streams, items: int, region: SharedMemoryRegion | None
) -> list[list[bytes]]:
    """A request with several items repeats one item, since the items of a batch must have the same shape."""
    size = sum(len(tensor.data) for stream in streams for item in stream for tensor in item.values())
    if size * items > MAX_DATA_BYTES:
        raise VariantError(f"requests of {items} items take more than 512 MiB. Use less input-data, or fewer items.")
    common = service_pb2.ModelInferRequest(model_name=config.name)
    if flags.model_version is not None:
        common.model_version = str(flags.model_version)
    tensors.with_parameters(common, flags.request_parameter | {"triton_enable_empty_final_response": True})
    if region:
        for output in config.output:
            region.add(common.outputs.add(name=output.name), bytes(_output_size(output, flags) * items))
    return [[_request(common, config, item, items, region) for item in stream] for stream in streams]


def _output_size(output: Any, flags: PerfFlags) -> int:
    datatype = tensors.datatype_of(output.data_type)
    if -1 in output.dims or datatype == "BYTES":
        return flags.output_shared_memory_size
    return int(math.prod(output.dims)) * item_size(datatype)


def _request(common: Any, config: ModelConfig, item: Item, items: int, region: SharedMemoryRegion | None) -> bytes:
    request = service_pb2.ModelInferRequest()
    request.CopyFrom(common)
    shapes = {each.name for each in config.input if each.is_shape_tensor}
    for name, (datatype, shape, data) in item.items():
        batch = [items] if config.max_batch_size and name not in shapes else []
        tensor = request.inputs.add(name=name, datatype=datatype, shape=[*batch, *shape])
        if region:
            region.add(tensor, data * math.prod(batch))
        else:
            request.raw_input_contents.append(data * math.prod(batch))
    return bytes(request.SerializeToString())
