"""The state folder: where each file of a cluster lives, and whether that cluster still runs."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_sandbox.errors import PrerequisiteError
from triton_sandbox.folders import STATE_VARIABLE
from triton_sandbox.node.namespaces import Process, run_as_mapped_root


@dataclass(frozen=True)
class State:
    folder: Path

    @property
    def kubeconfig(self) -> Path:
        return self.kubeconfig_of("admin")

    def kubeconfig_of(self, component: str) -> Path:
        return self.pki / f"{component}.kubeconfig"

    @property
    def pki(self) -> Path:
        return self.folder / "pki"

    @property
    def config(self) -> Path:
        return self.folder / "config"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def resolv_conf(self) -> Path:
        return self.config / "resolv.conf"

    @property
    def api_server_pid(self) -> Path:
        """As the node sees it."""
        return self.folder / "api-server.pid"

    @property
    def api_server_hold(self) -> Path:
        """While this exists the API server may end, and it is started again when this goes."""
        return self.folder / "api-server.hold"

    @property
    def _marker(self) -> Path:
        return self.folder / ".triton-sandbox"

    @property
    def _record(self) -> Path:
        return self.folder / "init.json"

    def running_init(self) -> Process | None:
        """The node's first process, if it is alive."""
        try:
            init = Process(**json.loads(self._record.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return init if init.is_alive() else None

    def record_init(self, init: Process) -> None:
        draft = self._record.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(init)))
        draft.replace(self._record)

    def create(self) -> None:
        """Start from an empty folder, whatever an earlier cluster left in it."""
        self.delete()
        try:
            self.folder.mkdir(mode=0o700, parents=True)
        except OSError as error:
            raise PrerequisiteError(
                f"The state folder {self.folder} cannot be made: {error.strerror}. "
                f"Set {STATE_VARIABLE} to a new folder inside one of your own."
            ) from None
        self._marker.touch()
        for part in (self.pki, self.config, self.logs):
            part.mkdir()

    def delete(self) -> None:
        if not self.folder.exists():
            return
        if not self._marker.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise PrerequisiteError(
                f"{self.folder} holds files that are not the sandbox's, and its state folder gets deleted. "
                f"Set {STATE_VARIABLE} to a new folder."
            )
        # The marker goes last, so that an interrupted deletion can be repeated.
        contents = [path for path in self.folder.iterdir() if path != self._marker]
        if contents:
            run_as_mapped_root("rm", "-rf", "--one-file-system", "--", *contents)
        shutil.rmtree(self.folder)
