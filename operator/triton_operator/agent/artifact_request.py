"""What the builder and the mirrors are told about an artifact that the pod needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from triton_operator.agent.config import AgentConfig
from triton_operator.protocol import contents
from triton_operator.protocol.contents import SHARED, ArtifactSpec, FileTree

MAX_LABELS_SIZE = 4 * 2**20


@dataclass(frozen=True)
class ArtifactRequest:
    """An artifact to fetch, with its specs, each of which should give the same files."""

    id: str
    model: str
    folder: str
    specs: Sequence[ArtifactSpec]
    texts: Mapping[str, str]
    list_digest: str = ""  # This is the digest of its ChecksumList, if the controller has passed one on.
    first: str | None = None  # If no pod has it, this is the address of the one that reads its source, or is empty.

    @classmethod
    def of(cls, config: AgentConfig, artifact_id: str) -> Self:
        artifact = config.manifest.artifacts[artifact_id]
        specs = [config.manifest.artifact_specs[spec] for spec in artifact.artifact_specs]
        list_digest, first = config.siblings.checksums.get(artifact_id, ""), config.siblings.first.get(artifact_id)
        return cls(artifact_id, artifact.model, artifact.folder, specs, config.texts, list_digest, first)

    @property
    def is_shared(self) -> bool:
        """Whether it gets a ChecksumList. An artifact that has only texts and files on PVCs does not."""
        return not all(location.is_local for spec in self.specs for location in spec.locations())

    @property
    def name(self) -> str:
        return f"{'the shared files' if self.folder == SHARED else f'version {self.folder}'} of {self.model}"

    def id_of(self, tree: FileTree) -> str:
        return contents.artifact_id(self.model, self.folder, tree)

    def must_copy_from_pvc(self, path: str, size: int) -> bool:
        """Triton refuses labels and libraries that are symlinks, and a rollback needs the old code."""
        return path.endswith((".py", ".so")) or (self.folder == SHARED and size <= MAX_LABELS_SIZE)
