"""The next thing to do to a pod that does not serve what it should."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_operator.api.status import Phase
from triton_operator.protocol.agent_status import AgentStatus
from triton_operator.protocol.manifest import Assignment, ModelFolder
from triton_operator.protocol.orders import next_number
from triton_operator.revisions.layouts import RenderedLayout, with_pinned_versions, with_streams_kept
from triton_operator.revisions.trial import TrialTarget, target_of
from triton_operator.rollout import replacement
from triton_operator.rollout.desired import REFRESH_PREFIX, DesiredState
from triton_operator.rollout.pod_status import restart_message
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Event
from triton_operator.rollout.steps import checks_are_due

FIRST_RESEND = 2.0  # then twice as long each time
RELOAD_AFTER = 1.0  # a model that somebody else has unloaded
RETRY_AFTER = 30.0  # the last good revision, when it failed to load


@dataclass(frozen=True)
class AssignLayout:
    """Annotate the pod and send it the order, so that its agent changes /models."""

    pod: Pod
    assignment: Assignment
    events: tuple[Event, ...] = ()  # to post once the annotation records that they were

    @property
    def is_new_work(self) -> bool:
        """Whether the agent gets another layout, or sources to list."""
        new, old = self.assignment, self.pod.assignment
        return new.serial != old.serial or new.listed_at != old.listed_at


@dataclass(frozen=True)
class LoadModels:
    """Unload what a shadow trial has left, load the folders in order, send the trial's requests, and then unload."""

    pod: Pod
    folders: list[ModelFolder]
    unload: list[str]
    targets: tuple[TrialTarget, ...] = ()
    is_repeat: bool = False  # a repeat only waits out an earlier load, and says nothing about the assignment
    allowed_cpu_groups: Mapping[str, int] = field(default_factory=dict)  # A load that leaves more has failed.
    unload_first: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunChecks:
    """Send the user's checks to a pod that serves the candidate."""

    pod: Pod
    targets: tuple[TrialTarget, ...]


@dataclass(frozen=True)
class ReplacePod:
    """Delete a pod that nothing else can repair."""

    pod: Pod
    reason: str


@dataclass(frozen=True)
class LabelPod:
    """Label the pod with the revision that it serves."""

    pod: Pod
    revision: str


Action = AssignLayout | LabelPod | LoadModels | RunChecks | ReplacePod


def next_layout(desired: DesiredState, pod: Pod) -> RenderedLayout | None:
    """What the pod's disk should have next. None while it must not change, since Triton may be reading it."""
    target = desired.layout_for(pod)
    if target is None or pod.server is None or not pod.responsive or pod.busy or pod.fault:
        return None
    rendered = with_streams_kept(with_pinned_versions(target, pod.disk, pod.server), pod.disk, pod.server)
    # Readiness goes by version numbers, so it would mistake what an earlier trial left loaded for the target.
    loaded = (rendered.layout.folder(name) for name in pod.server.models)
    if pod.disk.unready and any(folder is None or pod.differs(folder) for folder in loaded):
        return RenderedLayout(rendered.layout.replace(unready=True), rendered.configs)
    return rendered


def for_pod(
    desired: DesiredState, pod: Pod, rendered: RenderedLayout | None, manifest: str, siblings: str = ""
) -> list[Action]:
    """`rendered` is the pod's next layout. Triton is not called while the agent is given another.

    `manifest` is the manifest's digest. `siblings` is that of the Siblings, if the pod needs them and has older ones.
    """
    if (reason := replacement.reason_for(desired, pod)) and replacement.may_delete(desired, pod):
        return [ReplacePod(pod, reason)]
    assign = _for_agent(desired, pod, rendered, manifest, siblings)
    is_changing = assign and assign.assignment.serial != pod.assignment.serial
    for_server = None if is_changing else _for_server(desired, pod, rendered)
    return [action for action in (assign, _label(desired, pod), for_server) if action]


def most_urgent(desired: DesiredState, actions: list[Action]) -> list[Action]:
    """A rollout waits for new work of agents, and for loads. Any other write to a pod is left to the next reconcile,
    since the API server and the kubelet would take CPU time from them."""
    urgent = {each.pod.name for each in actions if isinstance(each, AssignLayout) and each.is_new_work}
    begins_a_load = any(isinstance(each, LoadModels) and not each.is_repeat for each in actions)
    if not (desired.rollout.advancing and (urgent or begins_a_load)):
        return actions
    return [each for each in actions if each.pod.name in urgent or not isinstance(each, AssignLayout | LabelPod)]


def _label(desired: DesiredState, pod: Pod) -> LabelPod | None:
    """The label follows what Triton reports. During a load or a trial it stays as it is."""
    rollout, layout = desired.rollout, desired.layout_for(pod)
    revision = rollout.last_good
    if desired.is_selected(pod):
        revision, layout = rollout.candidate, desired.candidate
    if revision and layout and pod.revision != revision.id and pod.serves(layout.layout):
        return LabelPod(pod, revision.id)
    return None


