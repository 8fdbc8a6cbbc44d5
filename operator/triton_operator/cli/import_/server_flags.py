"""Sorts Triton's flags into those that the manifest says in its own way, those that stay, and those that cannot."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from triton_operator.cli.import_.command_line import CommandLine, readable
from triton_operator.cli.import_.shell import UNKNOWN
from triton_operator.cli.import_.workload import Workload
from triton_operator.workloads import flags
from triton_operator.workloads.template import PORTS

DEFAULT_POLL_SECONDS = 15  # Triton's own

_READ = (
    "model-repository", "model-store", "model-control-mode", "load-model", "repository-poll-secs", "model-config-name",
    "http-port", "grpc-port", "metrics-port",
)  # fmt: skip
_USUAL_VALUES = {
    **dict.fromkeys(("allow-grpc", "exit-on-error"), ("true", "on", "1")),
    **dict.fromkeys(("http-address", "grpc-address"), ("0.0.0.0",)),
    **dict.fromkeys(
        ("grpc-use-ssl", "grpc-use-ssl-mutual", "allow-sagemaker", "allow-vertex-ai", "model-namespacing"),
        ("false", "off", "0"),
    ),
}
_TLS = "End TLS in a gateway or a mesh before clients move"
# Without these, clients would fail or a door would be open.
_BREAKING = {
    "grpc-use-ssl": _TLS,
    "grpc-use-ssl-mutual": _TLS,
    "allow-sagemaker": "Move clients to Triton's own endpoints first",
    "allow-vertex-ai": "Move clients to Triton's own endpoints first",
    "http-address": "Triton will listen on the pod's address. Keep others away with a NetworkPolicy",
    "grpc-address": "Triton will listen on the pod's address. Keep others away with a NetworkPolicy",
}
_ADVICE = {
    "exit-on-error": "Every model in the manifest must load, so remove those that do not",
    "model-namespacing": "Give models of the same name InferenceModels of their own",
    "strict-readiness": "A pod is ready when all its models are, so nothing needs doing",
}
_GIVEN_BY = {"model-repository": "pass --uri", "model-store": "pass --uri", "load-model": "pass --model"}
_PER_POD = "add it to server.args, or leave it out if it differs from pod to pod"
_RESTRICTIONS = (flags.HTTP_RESTRICTION, flags.GRPC_RESTRICTION)
_READ_BY_OPERATOR = ("exit-timeout-secs", "strict-model-config", "disable-auto-complete-config")
_KNOWN = {*_READ, *_USUAL_VALUES, *_BREAKING, *_ADVICE, *_RESTRICTIONS, *_READ_BY_OPERATOR}


@dataclass
class ServerFlags:
    """What Triton's flags say."""

    repositories: list[str] = field(default_factory=list)
    mode: str = "none"
    load_models: list[str] = field(default_factory=list)
    poll_seconds: int = DEFAULT_POLL_SECONDS
    config_name: str | None = None
    ports: dict[str, int] = field(default_factory=PORTS.copy)
    others: list[str] = field(default_factory=list)  # for `server.args`

    @property
    def loads_all(self) -> bool:
        return self.mode != "explicit" or "*" in self.load_models


def read_flags(workload: Workload, line: CommandLine) -> ServerFlags:
    at, read = workload.at_command, ServerFlags()
    for argument in _normalized(line.arguments or []):
        flag, value = flags.flag_name(argument), argument.partition("=")[2]
        if flag in _RESTRICTIONS:
            read.others += _restriction(workload, argument)
        elif UNKNOWN in argument or "$(" in argument:
            cause = f"{readable(argument)} has a value that only a running pod knows"
            workload.error(at, f"{cause}. Look it up, and {_GIVEN_BY.get(flag, _PER_POD)}.")
        elif not flag:
            workload.warn(at, f"{readable(argument)!r} is not a flag, and is left out. Check the command.")
        elif value.lower() in _USUAL_VALUES.get(flag, ()) or _take(read, flag, value, line.folder):
            continue
        elif why := flags.why_reserved(argument) or ("the operator sets it" if flag == "strict-readiness" else None):
            report = workload.error if flag in _BREAKING else workload.warn
            fix = _BREAKING.get(flag) or _ADVICE.get(flag, "Nothing needs doing")
            report(at, f"--{flag} is left out, because {why}. {fix}.")
        else:
            read.others.append(argument)
    for name, port in read.ports.items():
        if port != PORTS[name]:
            fix = "An adopted Service keeps its own ports. Change whatever reaches the pods in another way"
            workload.warn(at, f"the new pods serve {name} on port {PORTS[name]}, and not on {port}. {fix}.")
    return read


def _restriction(workload: Workload, argument: str) -> list[str]:
    """A key is never dropped, as that would let anybody in. One that cannot work makes the operator refuse the spec."""
    kept = flags.without_control_groups(argument)
    if kept != argument:
        cause = "the operator's own key now guards model control, tracing, logging and shared memory"
        workload.warn(workload.at_command, f"--{flags.flag_name(argument)}: {cause}. Clients can no longer use those.")
    if kept is None:
        return []
    kept = re.sub(rf"{UNKNOWN}+\$(?:\((\w+)\)|\{{(\w+)\}}|(\w+))", r"$(\1\2\3)", kept)
    return [re.sub(f"{UNKNOWN}.*", "$(API_KEY)", kept, flags=re.DOTALL)]


def _normalized(arguments: Sequence[str]) -> Iterator[str]:
    """Writes `--flag value` as `--flag=value`, and spells out the abbreviations of the flags that matter here."""
    pending = list(reversed(arguments))
    while pending:
        argument = pending.pop()
        if not (given := flags.flag_name(argument)):
            yield argument
            continue
        _, equals, value = argument.partition("=")
        if not equals and pending and not pending[-1].startswith("--") and not given.startswith("disable-auto"):
            equals, value = "=", pending.pop()
        meant = [flag for flag in _KNOWN if flag.startswith(given)]
        yield f"--{meant[0] if len(meant) == 1 else given}{equals}{value}"


def _take(read: ServerFlags, flag: str, value: str, folder: str) -> bool:
    match flag:
        case "model-repository" | "model-store":
            path = value.rstrip("/") if "://" in value else posixpath.normpath(posixpath.join(folder, value))
            read.repositories += [] if path in read.repositories else [path]
        case "model-control-mode":
            read.mode = value.lower()
        case "load-model":
            read.load_models.append(value)
        case "model-config-name":
            read.config_name = value
        case "repository-poll-secs" if value.isdecimal() and len(value) < 7:
            read.poll_seconds = int(value)
        case "http-port" | "grpc-port" | "metrics-port" if value.isdecimal() and len(value) < 6:
            read.ports[flag.removesuffix("-port")] = int(value)
        case _:
            return False
    return True
