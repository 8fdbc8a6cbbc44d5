"""The agent saves its state on the pod's disk, because Triton goes on serving while the agent restarts."""

import threading
from pathlib import Path

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.manifest import Layout


class AgentState(Record):
    """What the agent has put in /models, and for which run of Triton."""

    format: int = FORMAT
    boot: str = ""
    serial: int = 0
    layout: Layout = Layout()
    placing: bool = False  # A change of layout has begun and not finished.
    placed: dict[str, dict[str, str]] = Field(default_factory=dict)  # model -> version or SHARED -> artifact id
    drifted: list[str] = Field(default_factory=list)  # These placed artifacts differ from what was pinned.
    required: list[str] | None = None  # These models must stay ready. It is None until the pod is first ready.


class StateFile:
    """The AgentState in memory, and the file that is replaced atomically whenever it changes."""

    def __init__(self, file: Path) -> None:
        self._file, self.lock = file, threading.RLock()
        self.state = AgentState.model_validate_json(file.read_bytes()) if file.exists() else AgentState()

    def save(self, **changes: object) -> None:
        with self.lock:
            if (state := self.state.replace(**changes)) != self.state:
                (draft := self._file.with_suffix(".new")).write_text(state.model_dump_json(by_alias=True))
                draft.rename(self._file)
                self.state = state
