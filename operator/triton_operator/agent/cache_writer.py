"""Copy the pod's artifacts to the cache, on a thread that nothing waits for."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from triton_operator.agent import cache_listings
from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.cache_folder import CacheFolder, TooLargeError
from triton_operator.agent.cache_listings import PackedFile
from triton_operator.agent.config import AgentConfig
from triton_operator.agent.store import ArtifactStore
from triton_operator.api.base import digest
from triton_operator.protocol.contents import SourceFile
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.siblings import ChecksumList

TICK = 0.25
RETRY_INTERVAL = 30.0
REFRESH_INTERVAL = 3600.0  # An artifact counts as used for as long as a pod has it.


def _scope(model: str, locations: Iterable[SourceLocation]) -> str:
    """A store could claim any ETag, so a list is found only with the stores and the Secrets that it was made with."""
    return digest([model, sorted({(each.parsed.scheme, each.parsed.top, each.secret) for each in locations})], 32)


def scopes_of(request: ArtifactRequest) -> list[str]:
    return sorted({_scope(request.model, spec.locations()) for spec in request.specs})


def list_names(request: ArtifactRequest) -> list[str]:
    return [f"{scope}.{request.id}" for scope in scopes_of(request)]


def listing_name(packed: SourceFile) -> str:
    assert packed.location is not None
    return f"{_scope('', [packed.location])}.{packed.identity}"


class CacheWriter:
    """A loop that saves each artifact of `config` once it has its ChecksumList, and each packed file's listing."""

    def __init__(self, folder: CacheFolder, store: ArtifactStore, warn: Callable[[OSError], None]) -> None:
        self._folder, self._store, self._warn = folder, store, warn
        self._due_at: dict[str, float] = {}
        self.config = AgentConfig()
        self.packed_files: dict[str, PackedFile] = {}  # by the name of the listing
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(TICK)
            saves = self._saves(self.config)
            for pruned in self._due_at.keys() - saves.keys():
                self.packed_files.pop(pruned, None)
            self._due_at = {key: self._due_at.get(key, 0) for key in saves}
            if due := [key for key, moment in self._due_at.items() if moment <= time.monotonic()]:
                for key in due:
                    interval = REFRESH_INTERVAL if self._try(saves[key]) else RETRY_INTERVAL
                    self._due_at[key] = time.monotonic() + interval
                self._try(self._folder.trim)

    def _saves(self, config: AgentConfig) -> dict[str, Callable[[], bool]]:
        listed = (key for key in config.manifest.artifacts if self._store.checksums_file(key).exists())
        unpacked = (name for name, packed in dict(self.packed_files).items() if packed.index_file.exists())
        artifacts = {key: partial(self._save_artifact, config, key) for key in listed}
        return artifacts | {name: partial(self._save_listing, name) for name in unpacked}

    def _save_artifact(self, config: AgentConfig, artifact: str) -> bool:
        text, root = self._store.checksums_file(artifact).read_bytes(), self._store.path(artifact)
        files = {root / path: file for path, file in ChecksumList.model_validate_json(text).files.items()}
        return self._folder.add(list_names(ArtifactRequest.of(config, artifact)), text, files)

    def _save_listing(self, name: str) -> bool:
        return self._folder.add([name], cache_listings.dump(self.packed_files[name]), {})

    def _try(self, write: Callable[[], bool | None]) -> bool:
        """Return false if it should be tried again soon."""
        try:
            return bool(write())
        except (FileNotFoundError, ValueError):  # The pod's own copy is gone or damaged, or the cache is being emptied.
            return False
        except OSError as error:
            self._warn(error)
            return isinstance(error, TooLargeError)
