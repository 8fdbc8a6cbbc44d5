"""What the agents need in order to read each artifact from its source only once: who has it, and who fetches it first.

The agents choose among their siblings themselves. What was last written is an input, so that an agent which misses an
answer, or a new leader, changes nothing.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from triton_operator.api.base import digest, pod_count
from triton_operator.protocol.agent_status import SharingStatus
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.manifest import Manifest
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pods import Pod

MAX_ADDRESSES = 64  # for each pod template, so that old pods and new ones cannot crowd each other out
MAX_CONFIG_MAP_BYTES = 1000 * 1024
PATIENCE = 10.0  # with a download that fails or does not answer, since another pod would have to start from nothing
NOT_CHOSEN = ""  # in `first`: no pod that needs the artifact is up yet

_CHECKSUM = re.compile("[0-9a-f]{64}")


def siblings_of(desired: DesiredState, manifest: Manifest) -> Siblings:
    pods = _SharingPods(desired, manifest)
    if not pods.artifacts:
        return Siblings()
    checksums, first = {}, {}
    for artifact in pods.artifacts:
        if checksum := pods.checksum_of(artifact):
            checksums[artifact] = checksum
        if not pods.have(artifact, checksum) and (address := pods.first_for(artifact)) is not None:
            first[artifact] = address
    return Siblings(addresses=sorted(pods.addresses({*first.values()})), checksums=checksums, first=first)


def with_siblings(data: Mapping[str, str], siblings: Siblings) -> Mapping[str, str]:
    """The ConfigMap's data. Sharing only saves time, so it is left out where it would not fit."""
    if siblings == Siblings():
        return data
    extended = {**data, SIBLINGS_KEY: json.dumps(siblings.dump(), sort_keys=True, separators=(",", ":"))}
    return extended if sum(len(text.encode()) for text in extended.values()) <= MAX_CONFIG_MAP_BYTES else data


def stored_in(data: Mapping[str, str]) -> Siblings:
    try:
        return Siblings.model_validate_json(data.get(SIBLINGS_KEY, "{}"))
    except ValueError:
        return Siblings()


def digest_to_send(pod: Pod, data: Mapping[str, str]) -> str:
    """Empty unless the pod lacks an artifact and has older Siblings. Any other pod can wait for its kubelet."""
    if not (pod.sharing and pod.sharing.missing and SIBLINGS_KEY in data):
        return ""
    return latest if (latest := digest(data[SIBLINGS_KEY])) != pod.sharing.siblings else ""


def _cannot_share(pod: Pod, artifact: str) -> bool:
    """Whether it has the artifact and will never report a checksum for it.

    The source may have other files by now, the pod may have built it from a PVC or texts, or the list may be too long.
    """
    if not (pod.agent and pod.sharing):
        return False
    is_reported = artifact in pod.sharing.checksums or artifact in pod.sharing.missing
    return artifact in pod.agent.drifted or (artifact in pod.disk.artifacts() and not is_reported)


