"""Read the projected volume. The kubelet swaps its `..data` link, so one target is one consistent view."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator.api.base import digest
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import is_text_of
from triton_operator.protocol.manifest import (
    ASSIGNMENT_KEY,
    CONTROL_KEY,
    MANIFEST_KEY,
    QUERIES_KEY,
    Assignment,
    Manifest,
    secret_digest,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentConfig:
    manifest: Manifest = field(default_factory=Manifest)
    digest: str = ""  # empty until a manifest has been read
    assignment: Assignment = field(default_factory=Assignment)
    texts: dict[str, str] = field(default_factory=dict)
    queries: dict[str, str] = field(default_factory=dict, repr=False)


class ConfigReader:
    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._seen: Path | None = None
        self._orders = AgentConfig()
        self.secret: str | None = None  # the operator cannot read its Secret, so it hears of damage from here

    def read(self) -> AgentConfig:
        """The latest orders that were whole: a ConfigMap that somebody has edited changes nothing."""
        try:
            target = (self._volume / "..data").readlink()
            if target != self._seen:
                files = {path.name: path.read_bytes() for path in (self._volume / target).iterdir()}
                if target == (self._volume / "..data").readlink():
                    self._seen, self.secret = target, _secret_digest(files)
                    self._orders = _parse(files)
        except OSError:
            pass  # swapped while it was being read; the next tick reads the new one
        except (KeyError, ValueError) as error:
            log.warning("Ignoring the manifest until the operator mends it: %r", error)
        return self._orders


def _secret_digest(files: dict[str, bytes]) -> str:
    try:
        return secret_digest(files[CONTROL_KEY].decode(), json.loads(files.get(QUERIES_KEY) or "{}"))
    except (KeyError, TypeError, ValueError):
        return ""


def _parse(files: dict[str, bytes]) -> AgentConfig:
    manifest = Manifest.model_validate_json(files[MANIFEST_KEY])
    if manifest.format != FORMAT:
        raise ValueError(f"it has format {manifest.format}, and this agent reads format {FORMAT}")
    keys = {folder.config for layout in manifest.layouts.values() for folder in layout.folders}
    keys |= {key for artifact_spec in manifest.artifact_specs.values() for key in artifact_spec.texts.values()}
    texts = {key: files[key].decode() for key in keys}
    if edited := [key for key, text in texts.items() if not is_text_of(key, text)]:
        raise ValueError(f"{edited[0]} was edited")
    queries = json.loads(files.get(QUERIES_KEY) or "{}")
    if any(location.query and location.query not in queries for location in manifest.locations()):
        raise ValueError("a URL's query has not arrived in the Secret")
    assignment = Assignment.model_validate_json(files.get(ASSIGNMENT_KEY) or "{}")
    return AgentConfig(manifest, digest(files[MANIFEST_KEY].decode()), assignment, texts, queries)
