"""Saves each measurement, so that an interrupted run repeats its steps without measuring again.

The file is named after a digest of everything that affects a measurement, including the models' files.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from triton_operator.api.base import Record
from triton_operator.profiler import ProfileError
from triton_operator.profiler.variants import LoadedVariant
from triton_operator.profiler.windows import Window

FORMAT = 1


class CheckpointEntry(Record):
    """One line of a checkpoint, with either a loaded variant or the windows of one measurement."""

    format: int = FORMAT
    key: str
    loaded: LoadedVariant | None = None
    windows: list[Window] = Field(default_factory=list)


class Checkpoint:
    """An append-only file of measurements. With no path, they are kept only in memory."""

    def __init__(self, path: Path | None, *, fresh: bool = False) -> None:
        self._path = path
        self._entries: dict[str, CheckpointEntry] = {}
        if path and fresh:
            path.unlink(missing_ok=True)
        if path and path.exists():
            for line in path.read_bytes().splitlines():
                with suppress(ValidationError):  # The last line is incomplete if the run was killed.
                    if (entry := CheckpointEntry.model_validate_json(line)).format == FORMAT:
                        self._entries[entry.key] = entry
        self._earlier = {key for key, entry in self._entries.items() if entry.windows}
        self.reused = 0

    def get(self, key: str) -> CheckpointEntry | None:
        if key in self._earlier:
            self._earlier.remove(key)
            self.reused += 1
        return self._entries.get(key)

    def add(self, entry: CheckpointEntry) -> None:
        self._entries[entry.key] = entry
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + entry.model_dump_json(by_alias=True, exclude_none=True))
        except OSError as error:
            fix = "Set checkpoint_directory to a folder that can be written"
            raise ProfileError(f"{self._path} cannot be written: {error.strerror}. {fix}.") from None
