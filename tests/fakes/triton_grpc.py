"""Triton's gRPC service and metrics endpoint on top of FakeTriton, with the real protobuf messages."""

import asyncio
import struct

import grpc
from tritonclient.grpc import service_pb2 as pb

from triton_operator.api import names

KEY_HEADER = f"triton-grpc-protocol-{names.CONTROL_HEADER}"
RESTRICTED = ("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload", "LogSettings", "TraceSetting")

_LOG_TYPES = {bool: "bool_param", int: "uint32_param", str: "string_param"}


RpcError = grpc.aio.AioRpcError


def rpc_error(code, details):
    return RpcError(grpc.StatusCode[code], grpc.aio.Metadata(), grpc.aio.Metadata(), details)


async def call(triton, method, request, metadata, seconds):
    if method in RESTRICTED and dict(metadata or ()).get(KEY_HEADER) != triton.key:
        raise rpc_error("UNAVAILABLE", f"This protocol is restricted, expecting header '{KEY_HEADER}'")
    if method in ("RepositoryModelLoad", "RepositoryModelUnload"):
        return await _load_or_unload(triton, request.model_name, method == "RepositoryModelUnload", seconds)
    if method == "ModelStreamInfer":
        return await _infer(triton, request, seconds)
    return _METHODS[method](triton, request)


def metrics_text(triton):
    triton.count_requests()
    versions = {(name, number): loaded.statistics for name, number, loaded in _versions(triton)}
    return "".join(
        f'nv_inference_{metric}{{model="{name}",version="{number}"}} {int(value)}\n'
        for (name, number), counters in (dict.fromkeys(triton.unloading) | versions).items()
        for metric, value in (
            ("pending_request_count", counters.backlog if counters else 0),
            ("queue_duration_us", counters.queue_seconds * 1e6 if counters else 0),
        )
    )


def _versions(triton):
    return [(name, n, loaded) for name, versions in triton.ready_models().items() for n, loaded in versions.items()]


def _find(triton, name, version):
    versions = triton.ready_models().get(name, {})
    return versions.get(int(version) if version else max(versions, default=0))


async def _load_or_unload(triton, model, is_unload, seconds):
    result = asyncio.get_running_loop().create_future()
    triton.submit(model, result.set_result, is_unload=is_unload)
    await asyncio.wait([result], timeout=seconds)
    if not result.done():
        raise rpc_error("DEADLINE_EXCEEDED", "Deadline Exceeded")
    if result.result() is None:
        raise rpc_error("UNAVAILABLE", "Socket closed")
    if result.result():
        raise rpc_error("INVALID_ARGUMENT", result.result())
    return pb.RepositoryModelUnloadResponse() if is_unload else pb.RepositoryModelLoadResponse()


async def _infer(triton, request, seconds):
    """A model that works returns its input. Warm-up samples are the requests whose input is zero."""
    name, data = request.model_name, request.raw_input_contents[0]
    if (loaded := _find(triton, name, request.model_version)) is None:
        return pb.ModelStreamInferResponse(error_message=f"Request for unknown model: '{name}' is not found")
    if triton.lacks_callee(name, version := int(request.model_version or -1)):
        return pb.ModelStreamInferResponse(error_message="TritonModelException: the callee is not ready")
    behavior = triton.behavior_of(name, version)
    if behavior == "resets":
        raise rpc_error("UNAVAILABLE", "Connection reset")
    if behavior == "stuck":
        await asyncio.sleep(seconds)
        raise rpc_error("DEADLINE_EXCEEDED", "Deadline Exceeded")
    if behavior == "chokes" and not any(data):
        loaded.statistics.failures += 1
        return pb.ModelStreamInferResponse(error_message="ZeroDivisionError: division by zero")
    loaded.statistics.successes += 1
    response = pb.ModelInferResponse(raw_output_contents=[struct.pack("f", -1) if behavior == "wrong" else data])
    response.outputs.add(name="OUT", datatype="FP32", shape=request.inputs[0].shape)
    return pb.ModelStreamInferResponse(infer_response=response)


def _index(triton, _):
    models = [{"name": name, "version": str(number), "state": "READY"} for name, number, _ in _versions(triton)]
    models += [
        {"name": name, "version": str(number), "state": "UNLOADING"}
        for name, number in triton.unloading
        if triton.has_folder(name)
    ]
    return pb.RepositoryIndexResponse(models=models)


def _config(triton, request):
    if (loaded := _find(triton, request.name, request.version)) is None:
        raise rpc_error("NOT_FOUND", f"Request for unknown model: '{request.name}' is not found")
    response = pb.ModelConfigResponse()
    response.config.ParseFromString(loaded.config.SerializeToString())
    for group in response.config.instance_group:
        if group.kind == group.KIND_AUTO:
            group.kind = group.KIND_GPU if triton.finds_gpu else group.KIND_CPU
    return response


def _statistics(triton, _):
    triton.count_requests()
    response = pb.ModelStatisticsResponse()
    for name, number, loaded in _versions(triton):
        model, counters = response.model_stats.add(name=name, version=str(number)), loaded.statistics
        if counters.successes or counters.failures:
            count, requests = int(counters.successes), model.inference_stats
            queued, computed = int(counters.queue_seconds * 1e9), int(counters.compute_seconds * 1e9)
            model.execution_count, requests.fail.count = count, int(counters.failures)
            requests.success.count, requests.success.ns = count, queued + computed
            requests.queue.count, requests.queue.ns = count, queued
            requests.compute_infer.ns = model.batch_stats.add(batch_size=1).compute_infer.ns = computed
    return response


def _log_settings(triton, request):
    if request.settings and triton.settings_error:
        raise rpc_error("INVALID_ARGUMENT", triton.settings_error)
    for name, value in request.settings.items():
        triton.logging[name] = getattr(value, value.WhichOneof("parameter_choice"))
    return pb.LogSettingsResponse(settings={name: {_LOG_TYPES[type(v)]: v} for name, v in triton.logging.items()})


def _trace_settings(triton, request):
    if request.settings and triton.settings_error:
        raise rpc_error("INVALID_ARGUMENT", triton.settings_error)
    triton.tracing |= {name: list(value.value) for name, value in request.settings.items()}
    return pb.TraceSettingResponse(settings={name: {"value": value} for name, value in triton.tracing.items()})


_METHODS = {
    "ServerMetadata": lambda triton, _: pb.ServerMetadataResponse(version=triton.version),
    "ModelReady": lambda triton, asked: pb.ModelReadyResponse(ready=bool(_find(triton, asked.name, asked.version))),
    "RepositoryIndex": _index,
    "ModelConfig": _config,
    "ModelStatistics": _statistics,
    "LogSettings": _log_settings,
    "TraceSetting": _trace_settings,
}
