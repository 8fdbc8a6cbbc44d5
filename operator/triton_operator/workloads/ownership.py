"""Which objects belong to a resource. A label alone proves nothing, since anybody can put it on a pod."""

import re

from triton_operator.api import names
from triton_operator.api.base import Json


def is_owned_by(body: Json, uid: str | None) -> bool:
    return any(owner["uid"] == uid for owner in body["metadata"].get("ownerReferences", []))


def is_orphan_of(body: Json, label: str) -> bool:
    """Whether the operator wrote the object for a resource of this name, and it has lost its owner, as in a restore.

    `tritonctl render` prints the labels too, but only the operator adds the annotation.
    """
    metadata = body["metadata"]
    labels, is_applied = metadata.get("labels", {}), names.APPLIED in metadata.get("annotations", {})
    has_labels = (labels.get(names.NAME), labels.get(names.MANAGED_BY)) == (label, names.MANAGER)
    return has_labels and is_applied and not metadata.get("ownerReferences")


def replica_set_of(pod: Json, deployment: str) -> Json | None:
    """The pod's reference to its ReplicaSet, if that is named as those of the Deployment are."""
    for owner in pod["metadata"].get("ownerReferences", []):
        if owner["kind"] == "ReplicaSet" and re.fullmatch(f"{deployment}-[a-z0-9]+", owner["name"]):
            return dict(owner)
    return None


def is_replica_set_of(replica_set: Json | None, reference: Json, deployment: Json) -> bool:
    """Whether the ReplicaSet is the one that a pod refers to, and belongs to the Deployment."""
    is_meant = replica_set is not None and replica_set["metadata"]["uid"] == reference["uid"]
    return bool(replica_set and is_meant and is_owned_by(replica_set, deployment["metadata"]["uid"]))
