"""Works out the arguments that a container gives to `tritonserver`, through variables, scripts and launchers."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_operator.api.base import Json, shorten
from triton_operator.cli.import_ import shell
from triton_operator.cli.import_.shell import UNKNOWN
from triton_operator.cli.import_.workload import Workload
from triton_operator.workloads import flags

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_HARMLESS_WRAPPERS = ("exec", "env", "nohup", "tini", "dumb-init", "nvidia_entrypoint.sh", "--", "then", "else", "do")
_HARMLESS_COMMANDS = ("set", "echo", "wait", "trap", "true", "fi", "done", "esac")
_CONTROL_FLOW = ("if", "for", "while", "until", "case", "[", "[[", "test")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MAX_DEPTH = 4  # of scripts that run scripts
_NOT_RUN = "The operator starts tritonserver itself, so do this in the image or in an init container."
_INSTEAD = {
    r"\bpip3? install\b": "Put the packages in the image, or in the model's folder: see the guide to Python packages.",
    r"\.pbtxt\b": "If it changes a config, make that change in the model's config in the manifest.",
}


@dataclass
class CommandLine:
    """How Triton is started."""

    variables: dict[str, str]
    folder: str  # the working directory, if the manifest says it
    arguments: list[str] | None = None  # This is None if the manifest does not show them.
    exported: dict[str, str] = field(default_factory=dict)  # what scripts add to Triton's environment


def environment(workload: Workload) -> dict[str, Json]:
    """The variables of Triton's container as entries of `env`, also those that it takes from whole ConfigMaps."""
    entries = {}
    for source in workload.container.get("envFrom", []):
        config_map = source.get("configMapRef", {}).get("name", "")
        for key in workload.config_map(config_map):
            name = source.get("prefix", "") + key
            entries[name] = {"name": name, "valueFrom": {"configMapKeyRef": {"name": config_map, "key": key}}}
    for entry in workload.container.get("env", []):
        entries.pop(entry["name"], None)
        entries[entry["name"]] = entry
    return entries


def read_command_line(workload: Workload) -> CommandLine:
    variables: dict[str, str] = {}
    for name, entry in environment(workload).items():
        if "valueFrom" not in entry:
            variables[name] = _expand_as_kubelet(entry.get("value", ""), variables)
        else:
            reference = entry["valueFrom"].get("configMapKeyRef", {})
            values = workload.config_map(reference.get("name"))
            variables[name] = values.get(reference.get("key"), f"{UNKNOWN}$({name})")
    container = workload.container
    words = [_expand_as_kubelet(word, variables) for word in container.get("command", []) + container.get("args", [])]
    line = CommandLine(variables, container.get("workingDir", ""))
    if "command" not in container and "/tritonserver:" not in container["image"]:
        fix = "If it does more than start Triton, do that in the image's build or in an init container"
        workload.warn((*workload.at_container, "image"), f"its entrypoint is not run. {fix}.")
    if words and words[0].startswith("-"):  # The image's entrypoint is tritonserver.
        line.arguments = words
    elif words:
        _Interpreter(workload, line).run(words, depth=0)
    return line


def readable(word: str) -> str:
    return shorten(word.replace(UNKNOWN, ""), 120)


def _expand_as_kubelet(text: str, variables: Mapping[str, str]) -> str:
    """A name that is not known stays as it is, and a shell takes that for a command."""

    def value(match: re.Match[str]) -> str:
        return variables.get(match[1], match[0]) if match[1] else "$"

    return shell.limited(re.sub(r"\$\$|\$\(([-.\w]+)\)", value, text))


def _program(word: str) -> str:
    return posixpath.basename(word)