def _for_agent(
    desired: DesiredState, pod: Pod, rendered: RenderedLayout | None, manifest: str, siblings: str
) -> AssignLayout | None:
    attempt, now, agent, old = desired.rollout.attempt, desired.observed.now, pod.agent, pod.assignment
    if agent is None:
        return None
    new = old if agent.restart_count == old.reported_restarts else old.replace(reported_restarts=agent.restart_count)
    if rendered is not None:
        selected_by = attempt.id if attempt and desired.is_selected(pod) else ""
        assigned = old.layout if old.boot == agent.boot else agent.layout.id
        if assigned != rendered.layout.id or selected_by not in ("", old.attempt):
            new = new.replace(serial=old.serial + 1, layout=rendered.layout.id, boot=agent.boot, attempt=selected_by)
    if pod is desired.listing_pod:
        new = new if pod is desired.asked_pod else new.replace(listing_request=desired.listing_request, listed_at=now)
    elif old.listing_request.startswith(REFRESH_PREFIX):
        new = new.replace(listing_request="")
    new = new.replace(siblings=siblings) if siblings else new
    written = new.replace(number=next_number(now, old.number, agent.order or 0), manifest=manifest, at=now)
    was_edited = old.number < (agent.order or 0)  # or removed, so that the agent keeps to its last order
    if new != old or was_edited or manifest not in (agent.manifest, old.manifest):
        return AssignLayout(pod, written.replace(resends=0), _restart_events(pod, agent))
    # An order may be lost, and the kubelet may miss the annotation, or refresh the volume before it has the ConfigMap.
    is_behind = agent.manifest != manifest or siblings or _lacks_assignment(desired, pod, agent)
    if is_behind and now > old.at + FIRST_RESEND * 2 ** min(old.resends, 10):
        return AssignLayout(pod, written.replace(resends=old.resends + 1))
    return None


def _lacks_assignment(desired: DesiredState, pod: Pod, agent: AgentStatus) -> bool:
    """An older agent does not say which assignment it has, but it shows by doing nothing about it."""
    if agent.order is not None:
        return agent.order < pod.assignment.number
    awaits_listing = pod is desired.listing_pod and agent.listed_request != desired.listing_request
    is_working = agent.is_listing or agent.progress or agent.failures
    return not is_working and (awaits_listing or (pod.responsive and not pod.acknowledged))


def _restart_events(pod: Pod, agent: AgentStatus) -> tuple[Event, ...]:
    """The agent keeps its latest restarts, so those from a time with no operator are reported too."""
    unreported = agent.restart_count - pod.assignment.reported_restarts
    faults = agent.restarts[-unreported:] if unreported > 0 else []
    return tuple(
        Event("ServerRestarted", restart_message(pod, each), True, restart_reason=each.reason) for each in faults
    )


def _for_server(desired: DesiredState, pod: Pod, rendered: RenderedLayout | None) -> Action | None:
    rollout, trial, result = desired.rollout, desired.trial, pod.load_result
    if not pod.responsive or pod.calls.loading or pod.hung:
        return None
    if pod.disk.unready and pod.ready:
        return None  # it takes traffic until several of its probes have failed
    cpu_groups = desired.allowed_cpu_groups if desired.is_selected(pod) and rollout.has_assigned(pod) else {}
    if pod.load_may_be_running:
        return LoadModels(pod, pod.disk.folders, [], is_repeat=True, allowed_cpu_groups=cpu_groups)
    if rendered is None or not pod.acknowledged or pod.disk.id != rendered.layout.id:
        return None
    too_soon = result and desired.observed.now < result.at + (RETRY_AFTER if result.failure else RELOAD_AFTER)
    if trial and desired.is_selected(pod) and rendered.layout.id == trial.rendered.layout.id:
        unload = [*trial.unload, *pod.to_unload()]
        is_done = result and (too_soon or not (desired.shadow.copied and pod.to_load()))
        load = LoadModels(pod, pod.to_load(), unload, tuple(trial.targets), allowed_cpu_groups=cpu_groups)
        return None if is_done else load
    if not pod.serves(rendered.layout):
        # A rollback does not wait for a hidden model, which may hang. A step needs its memory.
        first = tuple(pod.left_on_trial()) if rollout.phase is Phase.ROLLING else ()
        unload = [name for name in pod.to_unload() if name not in first]
        load = LoadModels(pod, pod.to_load(), unload, allowed_cpu_groups=cpu_groups, unload_first=first)
        return None if too_soon else load
    if rollout.candidate and not pod.calls.checking and checks_are_due(desired, pod):
        return RunChecks(pod, tuple(target_of(rollout.spec, model) for model in rollout.candidate.models))
    return None
