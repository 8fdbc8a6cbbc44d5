"""Triton's command line: the operator's flags, and the users' flags that would undo them."""

from collections.abc import Sequence

from triton_operator.api import names

KEY_VARIABLE = "TRITON_OPERATOR_KEY"
EXIT_TIMEOUT = 30  # Triton's default for --exit-timeout-secs
MAX_EXIT_TIMEOUT = 2**31 - 1  # Triton reads it as a 32-bit integer

_RESTRICTED = f"model-repository,trace,logging,shared-memory:{names.CONTROL_HEADER}=$({KEY_VARIABLE})"

# Without it, a new instance takes waiting requests before its own start-up, and its load ends only when the queue is
# empty: never, just when instances are needed. With no resources in the configs, it limits nothing.
RATE_LIMITER = "--rate-limit=execution_count"

# By default Triton hangs up on more than one in five minutes.
ALLOW_PINGS = f"--grpc-http2-min-recv-ping-interval-without-data={names.PING_GAP_MS}"

# A profiler's server answers only inside its pod, and refreshes its gauges within a short measurement.
FOR_PROFILING = (
    "--allow-http=false",
    "--grpc-address=127.0.0.1",
    "--allow-metrics=true",
    "--metrics-address=127.0.0.1",
    "--metrics-interval-ms=250",
)

_RESERVED = {
    "the operator decides which models are loaded": (
        "model-repository", "model-store", "model-control-mode", "load-model", "repository-poll-secs",
        "model-config-name", "model-namespacing", "exit-on-error",
    ),
    "only the operator may control a server": (
        "grpc-restricted-protocol", "http-restricted-api", "allow-sagemaker", "allow-vertex-ai",
    ),
    "the operator and the Service reach Triton on its usual ports, without TLS": (
        "allow-grpc", "grpc-port", "grpc-address", "grpc-use-ssl", "grpc-use-ssl-mutual",
        "http-port", "http-address", "metrics-port",
    ),
    "it is derived from rollout.drain, so that gRPC clients leave a pod before it stops": (
        "grpc-max-connection-age",
    ),
    "the operator pings Triton during a load, to notice a lost connection": (
        "grpc-http2-min-recv-ping-interval-without-data",
    ),
}  # fmt: skip


def flag_name(argument: str) -> str:
    return argument.removeprefix("--").partition("=")[0] if argument.startswith("--") else ""


def why_reserved(argument: str) -> str | None:
    """Why a flag is refused. Triton takes any unambiguous start of a flag's name for the flag."""
    given = flag_name(argument)
    for why, flags in _RESERVED.items():
        if given and any(flag.startswith(given) for flag in flags):
            return why
    return None


def values_of(flag: str, arguments: Sequence[str]) -> list[str]:
    """The value of each `--flag=value` or `--flag value`, or "" for a bare flag."""
    return [
        argument.partition("=")[2] or ("" if following.startswith("--") else following)
        for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False)
        if flag_name(argument) == flag
    ]


def value_of(flag: str, arguments: Sequence[str]) -> str | None:
    """The flag's last value, which is the one that Triton uses."""
    return next(reversed(values_of(flag, arguments)), None)


def auto_completes(arguments: Sequence[str]) -> bool:
    strict = (value_of("strict-model-config", arguments) or "").lower() in ("true", "on", "1")
    return not strict and value_of("disable-auto-complete-config", arguments) is None


def limits_rate(arguments: Sequence[str]) -> bool:
    return (value_of("rate-limit", arguments) or "").lower() != "off"


def exit_timeout(arguments: Sequence[str]) -> int:
    """A number that is too large for Triton comes back as MAX_EXIT_TIMEOUT + 1."""
    value = value_of("exit-timeout-secs", arguments) or ""
    return int(min(float(value), MAX_EXIT_TIMEOUT + 1)) if value.isdecimal() else EXIT_TIMEOUT


def command_line(drain: float, needed: Sequence[str], users: Sequence[str]) -> list[str]:
    flags = [
        f"--model-repository=/{names.MODELS}",
        "--model-control-mode=explicit",
        "--strict-readiness=false",  # strict readiness is false during every load, and after a failed one
        f"--grpc-restricted-protocol={_RESTRICTED}",
        f"--http-restricted-api={_RESTRICTED}",
        ALLOW_PINGS,
    ]
    if drain:
        # Clients must have reconnected, and so found another pod, well before the drain ends.
        flags.append(f"--grpc-max-connection-age={max(1, int(drain * 1000 * 3 / 8))}")
    return [*flags, *map(literal, [*needed, *users])]


def literal(text: str) -> str:
    """The kubelet would expand $(NAME), to the control key or to a refused flag."""
    return text.replace("$", "$$")
