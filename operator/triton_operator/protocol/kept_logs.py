"""The ends of a failed pod's logs, which the controller keeps on the candidate's ControllerRevision for tritonctl."""

import json

from pydantic import Field

from triton_operator.api.base import Record, shorten

MAX_LINES = 500  # Triton prints its whole usage after the name of a flag that it does not know.
MAX_LINE_LENGTH = 4000
MAX_BYTES = 32 * 1024  # of one log, as JSON. All annotations of an object must fit in 256 KiB.


class KeptLog(Record):
    """The end of the log of one run of a container. Each line starts with its time, as the kubelet gives it."""

    container: str
    previous: bool = False
    lines: list[str]

    @staticmethod
    def of(container: str, text: str, *, previous: bool) -> "KeptLog":
        lines, size = list[str](), 0
        for line in reversed(text.removesuffix("\n").split("\n")):
            size += len(json.dumps(short := shorten(line, MAX_LINE_LENGTH))) + 1
            if size > MAX_BYTES and lines:
                break
            lines.append(short)
        return KeptLog(container=container, previous=previous, lines=lines[::-1])


class KeptLogs(Record):
    """The value of the annotation."""

    pod: str = ""
    logs: list[KeptLog] = Field(default_factory=list)
