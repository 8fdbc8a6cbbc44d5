"""Triton's command line: the operator's flags, and the users' flags that would undo them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.server import EnvVar

KEY_VARIABLE = "TRITON_OPERATOR_KEY"
EXIT_TIMEOUT = 30  # Triton's default for --exit-timeout-secs
MAX_EXIT_TIMEOUT = 2**31 - 1  # Triton reads it as a 32-bit integer

# Each of these flags puts groups of calls behind a key. They add up, and Triton exits if two name the same group.
HTTP_RESTRICTION, GRPC_RESTRICTION = "http-restricted-api", "grpc-restricted-protocol"
_RESTRICTION_FLAGS = {"http-r": HTTP_RESTRICTION, "grpc-re": GRPC_RESTRICTION}  # by their shortest abbreviations
_CONTROL_GROUPS = ("model-repository", "trace", "logging", "shared-memory")
_CLIENT_GROUPS = ("inference", "metadata", "statistics", "health", "model-config")
_AGENT_GROUPS = ("health", "model-config")
_CONTROL_KEY = f"{names.CONTROL_HEADER}=$({KEY_VARIABLE})"
_RESTRICTED = f"{','.join(_CONTROL_GROUPS)}:{_CONTROL_KEY}"
_NO_GRPC_CLIENTS = f"--{GRPC_RESTRICTION}=inference:{_CONTROL_KEY}"
_VARIABLE = re.compile(r"\$\(([^()$]+)\)")

# Without it, a new instance takes waiting requests before its own start-up, and its load ends only when the queue is
# empty: never, just when instances are needed. With no resources in the configs, it limits nothing.
RATE_LIMITER = "--rate-limit=execution_count"

# By default Triton hangs up on more than one in five minutes.
ALLOW_PINGS = f"--grpc-http2-min-recv-ping-interval-without-data={names.PING_GAP_MS}"

# For a server whose gRPC clients all come through a proxy, which leaves a pod by itself. Traefik now and then fails
# the request that it sends just as Triton retires the connection.
KEEP_CONNECTIONS = "--grpc-max-connection-age=0"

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
    "that endpoint would let anybody load and unload models": ("allow-sagemaker", "allow-vertex-ai"),
    "the operator and the Service reach Triton on its usual ports, without TLS": (
        "allow-grpc", "grpc-port", "grpc-address", "grpc-use-ssl", "grpc-use-ssl-mutual",
        "http-port", "http-address", "metrics-port",
    ),
    "keys can only be set in an InferenceModel's server.args, with the flag's whole name": (
        GRPC_RESTRICTION, HTTP_RESTRICTION,
    ),
    "it is derived from rollout.drain, so that gRPC clients leave a pod before it stops (behind a proxy, "
    f"{KEEP_CONNECTIONS} is allowed)": (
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
        if given and argument != KEEP_CONNECTIONS and any(flag.startswith(given) for flag in flags):
            return why
    return None


@dataclass(frozen=True)
class _Restriction:
    """A flag that puts groups of calls behind a key. Its value is GROUP,GROUP:HEADER=KEY."""

    flag: str
    groups: tuple[str, ...]
    header: str
    key: str

    @property
    def argument(self) -> str:
        """For the kubelet, which expands the key's variables and nothing else."""
        parts = enumerate(_VARIABLE.split(self.key))
        key = "".join(f"$({part})" if index % 2 else literal(part) for index, part in parts)
        return f"--{self.flag}={literal(','.join(self.groups))}:{literal(self.header)}={key}"


def _split(arguments: Sequence[str]) -> tuple[dict[int, _Restriction], dict[int, str]]:
    """The restrictions and the other arguments, by their positions."""
    restrictions, others, remaining = {}, {}, enumerate(arguments)
    for index, argument in remaining:
        given = flag_name(argument)
        meant = [flag for start, flag in _RESTRICTION_FLAGS.items() if given.startswith(start)]
        if not meant or not meant[0].startswith(given):
            others[index] = argument
            continue
        value = argument.partition("=")[2] if "=" in argument else next(remaining, (0, ""))[1]
        groups, _, pair = value.partition(":")
        header, _, key = pair.partition("=")
        restrictions[index] = _Restriction(meant[0], tuple(groups.split(",")), header, key)
    return restrictions, others


def argument_errors(arguments: Sequence[str], env: Sequence[EnvVar]) -> Iterator[tuple[int, str]]:
    """The position of each refused argument, with what it is, why, and the fix. No message has a key in it."""
    restrictions, others = _split(arguments)
    for index, argument in others.items():
        if why := why_reserved(argument):
            yield index, f"--{flag_name(argument)}, but {why}; remove it"
    for index, each in restrictions.items():
        earlier = [other for at, other in restrictions.items() if at < index and other.flag == each.flag]
        if why := _format_error(each) or _group_error(each, earlier) or _key_error(each, env):
            yield index, f"--{each.flag}, but {why}"


def _format_error(restriction: _Restriction) -> str | None:
    if not (restriction.header and restriction.key):
        return f"its value is not GROUPS:HEADER=KEY; write it like --{restriction.flag}=inference:api-key=KEY"
    if not re.fullmatch(r"[\w.-]+", restriction.header, re.ASCII):
        return "no client could send its header; name that with only letters, digits, '-', '_' and '.'"
    if restriction.flag == GRPC_RESTRICTION and re.search("[A-Z]|-bin$", restriction.header):
        return "over gRPC a header must be in lower case, and not end in -bin; name it like api-key"
    if not re.fullmatch("[!-~]([ -~]*[!-~])?", restriction.key):
        return "no client could send its key; use printable ASCII, with no space at either end"
    return None