class _Interpreter:
    """Follows the commands up to Triton's, and reports each that the new pods will not run."""

    def __init__(self, workload: Workload, line: CommandLine) -> None:
        self._workload, self._line = workload, line
        self._at = workload.at_command
        self._scripts_read: set[str] = set()

    def run(self, words: Sequence[str], depth: int, *, writes: bool = False) -> None:
        own: dict[str, str] = {}
        while words and (_program(words[0]) in _HARMLESS_WRAPPERS or _ASSIGNMENT.fullmatch(words[0])):
            own |= dict(_ASSIGNMENT.findall(words[0]))
            words = words[1:]
        if not words:
            self._assign(own, is_exported=False)
        elif words[0] == "export":
            named = {name: self._line.variables.get(name, UNKNOWN) for name in words[1:] if name.isidentifier()}
            self._assign(named | dict(pair for word in words for pair in _ASSIGNMENT.findall(word)), is_exported=True)
        elif words[0] == "cd" and (folder := self._folder_after(words)):
            self._line.folder = folder
        elif depth < _MAX_DEPTH and (script := self._script(words)):
            self._assign(own, is_exported=True)
            self._run_script(*script, depth=depth + 1)
        elif self._line.arguments is None and (arguments := self._arguments_of_triton(words)) is not None:
            self._assign(own, is_exported=True)
            self._line.arguments = arguments
        elif words[0] in _CONTROL_FLOW:
            self._workload.error(self._at, f"the script's `{words[0]}` is not followed. Check the flags and variables.")
        elif writes or words[0] not in _HARMLESS_COMMANDS:
            command = " ".join(words)
            fix = next((text for pattern, text in _INSTEAD.items() if re.search(pattern, command)), _NOT_RUN)
            self._workload.warn(self._at, f"`{readable(command)}` is not run. {fix}")

    def _folder_after(self, cd: Sequence[str]) -> str | None:
        folder = posixpath.join(self._line.folder, cd[-1])
        is_known = len(cd) == 2 and folder.startswith("/") and UNKNOWN not in folder
        return folder if is_known and self._line.arguments is None else None

    def _assign(self, values: Mapping[str, str], *, is_exported: bool) -> None:
        if self._line.arguments is None:
            inherited = environment(self._workload).keys() | self._line.exported.keys()
            self._line.variables |= values
            self._line.exported |= {name: value for name, value in values.items() if is_exported or name in inherited}

    def _run_script(self, script: str, arguments: Sequence[str], depth: int) -> None:
        for written, writes in shell.commands(script):
            words: list[str] = []
            for word in written:
                expanded = shell.expand(word, self._line.variables, arguments)
                words += [shell.limited(" ".join(expanded))] if _ASSIGNMENT.fullmatch(word) else expanded
            self.run(words, depth, writes=writes)

    def _script(self, words: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        """The text and the arguments of `sh -c`, or of a script in a ConfigMap."""
        if _program(words[0]) in (*_SHELLS, "source", "."):
            for index, word in enumerate(words[:-1]):
                if re.fullmatch("-[a-z]*c[a-z]*", word):
                    script, *arguments = [each for each in words[index + 1 :] if each != "--"] or [""]
                    return script, arguments
            words = words[next((i for i, word in enumerate(words) if i and not word.startswith("-")), 0) :]
        path = posixpath.normpath(posixpath.join(self._line.folder, words[0]))
        if path in self._scripts_read or not (mounted := self._workload.mount_of(path)):
            return None
        self._scripts_read.add(path)
        _, volume, inner = mounted
        source = volume.get("configMap", {})
        key = next((each["key"] for each in source.get("items", []) if each["path"] == inner), inner)
        text = self._workload.config_map(source.get("name")).get(key, "")
        return (text, words) if text and "python" not in text.partition("\n")[0] else None

    def _arguments_of_triton(self, words: Sequence[str]) -> list[str] | None:
        programs = [_program(word) for word in words]
        if "launch_triton_server.py" in programs:
            return self._arguments_of_llm_launcher(words)
        if programs[0] == "tritonserver":
            if posixpath.dirname(words[0]) not in ("", "/opt/tritonserver/bin"):
                cause = f"the operator runs the tritonserver that is on PATH, and not {readable(words[0])}"
                self._workload.warn(self._at, f"{cause}. If they differ, set PATH in server.env.")
            return list(words[1:])
        repository = next((i for i, word in enumerate(words) if re.match("--model-(repo|store)", word)), None)
        if repository is None or words[0] in _HARMLESS_COMMANDS:
            return None
        if "tritonserver" in programs[:repository]:
            start = programs.index("tritonserver") + 1
        else:
            start = next(index for index, word in enumerate(words) if word.startswith("--"))
        wrapper = readable(" ".join(words[:start]))
        if programs[0].startswith("mpi") and (":" in words or re.search(r" --?(n|np|c) (?!1 )", wrapper)):
            self._too_many_ranks()
        elif programs[0].startswith("python") and "tritonserver" not in programs:
            cause = f"`{wrapper}` is not run, so any endpoints of its own, such as OpenAI's, are gone"
            self._workload.error(
                self._at, f"{cause}. If no client uses those, keep only Triton's flags in server.args."
            )
        else:
            self._workload.warn(self._at, f"`{wrapper}` is not run, and the flags after it go to Triton. {_NOT_RUN}")
        return list(words[start : words.index(":", start) if ":" in words[start:] else None])

    def _arguments_of_llm_launcher(self, words: Sequence[str]) -> list[str]:
        """TensorRT-LLM's script has flags of its own, and runs Triton under mpirun."""
        if flags.value_of("world_size", words) not in (None, "1"):
            self._too_many_ranks()
        same = {"model_repo": "model-repository", **{f"{p}_port": f"{p}-port" for p in ("http", "grpc", "metrics")}}
        others = [word.partition("=")[0] for word in words if flags.flag_name(word) not in ("", "world_size", *same)]
        left_out = f" Its flags {', '.join(others)} are left out." if others else ""
        self._workload.warn(self._at, f"launch_triton_server.py is not run.{left_out} Put Triton's own in server.args.")
        return [f"--{flag}={value}" for own, flag in same.items() for value in flags.values_of(own, words)]

    def _too_many_ranks(self) -> None:
        cause = "it starts several MPI ranks, and the operator runs one tritonserver in each pod"
        self._workload.error(self._at, f"{cause}. Use a backend mode that needs no mpirun, or keep the Deployment.")
