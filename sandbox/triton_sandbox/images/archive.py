"""Single-layer images in the format of `docker save`. Equal content gives equal bytes."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath


@dataclass(frozen=True)
class Link:
    """A symbolic link in an image."""

    target: str


@dataclass(frozen=True)
class Folder:
    """An empty folder in an image."""

    mode: int = 0o755


TarEntry = bytes | Link | Folder


@dataclass(frozen=True)
class Image:
    """A container image: its files by path, and its run settings."""

    files: Mapping[str, TarEntry]
    env: Mapping[str, str] = field(default_factory=dict)
    entrypoint: Sequence[str] = ()
    user: str = ""

    def digest(self) -> str:
        """The image's id, which covers its files and its settings."""
        return hashlib.sha256(self._config(tar(self.files))).hexdigest()

    def archive(self, name: str) -> bytes:
        layer = tar(self.files)
        manifest = [{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]
        parts = {"layer.tar": layer, "config.json": self._config(layer)}
        return tar({**parts, "manifest.json": json.dumps(manifest).encode()})

    def _config(self, layer: bytes) -> bytes:
        settings = {
            "Env": [f"{name}={value}" for name, value in self.env.items()],
            "Entrypoint": list(self.entrypoint),
            "User": self.user,
        }
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
        return json.dumps(config).encode()


def tar(files: Mapping[str, TarEntry]) -> bytes:
    """An archive of these entries and their parent folders, which anyone may read and run."""
    parents = {str(parent): Folder() for name in files for parent in PurePosixPath(name).parents[:-1]}
    entries: dict[str, TarEntry] = {**parents, **files}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted(entries):
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            match entries[name]:
                case Link(target):
                    member.type, member.linkname = tarfile.SYMTYPE, target
                    archive.addfile(member)
                case Folder(mode):
                    member.type, member.mode = tarfile.DIRTYPE, mode
                    archive.addfile(member)
                case bytes(content):
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