class _SharingPods:
    """The pods whose agents share, or did so when they last answered."""

    def __init__(self, desired: DesiredState, manifest: Manifest) -> None:
        self._desired, self._observed, self._manifest = desired, desired.observed, manifest
        self._rollout, self._stored = desired.rollout, desired.observed.siblings

    @cached_property
    def artifacts(self) -> dict[str, list[SourceLocation]]:
        """Those with files that a pod must download or unpack, and the locations of these files."""
        specs = self._manifest.artifact_specs
        remote = {
            key: [each for spec in artifact.artifact_specs for each in specs[spec].locations() if not each.is_local]
            for key, artifact in self._manifest.artifacts.items()
        }
        return {key: locations for key, locations in remote.items() if locations}

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        """By address. The pod that listed the sources comes first, and the others by name."""
        pods = sorted(self._observed.pods, key=lambda pod: not self._rollout.was_listed_by(pod))
        return {pod.address: pod for pod in pods if (pod.sharing if pod.agent else self._is_published(pod))}

    @cached_property
    def _answers(self) -> dict[str, SharingStatus]:
        return {address: pod.sharing for address, pod in self._pods.items() if pod.sharing}

    @cached_property
    def _needed(self) -> set[tuple[str, str]]:
        """Each pod template, with each artifact that its pods fetch."""
        manifest = self._manifest
        layouts = [*manifest.start.items(), *manifest.prefetch.items()]
        return {(template, key) for template, layout in layouts for key in manifest.layouts[layout].artifacts()}

    def addresses(self, first: set[str]) -> Iterator[str]:
        counts = Counter[str]()
        for pod in sorted(self._pods.values(), key=lambda pod: (pod.address not in first, not self._is_published(pod))):
            counts[pod.template] += 1
            if counts[pod.template] <= MAX_ADDRESSES:
                yield pod.address

    def checksum_of(self, artifact: str) -> str:
        """Once a checksum is known, only a pod that was asked to read the source again can replace it."""
        reported = {address: each.checksums.get(artifact, "") for address, each in self._answers.items()}
        known, of_first = self._stored.checksums.get(artifact, ""), self._stored.first.get(artifact, NOT_CHOSEN)
        in_order = [known if known in reported.values() else "", reported.get(of_first, ""), known, *reported.values()]
        return next(filter(_CHECKSUM.fullmatch, in_order), "")

    def have(self, artifact: str, checksum: str) -> bool:
        """Whether some pod has the artifact. If one had it before, then it may be one that did not answer."""
        if any(each.checksums.get(artifact) == checksum for each in self._answers.values()):
            return bool(checksum)
        return bool(checksum) and artifact not in self._stored.first and len(self._answers) < len(self._pods)

    def first_for(self, artifact: str) -> str | None:
        """None lets every pod read the source at once.

        After a failure the choice only moves on to later pods, so an outage ends with one pod that keeps trying.
        """
        pods = list(self._pods.values())
        if any(_cannot_share(pod, artifact) for pod in pods):
            return None
        if chosen := self._pods.get(self._stored.first.get(artifact, NOT_CHOSEN)):
            if not self._has_failed(chosen, artifact):
                return chosen.address
            pods = pods[pods.index(chosen) + 1 :]
        able = [pod for pod in pods if self._can_fetch(pod, artifact)]
        if pod := next((pod for pod in able if not self._has_failed(pod, artifact)), chosen or next(iter(able), None)):
            return pod.address
        return NOT_CHOSEN if self._expects_siblings else None

    def _can_fetch(self, pod: Pod, artifact: str) -> bool:
        """Even a pod that is being replaced passes on what it has downloaded for the listing."""
        if pod.sharing is None or artifact in pod.sharing.checksums:
            return False
        if (pod.template, artifact) in self._needed:
            return self._rollout.replicas > 1
        is_for_new_pods = any((template, artifact) in self._needed for template in self._manifest.prefetch)
        has_read_it = self._rollout.was_listed_by(pod) and any(map(self._is_read_to_list, self.artifacts[artifact]))
        return is_for_new_pods and has_read_it

    def _is_read_to_list(self, location: SourceLocation) -> bool:
        """A URL is read only if its server sends too few headers. That is assumed where a mistake costs no bytes."""
        rollout = self._rollout
        old_pods_stay = rollout.replicas > 1 and not pod_count(rollout.spec.rollout.max_unavailable, rollout.replicas)
        return location.unpack or location.parsed.is_oci or (location.parsed.is_url and old_pods_stay)

    def _has_failed(self, pod: Pod, artifact: str) -> bool:
        failure = pod.agent.failures.get(artifact) if pod.agent else None
        if failure and failure.permanent:
            return True
        active_at = max(pod.calls.progressed_at, pod.assignment.at, self._observed.leading_since)
        return (failure is not None or pod.agent is None) and self._observed.now > active_at + PATIENCE

    @property
    def _expects_siblings(self) -> bool:
        """Whether several pods may start at the same time, with agents that share."""
        template = self._desired.template
        is_current = template is not None and template.agent_image == self._observed.pod_defaults.agent_image
        return self._rollout.replicas > 1 and bool(is_current or self._stored.checksums)

    def _is_published(self, pod: Pod) -> bool:
        return pod.address in self._stored.addresses
