"""What the agents are asked to list, and what they report about their files."""

from collections.abc import Iterable

from triton_operator.api.base import readable_size
from triton_operator.api.resource import Spec
from triton_operator.protocol.locations import location_of, locations_of
from triton_operator.protocol.manifest import ListingRequest
from triton_operator.rollout.pods import Pod


def listing_request_of(spec: Spec, attempt: str) -> ListingRequest:
    asked: dict[str, list[int | None]] = {}
    for model in spec.models.values():
        for written in model.references():
            asked.setdefault(location_of(written).key, []).append(model.version if written is model.source else None)
    versions = {key: [n for n in numbers if n is not None] for key, numbers in asked.items() if None not in numbers}
    return ListingRequest(
        id=attempt, locations=locations_of(spec.models.values()), models=sorted(spec.models), versions=versions
    )


def progress_of(pods: Iterable[Pod]) -> str | None:
    """A message about the pod that has the most left to fetch."""
    busy = [(pod.name, pod.agent.progress) for pod in pods if pod.agent and pod.agent.progress]
    if not busy:
        return None
    name, progress = max(busy, key=lambda each: each[1].total - each[1].done)
    amount = readable_size(progress.done)
    if progress.total:
        amount += f" of {readable_size(progress.total)} ({progress.done * 100 // progress.total}%)"
    others = f" {len(busy)} pods are working on it." if len(busy) > 1 else ""
    return f"pod {name} is {progress.activity}: {amount}.{others}"


def drift_of(pods: Iterable[Pod]) -> str | None:
    """A message about the pods whose files are not those that their revision pinned."""
    drifted = {
        (pod.name, folder.real_name)
        for pod in pods
        for folder in pod.disk.folders
        if pod.agent and set(pod.agent.drifted).intersection(folder.artifacts.values())
    }
    if not drifted:
        return None
    on, models = (", ".join(sorted(set(names))) for names in zip(*drifted, strict=True))
    fix = "Give the new files a new version or path in the spec, or put the old ones back and delete those pods"
    return f"The source of {models} changed after it was rolled out, and {on} may serve the new files. {fix}."
