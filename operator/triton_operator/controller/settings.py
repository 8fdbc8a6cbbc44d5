"""`server.logging` and `server.tracing`, which Triton takes while it runs and forgets when it restarts."""

from collections.abc import Sequence
from typing import Any

from triton_operator.api.server import ServerSpec
from triton_operator.triton.client import TritonClient
from triton_operator.workloads import flags


def wanted(spec: ServerSpec) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """A setting that the spec leaves out goes back to what Triton starts with."""
    tracing = _tracing_at_start(spec.args) | spec.tracing.dump()
    return (
        _logging_at_start(spec.args) | spec.logging.dump(),
        {name: value if isinstance(value, list) else [str(value)] for name, value in tracing.items()},
    )


def _logging_at_start(arguments: Sequence[str]) -> dict[str, Any]:
    def given(name: str) -> str:
        return flags.value_of(f"log-{name}", arguments) or ""

    verbose = given("verbose")
    return {
        "log_verbose_level": int(verbose) if verbose.isdecimal() else int(verbose.lower() in ("true", "on")),
        **{f"log_{kind}": given(kind).lower() not in ("false", "off", "0") for kind in ("info", "warning", "error")},
        "log_format": given("format") or "default",
    }


def _tracing_at_start(arguments: Sequence[str]) -> dict[str, Any]:
    """Each setting is a part of --trace-config, or has an older flag of its own."""
    options = [each.removeprefix("triton,").partition("=") for each in flags.values_of("trace-config", arguments)]

    def given(name: str) -> list[str]:
        return [value for key, _, value in options if key == name] or flags.values_of(f"trace-{name}", arguments)

    levels = {"TIMESTAMPS" if each.upper() in ("MIN", "MAX") else each.upper() for each in given("level")}
    return {
        "trace_level": sorted(levels - {"OFF", "FALSE"}) or ["OFF"],
        "trace_rate": given("rate")[-1:] or 1000,
        "log_frequency": given("log-frequency")[-1:] or 0,
    }


async def apply(triton: TritonClient, spec: ServerSpec) -> None:
    logging, tracing = wanted(spec)
    if changes := _changes(await triton.logging(), logging):
        await triton.set_logging(changes)
    if changes := _changes(await triton.tracing(), tracing):
        await triton.set_tracing(changes)


def _changes(present: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if present.get(name, value) != value}
