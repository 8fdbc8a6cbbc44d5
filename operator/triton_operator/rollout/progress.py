"""What counts as progress, and so restarts the progress deadline. Doing the same thing again does not."""

from triton_operator.api.base import digest, seconds
from triton_operator.api.status import Phase
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

AGENT_START = 30.0  # an agent that has run for so long has opened its port


def record(desired: DesiredState) -> DesiredState:
    """Progress is a new phase, step or set of pods, or more work than those pods had ever done.

    Loads and downloads are followed in each pod's `LoadState`, since they would change the status all the time.
    """
    rollout, observed, attempt = desired.rollout, desired.observed, desired.rollout.attempt
    if attempt is None or attempt.phase is Phase.FAILED:
        return desired
    pods = desired.new_pods or observed.pods
    exempt = observed.read_only or rollout.is_on_hold or desired.is_holding
    exempt = exempt or (rollout.advancing and is_partitioned(observed))
    pulling = [pod.name for pod in pulling_pods(desired)]
    stage = digest([attempt.phase, attempt.step, attempt.holding_since, exempt, [pod.name for pod in pods], pulling])
    work = sum(map(_work, pods))
    if stage == attempt.progress and work <= attempt.work:
        return desired
    return DesiredState(rollout.with_attempt(progress=stage, work=work, progressed_at=observed.now))


def _work(pod: Pod) -> int:
    return 1 + pod.responsive + pod.ready if pod.agent else 0


def seconds_without(rollout: Rollout) -> float:
    observed = rollout.observed
    recorded = rollout.attempt.progressed_at if rollout.attempt else observed.now
    pods = [] if rollout.idle else observed.pods  # or each refresh would put off the retry of a failed attempt
    return observed.now - max(recorded, observed.leading_since, *(pod.calls.progressed_at for pod in pods))


def is_past_deadline(rollout: Rollout) -> bool:
    """The deadline does not apply during a load, which has a timeout of its own."""
    loading = any(pod.calls.loading and not pod.hung for pod in rollout.observed.pods)
    return not loading and seconds_without(rollout) > seconds(rollout.spec.rollout.progress_deadline)


def pulling_pods(desired: DesiredState) -> list[Pod]:
    """The pods that an attempt waits for and that are pulling an image, until imagePullTimeout."""
    began_after = desired.observed.now - seconds(desired.observed.spec.rollout.image_pull_timeout)
    rollout, pods = desired.rollout, desired.observed.pods
    if not (rollout.advancing or (rollout.attempt and rollout.attempt.recovers)):
        return []
    if desired.new_pods or any(pod.ready for pod in pods):
        pods = desired.new_pods
    return [pod for pod in pods if pod.pulling_since is not None and pod.pulling_since > began_after]


def unreachable_pods(observed: ObservedState) -> list[Pod]:
    """The pods that the kubelet reaches and the operator does not."""

    def should_listen(pod: Pod) -> bool:
        return pod.agent_started_at is not None and observed.now > pod.agent_started_at + AGENT_START

    return [
        pod for pod in observed.pods if (pod.ready and not pod.responsive) or (should_listen(pod) and not pod.agent)
    ]


def is_partitioned(observed: ObservedState) -> bool:
    """Whether the network is to blame. A single Triton that does not answer may be the candidate's doing."""
    none_answers = not any(pod.responsive for pod in observed.pods)
    return any(none_answers or pod.agent is None for pod in unreachable_pods(observed))
