"""What a pod must mount to reach its sources: PVCs, and Secrets with credentials."""

from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.api.resource import Spec
from triton_operator.protocol.locations import locations_of

PVC = "claim"  # stored in revisions and volume names
SECRET = "secret"


@dataclass(frozen=True, order=True)
class Mount:
    """A PVC or a Secret that a pod mounts."""

    kind: str
    name: str

    @property
    def volume(self) -> Json:
        if self.kind == PVC:
            return {"name": self._volume_name, "persistentVolumeClaim": {"claimName": self.name, "readOnly": True}}
        # Optional, so that the agent can say that it is missing.
        return {"name": self._volume_name, "secret": {"secretName": self.name, "optional": True}}

    @property
    def in_container(self) -> Json:
        folder = names.PVCS if self.kind == PVC else names.SECRETS
        return {"name": self._volume_name, "mountPath": f"{folder}/{self.name}", "readOnly": True}

    @property
    def _volume_name(self) -> str:
        return f"{self.kind}-{digest(self.name)}"  # its name may be longer than a volume's, and have dots

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def mounts_of(spec: Spec) -> list[Mount]:
    locations = locations_of(spec.models.values())
    pvcs = {Mount(PVC, location.pvc) for location in locations if location.pvc}
    return sorted(pvcs | {Mount(SECRET, location.secret) for location in locations if location.secret})
