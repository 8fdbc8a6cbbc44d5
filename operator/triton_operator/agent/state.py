"""What the agent must still know after its own restart, since Triton goes on serving meanwhile."""

import threading
from pathlib import Path

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.manifest import Layout


class AgentState(Record):
    format: int = FORMAT
    boot: str = ""
    serial: int = 0
    layout: Layout = Layout()
    placing: bool = False  # the disk is between two layouts
    placed: dict[str, dict[str, str]] = Field(default_factory=dict)  # model -> version or SHARED -> part
    drifted: list[str] = Field(default_factory=list)  # placed parts that are not what was pinned
    required: list[str] | None = None  # the models that must stay ready; None until the pod first was


class StateFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.lock = threading.RLock()
        self.state = AgentState.model_validate_json(file.read_bytes()) if file.exists() else AgentState()

    def save(self, **changes: object) -> None:
        with self.lock:
            if (state := self.state.replace(**changes)) != self.state:
                draft = self._file.with_suffix(".new")
                draft.write_text(state.model_dump_json(by_alias=True))
                draft.rename(self._file)
                self.state = state
