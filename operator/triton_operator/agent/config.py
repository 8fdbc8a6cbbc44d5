"""Read the projected volume, direct orders and the mounted Secrets.

The kubelet updates a volume by swapping its `..data` link, so the files under one link target are consistent.
"""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

from triton_operator.agent.errors import NoCredentialsError, SourceForbiddenError
from triton_operator.agent.orders import OrderFile, OrderRefusedError, require_newer, verified
from triton_operator.api.base import digest
from triton_operator.protocol import FORMAT
from triton_operator.protocol import manifest as protocol
from triton_operator.protocol.contents import is_text_of
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, MANIFEST_KEY, QUERIES_KEY, Assignment, Manifest
from triton_operator.protocol.orders import Order, is_from_older_operator
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentConfig:
    """Everything that the controller has asked of this pod."""

    manifest: Manifest = field(default_factory=Manifest)
    digest: str = ""  # This is the manifest's digest, and is empty until one has been read.
    assignment: Assignment = field(default_factory=Assignment)
    texts: dict[str, str] = field(default_factory=dict)
    queries: dict[str, str] = field(default_factory=dict, repr=False)
    siblings: Siblings = field(default_factory=Siblings)
    siblings_digest: str = ""  # This is empty if the ConfigMap has no such key.
    agent_key: str = field(default="", repr=False)
    order: int | None = None  # This is AgentStatus.order.
    secrets_may_be_old: bool = False  # The kubelet has not refreshed the sources' Secrets since the order.


class ConfigReader:
    """Merges the volume and the newest order. It keeps the last valid config, so damage to either changes nothing."""

    def __init__(self, volume: Path, order_file: Path) -> None:
        self._volume, self._order_file, self._config = volume, OrderFile(order_file), AgentConfig()
        self._last_target: Path | None = None
        self._files: dict[str, str] = {}
        self._lock = threading.Lock()
        self.secret_digest: str | None = None  # The operator cannot read its Secret, so it detects edits by this.
        self.control_key = self.agent_key = ""

    @property
    def pod_uid(self) -> str:
        return self._files.get(protocol.POD_UID_KEY, "")

    def read(self) -> AgentConfig:
        try:
            if (target := (self._volume / "..data").readlink()) != self._last_target:
                paths = (self._volume / target).iterdir()
                files = {path.name: path.read_bytes().decode(errors="replace") for path in paths}
                if target == (self._volume / "..data").readlink():
                    self._last_target = target
                    self._take_volume(files)
        except OSError:
            pass  # The link was swapped during the read. The next tick reads the new files.
        except (KeyError, ValueError) as error:
            log.warning("Ignoring the ConfigMap until the operator repairs it: %r", error)
        return self._config

    def _take_volume(self, files: dict[str, str]) -> None:
        with self._lock:
            self._files, self.secret_digest = files, _secret_digest(files)
            self.control_key = _key(files, protocol.CONTROL_KEY) or self.control_key
            self.agent_key = _key(files, protocol.AGENT_KEY) or self.agent_key
            if is_from_older_operator(files):  # The operator after it may begin with lower numbers.
                self._order_file.clear()
            config = _parse(files, self._order_file.order, self.agent_key)
            self._config = self._config if config == self._config else config  # The volume mostly repeats an order.

    def take_order(self, url: str, read: Callable[[int], bytes]) -> Assignment:
        """Make the order of a request part of the config, or raise OrderRefusedError. Any thread may call this."""
        order = verified(self.agent_key, self.pod_uid, self._order_file.order, url, read)
        with self._lock:
            require_newer(order.number, self._order_file.order)
            try:
                config = _parse(self._files, order, self.agent_key)
            except (KeyError, ValueError) as error:
                raise OrderRefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from error
            self._order_file.save(order)
            self._config = config
        return order.assignment


def _key(files: Mapping[str, str], name: str) -> str:
    key = files.get(name, "")
    return key if key.isascii() and key.isalnum() else ""


def _secret_digest(files: Mapping[str, str]) -> str:
    try:
        queries = json.loads(files.get(QUERIES_KEY) or "{}")
        return protocol.secret_digest(files[protocol.CONTROL_KEY], queries, _key(files, protocol.AGENT_KEY))
    except (KeyError, TypeError, ValueError):
        return ""


def _parse(volume: Mapping[str, str], order: Order, agent_key: str) -> AgentConfig:
    files = order.merged_with(volume)
    manifest = Manifest.model_validate_json(files[MANIFEST_KEY])
    if manifest.format != FORMAT:
        raise ValueError(f"it has format {manifest.format}, and this agent reads format {FORMAT}")
    keys = {folder.config for layout in manifest.layouts.values() for folder in layout.folders}
    keys |= {key for spec in manifest.artifact_specs.values() for key in spec.texts.values()}
    texts = {key: files[key] for key in keys}
    if edited := [key for key, text in texts.items() if not is_text_of(key, text)]:
        raise ValueError(f"{edited[0]} was edited")
    queries = json.loads(files.get(QUERIES_KEY) or "{}")
    if any(location.query and location.query not in queries for location in manifest.locations()):
        raise ValueError("a URL's query has not arrived in the Secret")
    assignment = Assignment.model_validate_json(files.get(ASSIGNMENT_KEY) or "{}")
    siblings = files.get(SIBLINGS_KEY, "")
    volume_is_behind = files.get(ASSIGNMENT_KEY) != volume.get(ASSIGNMENT_KEY)
    return AgentConfig(
        manifest=manifest,
        digest=digest(files[MANIFEST_KEY]),
        assignment=assignment,
        texts=texts,
        queries=queries,
        siblings=_parse_siblings(siblings),
        siblings_digest=siblings and digest(siblings),
        agent_key=agent_key,
        order=assignment.number if protocol.POD_UID_KEY in volume else None,
        secrets_may_be_old=volume_is_behind and any(location.secret for location in manifest.locations()),
    )


def _parse_siblings(text: str) -> Siblings:
    """A pod can do without its siblings, so damage here does not make the rest invalid."""
    try:
        return Siblings.model_validate_json(text)
    except ValueError:
        return Siblings()


def read_credentials(root: Path, name: str) -> dict[str, str]:
    """Read a source's Secret. This is done for every use, so rotating the Secret needs no restart."""
    try:
        files = (root / name / "..data").resolve().iterdir()
        secret = {file.name: file.read_bytes().decode("utf-8-sig", "replace") for file in files}
    except PermissionError:
        raise SourceForbiddenError(f"the agent may not read Secret {name}. Restore its volume's defaultMode.") from None
    except OSError:
        secret = {}
    if not secret:  # Going on would use the pod's own identity, which the spec did not ask for.
        raise NoCredentialsError(f"Secret {name} does not exist, or is empty. Create it. Trying again.")
    return secret
