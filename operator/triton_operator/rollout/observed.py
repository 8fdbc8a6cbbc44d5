"""The input of a decision: what the controller has read from Kubernetes, the agents and the servers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.status import Failure
from triton_operator.autoscaling.meter import Meter
from triton_operator.protocol.activator import RouteState
from triton_operator.protocol.shadow import ProxyReport
from triton_operator.protocol.siblings import Siblings
from triton_operator.revisions.review import Review, review
from triton_operator.revisions.revision import Revision, SpecIds, StoredRevision, checks_id, intent, revision_id
from triton_operator.rollout.activity import Activity
from triton_operator.rollout.pods import Pod
from triton_operator.workloads.activation import Endpoint, StoredAnswers
from triton_operator.workloads.defaults import PodDefaults


class Blocks(Enum):
    """What cannot go on because of a write error."""

    EVERYTHING = auto()  # such as a name that is taken
    ATTEMPT = auto()  # the candidate needs the object, so its rollout fails
    NOTHING = auto()  # the error is only reported


@dataclass(frozen=True)
class WriteError:
    """An object that the controller cannot write, for a reason that repeating the write would not change."""

    failure: Failure
    blocks: Blocks


@dataclass(frozen=True)
class ObservedService:
    """How far the adoption of a user's Service, or its return, has come."""

    ports: Mapping[str, int] | None = None  # of an adopted Service, by what they serve
    awaits_adoption: bool = False
    to_give_back: Mapping[str, str] = field(default_factory=dict)  # their earlier selectors, by their names


@dataclass(frozen=True)
class Activator:
    """An activator that the controller is connected to, and what it has reported about one resource."""

    endpoint: Endpoint
    state: RouteState | None
    stopping: bool


@dataclass(frozen=True)
class ObservedSleep:
    """What there is of a resource's scale to zero, outside its status."""

    port: int = 0  # 0 if it does not use that
    activators: Sequence[Activator] | None = None  # None while a new leader has yet to hear from them
    answers: StoredAnswers = field(default_factory=StoredAnswers)
    is_in_service: bool = False  # whether the Service leads to an activator
    has_pod_in_service: bool = False  # read only during a wake
    has_other_services: bool = False  # whether a user's own Service selects the pods too
    unsupported: str = ""  # why the Service rules out sleep


@dataclass(frozen=True)
class ObservedShadow:
    """The resource's shadow proxy."""

    is_ready: bool = False  # as the API server has it
    report: ProxyReport | None = None  # read only while a rollout may need it
    why_silent: str = ""  # if there is no report
    may_join: bool = False  # whether the Services have been looked at, and allow a proxy
    unsupported: str = ""  # why there can be none


@dataclass(frozen=True)
class ObservedState:
    """Everything that one decision may depend on. The decision never changes it."""

    resource: InferenceModel
    now: float
    pod_defaults: PodDefaults
    revisions: Mapping[str, StoredRevision]
    all_pods: Sequence[Pod]  # terminating ones too
    leading_since: float = 0.0  # time without an operator does not count against a deadline
    awaits_restore: bool = False  # it comes from a backup, and its revisions may be yet to come
    write_errors: Sequence[WriteError] = ()
    evictions: Mapping[str, Failure] = field(default_factory=dict)  # by the attempt that had selected the pod
    replica_failure: Failure | None = None  # the Deployment cannot create pods
    service: ObservedService = ObservedService()
    meter: Meter = field(default_factory=Meter)
    sleep: ObservedSleep = ObservedSleep()
    shadow: ObservedShadow = ObservedShadow()
    activity: Activity = field(default_factory=Activity)
    siblings: Siblings = field(default_factory=Siblings)  # as they were last written to the ConfigMap

    @property
    def spec(self) -> Spec:
        return self.resource.spec

    @cached_property
    def spec_id(self) -> str:
        return revision_id(self.spec)

    @cached_property
    def checks_id(self) -> str:
        return checks_id(self.spec)

    @cached_property
    def intent(self) -> str:
        return intent(self.spec)

    @cached_property
    def offline_review(self) -> Review:
        """What can be checked before an agent has listed the sources."""
        return review(self.spec, {}, assume_auto_complete=True)

    @cached_property
    def pods(self) -> list[Pod]:
        """The pods that are not terminating. Nothing waits for one on a lost node, which catches up if it returns."""
        present = (pod for pod in self.all_pods if pod.terminating_since is None and not pod.on_lost_node)
        return sorted(present, key=lambda pod: pod.name)

    @cached_property
    def good_revisions(self) -> list[Revision]:
        """The stored revisions that have succeeded at some time, the latest first."""
        good = sorted(
            (each for each in self.revisions.values() if each.succeeded_as), key=lambda each: -each.succeeded_as
        )
        return [each.revision for each in good]

    @cached_property
    def served_before(self) -> Revision | None:
        """The latest good revision with this spec, apart from restarts."""
        ids = SpecIds.ignoring_restarts(self.spec)
        return next((revision for revision in self.good_revisions if revision.ignoring_restarts == ids), None)

    @property
    def read_only(self) -> bool:
        """Whether nothing but the status may be written."""
        return self.spec.suspend or self.awaits_restore or self.write_error(Blocks.EVERYTHING) is not None

    def pods_of(self, revision: Revision | None) -> list[Pod]:
        """The pods that were made from the revision's pod template."""
        return [pod for pod in self.pods if revision and pod.template == revision.template.id]

    def write_error(self, blocks: Blocks) -> Failure | None:
        return next((error.failure for error in self.write_errors if error.blocks is blocks), None)

    def annotation(self, name: str) -> str:
        return self.resource.metadata.annotations.get(name, "")
