"""`server.logging` and `server.tracing`, which Triton takes while it runs and forgets when it restarts."""

from typing import Any

from triton_operator.api.server import Server as ServerSpec
from triton_operator.triton.server import Server
from triton_operator.workloads.flags import flag_name

_LOG_DEFAULTS = {
    "log_verbose_level": 0,
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_format": "default",
}
_TRACE_DEFAULTS = {"trace_level": ["OFF"], "trace_rate": 1000, "log_frequency": 0}


def wanted(spec: ServerSpec) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """A setting that the spec leaves out goes back to Triton's default, unless a flag may have set it."""

    def defaults(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
        return {} if any(flag_name(argument).startswith(prefix) for argument in spec.args) else values

    tracing = defaults("trace-", _TRACE_DEFAULTS) | spec.tracing.dump()
    return (
        defaults("log-", _LOG_DEFAULTS) | spec.logging.dump(),
        {name: value if isinstance(value, list) else [str(value)] for name, value in tracing.items()},
    )


async def apply(server: Server, spec: ServerSpec) -> None:
    logging, tracing = wanted(spec)
    if changes := _changes(await server.logging(), logging):
        await server.set_logging(changes)
    if changes := _changes(await server.tracing(), tracing):
        await server.set_tracing(changes)


def _changes(present: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if present.get(name, value) != value}
