"""Give each shared artifact in the store its ChecksumList. Files are hashed afterwards, so a fetch does not wait."""

import hashlib
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from triton_operator.agent.store import ArtifactStore, write_durably
from triton_operator.protocol.contents import FileTree
from triton_operator.protocol.file_versions import SHA256
from triton_operator.protocol.siblings import MAX_LIST_BYTES, ChecksumList, FileChecksum, list_digest

log = logging.getLogger(__name__)

CHUNK = 2**20


def lower_priority() -> None:
    """Give this thread the download worker's priority, so that answering the probe comes first."""
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(10, os.getpriority(os.PRIO_PROCESS, 0)))


def low_priority_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, initializer=lower_priority)


def unhashed_list(artifact: str, tree: FileTree) -> ChecksumList:
    """Return the list with only those checksums that the fetch has verified."""
    files, local = {}, {}
    for path in sorted(path for path in tree if path and not path.endswith("/")):
        file = tree[path]
        if file.location is None or file.location.is_local:
            local[path] = file.identity
        else:
            sha256 = file.checksum.removeprefix(SHA256) if file.checksum.startswith(SHA256) else ""
            files[path] = FileChecksum(file.size, sha256, file.identity)
    folders = sorted(path for path in tree if path.endswith("/"))
    return ChecksumList.model_construct(artifact=artifact, files=files, local=local, folders=folders)


class Checksummer:
    """The keeper of the store's ChecksumLists. It completes them on a thread, and goes on after a restart."""

    def __init__(self, store: ArtifactStore) -> None:
        self._store, self._thread = store, low_priority_thread()
        self._digests: dict[str, str] = {}
        self.hashing: set[str] = set()
        self.hashed_bytes = 0
        for artifact in store.artifacts():
            if store.checksums_file(artifact).exists():
                self._remember(artifact, store.checksums_file(artifact).read_bytes())
            elif store.unhashed_file(artifact).exists():
                self._hash_later(artifact)

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each complete list, by artifact."""
        return {artifact: digest for artifact in self._digests if (digest := self.digest(artifact))}

    def digest(self, artifact: str) -> str:
        return digest if (digest := self._digests.get(artifact)) and self._store.has(artifact) else ""

    def add(self, artifact: str, checksums: ChecksumList | None) -> None:
        """Take the list, if there is one, of an artifact that has just been added under the store's lock."""
        self._digests = {key: digest for key, digest in self.digests.items() if key != artifact}
        if checksums and all(file.sha256 for file in checksums.files.values()):
            self._save(checksums)
        elif checksums:
            self._store.unhashed_file(artifact).write_bytes(checksums.text)
            self._hash_later(artifact)

    def _hash_later(self, artifact: str) -> None:
        self.hashing.add(artifact)
        self._thread.submit(self._hash, artifact)

    def _hash(self, artifact: str) -> None:
        unhashed = self._store.unhashed_file(artifact)
        try:
            checksums = ChecksumList.model_validate_json(unhashed.read_bytes())
            for path, file in checksums.files.items():
                checksums.files[path] = file._replace(sha256=file.sha256 or self._sha256(artifact, path))
            with self._store.lock:
                unhashed.unlink()  # This fails if the artifact has been pruned, or replaced by a drifted one.
                self._save(checksums)
        except (OSError, ValueError) as error:
            if unhashed.exists():
                log.warning("Artifact %s cannot be shared, because hashing it failed: %s", artifact, error)
        finally:
            self.hashing.discard(artifact)

    def _sha256(self, artifact: str, path: str) -> str:
        hasher = hashlib.sha256()
        with self._store.open(artifact, path) as reader:
            while chunk := reader.read(CHUNK):
                hasher.update(chunk)
                self.hashed_bytes += len(chunk)
        return hasher.hexdigest()

    def _save(self, checksums: ChecksumList) -> None:
        if len(checksums.text) <= MAX_LIST_BYTES:
            write_durably(self._store.checksums_file(checksums.artifact), checksums.text.decode())
            self._remember(checksums.artifact, checksums.text)

    def _remember(self, artifact: str, text: bytes) -> None:
        self._digests = self._digests | {artifact: list_digest(text)}
