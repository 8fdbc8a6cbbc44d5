"""What a pod must mount to reach its sources: claims, and Secrets with keys."""

from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.api.resource import Spec
from triton_operator.protocol.locations import locations_of

CLAIM = "claim"
SECRET = "secret"


@dataclass(frozen=True, order=True)
class Mount:
    kind: str
    name: str

    @property
    def volume(self) -> Json:
        if self.kind == CLAIM:
            return {"name": self._volume_name, "persistentVolumeClaim": {"claimName": self.name, "readOnly": True}}
        # Optional, so that the agent can say that it is missing.
        return {"name": self._volume_name, "secret": {"secretName": self.name, "optional": True}}

    @property
    def in_container(self) -> Json:
        folder = names.CLAIMS if self.kind == CLAIM else names.SECRETS
        return {"name": self._volume_name, "mountPath": f"{folder}/{self.name}", "readOnly": True}

    @property
    def _volume_name(self) -> str:
        return f"{self.kind}-{digest(self.name)}"  # its name may be longer than a volume's, and have dots

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def mounts_of(spec: Spec) -> list[Mount]:
    locations = locations_of(spec.models.values())
    claims = {Mount(CLAIM, location.pvc) for location in locations if location.pvc}
    return sorted(claims | {Mount(SECRET, location.secret) for location in locations if location.secret})
