"""A stand-in for Velero: what it keeps of an object, and which objects it leaves out."""

from triton_operator.api import names

DROPPED = (
    "uid",
    "resourceVersion",
    "generation",
    "generateName",
    "creationTimestamp",
    "ownerReferences",
    "managedFields",
)


def as_in_a_backup(body):
    metadata = {field: value for field, value in body["metadata"].items() if field not in DROPPED}
    kept = {field: value for field, value in body.items() if field != "status"} | {"metadata": metadata}
    allocated = {"Pod": ["nodeName"], "Service": ["clusterIP", "clusterIPs"]}.get(body["kind"], [])
    if allocated:
        kept["spec"] = {field: value for field, value in body["spec"].items() if field not in allocated}
    return kept


def is_backed_up(body):
    metadata = body["metadata"]
    return "deletionTimestamp" not in metadata and metadata.get("labels", {}).get(names.EXCLUDE_FROM_BACKUP) != "true"
