"""From the controller to the agents: one manifest for all pods, and an assignment for each.

Both reach the agent in one projected volume. The manifest lists every layout that a pod may be asked for;
the assignment, an annotation, selects one. Changing the annotation also makes the kubelet refresh the volume
at once, and not within a minute. Newer agents also get both in a direct order.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

from pydantic import Field

from triton_operator.api.base import Record, Timestamp, digest
from triton_operator.api.server import Watchdog
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import SHARED, ArtifactSpec
from triton_operator.protocol.locations import SourceLocation

MANIFEST_KEY = "manifest.json"
ASSIGNMENT_KEY = "assignment.json"
QUERIES_KEY = "queries.json"  # in the Secret: the queries of URLs, by their digests
CONTROL_KEY = "key"  # in the Secret
AGENT_KEY = "agent-key"  # in the Secret: it signs requests to agents, and Triton's container does not get it
POD_UID_KEY = "pod-uid"
SECRET_KEYS = (CONTROL_KEY, AGENT_KEY, QUERIES_KEY)
POD_KEYS = (ASSIGNMENT_KEY, POD_UID_KEY)


def secret_digest(key: str, queries: Mapping[str, str], agent_key: str = "") -> str:
    """An older pod gets no agent key."""
    return digest([key, dict(queries), *filter(None, [agent_key])])


class ModelFolder(Record):
    """One model's folder, and what Triton should say once it has loaded it."""

    name: str
    config: str  # a key in the ConfigMap
    artifacts: dict[str, str] = Field(alias="parts")  # a version's number, or SHARED -> an artifact's id
    marker: str
    instances: list[int] = Field(default_factory=list)  # each group's count; 0 leaves it to Triton
    trial_of: str = Field("", alias="standsFor")  # the real name of a model that is loaded under a hidden name
    warmup_files: list[str] | None = None  # during a trial: what its warm-up reads, relative to warmup/
    own_script: str | None = None  # of a hidden BLS model, which starts from a script that redirects its calls

    @property
    def hidden(self) -> bool:
        return bool(self.trial_of)

    @property
    def real_name(self) -> str:
        return self.trial_of or self.name

    @property
    def versions(self) -> list[int]:
        return sorted(int(folder) for folder in self.artifacts if folder != SHARED)

    @cached_property
    def id(self) -> str:
        return digest([self.config, self.artifacts])


class Layout(Record):
    """The contents of /models, with every model after those that it calls."""

    folders: list[ModelFolder] = Field(default_factory=list)
    unready: bool = Field(False, alias="closed")  # the pod must take no traffic

    @cached_property
    def id(self) -> str:
        return digest([[folder.id for folder in self.folders], self.unready])

    def artifacts(self) -> list[str]:
        return [artifact for folder in self.folders for artifact in folder.artifacts.values()]

    def folder(self, name: str) -> ModelFolder | None:
        return next((folder for folder in self.folders if folder.name == name), None)


class Artifact(Record):
    """One version of a model, or its shared files, and the specs from which it can be fetched."""

    model: str
    folder: str
    artifact_specs: list[str] = Field(alias="recipes")  # keys in the manifest, one for each revision; any will do


class ListingRequest(Record):
    """A request to list sources, so that the controller can resolve a revision."""

    id: str
    locations: list[SourceLocation] = Field(alias="places")
    models: list[str]
    versions: dict[str, list[int]] = Field(default_factory=dict)  # by location, where the spec names them


class WatchdogSettings(Record):
    """The durations after which an agent restarts Triton. 0s is never."""

    unresponsive_after: str
    stuck_after: str

    @classmethod
    def of(cls, written: Watchdog) -> Self:
        return cls(unresponsive_after=written.unresponsive_after, stuck_after=written.stuck_after or "0s")


class Manifest(Record):
    """Every layout that a pod may be assigned, and how to fetch their artifacts. It is stored in the ConfigMap."""

    format: int = FORMAT
    layouts: dict[str, Layout] = Field(default_factory=dict)
    artifacts: dict[str, Artifact] = Field(default_factory=dict, alias="parts")
    artifact_specs: dict[str, ArtifactSpec] = Field(default_factory=dict, alias="recipes")
    start: dict[str, str] = Field(default_factory=dict)  # pod template -> the layout that Triton starts on
    load_in_order: list[str] = Field(default_factory=list)  # models of that layout that the agent loads, after the rest
    watchdog: WatchdogSettings | None = None
    prefetch: dict[str, str] = Field(default_factory=dict)  # pod template -> a layout to fetch ahead
    listing_request: ListingRequest | None = Field(None, alias="survey")

    def artifacts_of(self, *layouts: Layout | None) -> list[str]:
        return [
            artifact for layout in layouts if layout for artifact in layout.artifacts() if artifact in self.artifacts
        ]

    def locations(self) -> list[SourceLocation]:
        locations = [
            location for artifact_spec in self.artifact_specs.values() for location in artifact_spec.locations()
        ]
        return [*locations, *(self.listing_request.locations if self.listing_request else ())]


class Assignment(Record):
    """The layout that one pod should have now. It is stored in an annotation of the pod."""

    format: int = FORMAT
    number: int = 0  # rises with each write
    serial: int = 0  # rises with each new layout, for the agent to confirm
    layout: str = ""
    boot: str = ""  # `layout` is only for this run of Triton: a restart goes back to the last good revision
    attempt: str = ""  # the rollout that selected this pod
    listing_request: str = Field("", alias="survey")
    listed_at: Timestamp | None = None  # when the pod was last given a listing request
    manifest: str = ""  # the digest of the manifest that the pod should see
    siblings: str = ""  # the digest of the Siblings that the pod should see, if it was waiting for them
    resends: int = Field(0, alias="nudges")  # how often this was written again, because the volume was not refreshed
    reported_restarts: int = 0  # how many of the agent's restarts of Triton have had their Event
    at: Timestamp = 0.0
