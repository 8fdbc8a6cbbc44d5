"""The layout of the state folder, which lets any process find a running cluster or clean up after a stopped one."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_sandbox.errors import PrerequisiteError
from triton_sandbox.folders import STATE_VARIABLE
from triton_sandbox.node.namespaces import Process, run_as_mapped_root
from triton_sandbox.node.network import Node
from triton_sandbox.shape import Shape


@dataclass(frozen=True)
class NodeFolder:
    """The folder with one node's configuration, data and logs."""

    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "config"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def _init_file(self) -> Path:
        return self.folder / "init.json"

    def running_init(self) -> Process | None:
        """The node's first process, if it is alive."""
        try:
            init = Process(**json.loads(self._init_file.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return init if init.is_alive() else None

    def record_init(self, init: Process) -> None:
        draft = self._init_file.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(init)))
        draft.replace(self._init_file)


@dataclass(frozen=True)
class StateFolder(NodeFolder):
    """The first node's folder, which also has the cluster's certificates and the other nodes' folders."""

    def of(self, node: Node) -> NodeFolder:
        return self if node.is_first else NodeFolder(self.folder / "nodes" / node.name)

    @property
    def shape(self) -> Shape:
        try:
            return Shape(**json.loads(self._shape_file.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            return Shape()

    @property
    def kubeconfig(self) -> Path:
        return self.kubeconfig_of("admin")

    def kubeconfig_of(self, component: str) -> Path:
        return self.pki / f"{component}.kubeconfig"

    @property
    def pki(self) -> Path:
        return self.folder / "pki"

    @property
    def resolv_conf(self) -> Path:
        return self.config / "resolv.conf"

    @property
    def api_server_pid(self) -> Path:
        """The file with the API server's pid, as numbered in the node's pid namespace."""
        return self.folder / "api-server.pid"

    @property
    def api_server_outage_marker(self) -> Path:
        """While this file exists the API server may be down. It is started again when the file is deleted."""
        return self.folder / "api-server.hold"

    @property
    def _marker(self) -> Path:
        return self.folder / ".triton-sandbox"

    @property
    def _shape_file(self) -> Path:
        return self.folder / "shape.json"

    def create(self, shape: Shape) -> None:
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
        self._shape_file.write_text(json.dumps(asdict(shape)))
        self.pki.mkdir()
        for each in map(self.of, shape.all_nodes):
            each.config.mkdir(parents=True)
            each.logs.mkdir()

    def delete(self) -> None:
        if not self.folder.exists():
            return
        if not self._marker.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise PrerequisiteError(
                f"{self.folder} contains files that are not the sandbox's, so it cannot be the state folder, which is "
                f"deleted with the cluster. Set {STATE_VARIABLE} to a new folder."
            )
        # The marker goes last, so that an interrupted deletion can be repeated.
        contents = [path for path in self.folder.iterdir() if path != self._marker]
        if contents:
            run_as_mapped_root("rm", "-rf", "--one-file-system", "--", *contents)
        shutil.rmtree(self.folder)