def _group_error(restriction: _Restriction, earlier: Sequence[_Restriction]) -> str | None:
    taken = [group for each in earlier for group in each.groups]
    for group in restriction.groups:
        if group in _CONTROL_GROUPS:
            return (
                f"{group} is already behind the operator's control key, and Triton takes one key for each group; "
                f"remove {', '.join(each for each in restriction.groups if each in _CONTROL_GROUPS)} from it"
            )
        if group not in _CLIENT_GROUPS:
            return f"Triton has no group {group[:30]!r}; use {', '.join(_CLIENT_GROUPS)}"
        if group in taken:
            return f"{group} is named twice, and Triton takes one key for each group; name it once"
        if restriction.flag == GRPC_RESTRICTION and group in _AGENT_GROUPS:
            return (
                f"the pod's readiness probe and watchdog make the {group} calls over gRPC, without your key; "
                f"remove {group} from it, and leave those calls out of your Ingress or GRPCRoute"
            )
        taken.append(group)
    if any(each.header.lower() == restriction.header.lower() and each.key != restriction.key for each in earlier):
        return f"the header {restriction.header} already has another key; give each key a header of its own"
    return None


def _key_error(restriction: _Restriction, env: Sequence[EnvVar]) -> str | None:
    variables = _VARIABLE.findall(restriction.key)
    if restriction.argument == _NO_GRPC_CLIENTS:
        return None
    if restriction.header.lower() == names.CONTROL_HEADER or KEY_VARIABLE in variables:
        return f"the control key and its header are the operator's; use your own, or exactly {_NO_GRPC_CLIENTS}"
    if variables and restriction.flag == GRPC_RESTRICTION:
        return (
            "the operator needs a gRPC key for its own calls, such as checks, and cannot read your Secrets; write "
            f"the key itself, or if no client uses gRPC, close it with {_NO_GRPC_CLIENTS}"
        )
    # The kubelet leaves $(NAME) as it is when there is no such variable, and that text would then be the key.
    references = {each.name: (each.value_from or {}).get("secretKeyRef") for each in env}
    for name in variables:
        if not isinstance(reference := references.get(name), dict) or reference.get("optional"):
            return f"its key uses $({name}); give server.env a variable {name} from a secretKeyRef that is not optional"
    return None


def restricted_reads(arguments: Sequence[str]) -> list[str]:
    """The groups of calls other than inference that a user has put behind a key."""
    groups = {group for each in _split(arguments)[0].values() for group in each.groups}
    return [group for group in _CLIENT_GROUPS if group in groups and group != "inference"]


def without_control_groups(argument: str) -> str | None:
    """A restriction of another Triton's, less the groups that the operator restricts itself. None if none is left."""
    flag, _, value = argument.partition("=")
    groups, colon, pair = value.partition(":")
    kept = [group for group in groups.split(",") if group not in _CONTROL_GROUPS]
    return f"{flag}={','.join(kept)}{colon}{pair}" if kept else None


def _restrictions_of(pod: Json) -> list[_Restriction]:
    containers = (each for each in pod.get("spec", {}).get("containers", []) if each["name"] == names.TRITON)
    return list(_split([argument for each in containers for argument in each.get("args", [])])[0].values())


def is_closed_to_grpc_clients(pod: Json) -> bool:
    """Whether inference over gRPC needs the control key."""
    return any(each.argument == _NO_GRPC_CLIENTS for each in _restrictions_of(pod))


def grpc_keys(pod: Json) -> dict[str, str]:
    """The user's keys that a server pod asks for over gRPC, by header. Pods differ while a new key is rolled out."""
    return {
        each.header: each.key.replace("$$", "$")
        for each in _restrictions_of(pod)
        if each.flag == GRPC_RESTRICTION and each.header != names.CONTROL_HEADER and not _format_error(each)
    }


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


def serves_http(arguments: Sequence[str]) -> bool:
    return (value_of("allow-http", arguments) or "").lower() not in ("false", "off", "0")


def limits_rate(arguments: Sequence[str]) -> bool:
    return (value_of("rate-limit", arguments) or "").lower() != "off"


def exit_timeout(arguments: Sequence[str]) -> int:
    """A number that is too large for Triton comes back as MAX_EXIT_TIMEOUT + 1."""
    value = value_of("exit-timeout-secs", arguments) or ""
    return int(min(float(value), MAX_EXIT_TIMEOUT + 1)) if value.isdecimal() else EXIT_TIMEOUT


def command_line(drain: float, needed: Sequence[str], users: Sequence[str]) -> list[str]:
    restrictions, others = _split(users)
    flags = [
        f"--model-repository=/{names.MODELS}",
        "--model-control-mode=explicit",
        "--strict-readiness=false",  # strict readiness is false during every load, and after a failed one
        f"--{GRPC_RESTRICTION}={_RESTRICTED}",
        f"--{HTTP_RESTRICTION}={_RESTRICTED}",
        *(each.argument for each in restrictions.values()),  # here, no flag that lacks its value can swallow one
        ALLOW_PINGS,
    ]
    if drain:
        # Clients must have reconnected, and so found another pod, well before the drain ends.
        flags.append(f"--grpc-max-connection-age={max(1, int(drain * 1000 * 3 / 8))}")
    return [*flags, *map(literal, [*needed, *others.values()])]


def kept_for_profiling(serving: Sequence[str]) -> list[str]:
    """A profiler's server has no other client and no drain, so it needs no user's keys and no short connections."""
    return [
        argument
        for argument in serving
        if flag_name(argument) not in (*_RESTRICTION_FLAGS.values(), "grpc-max-connection-age")
        or argument.partition("=")[2] == _RESTRICTED
    ]


def literal(text: str) -> str:
    """The kubelet would expand $(NAME), to the control key or to a refused flag."""
    return text.replace("$", "$$")
