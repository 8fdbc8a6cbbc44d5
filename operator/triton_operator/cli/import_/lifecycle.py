"""Carries over how many pods there are, how they are replaced, and how they stop."""

import re

from triton_operator.api import names
from triton_operator.api.base import Json, seconds
from triton_operator.api.rollout import RolloutSpec
from triton_operator.cli.import_.server_flags import ServerFlags
from triton_operator.cli.import_.workload import POD, TEMPLATE, Workload, name_of, without
from triton_operator.workloads import flags

_DEFAULT_PACE = {"maxSurge": "25%", "maxUnavailable": "25%"}
_DEFAULT_GRACE = 30
_DEFAULT_DRAIN = seconds(RolloutSpec().drain)
_DEFAULTS = {"revisionHistoryLimit": 10, "progressDeadlineSeconds": 600, "minReadySeconds": 0, "paused": False}
_INSTEAD = {
    "minReadySeconds": "To watch a change before it goes on, give rollout.steps a hold",
    "revisionHistoryLimit": "The operator keeps 10 revisions",
    "paused": "To stop changes, set suspend",
}
_SET_BY_TOOLS = ("deployment.kubernetes.io/", "kubectl.kubernetes.io/", "meta.helm.sh/")


def replicas(workload: Workload, name: str) -> int:
    """Under an autoscaler too, since the new pods must carry the whole load from the moment that traffic moves."""
    scalers = [
        each
        for each in workload.all_of("HorizontalPodAutoscaler") + workload.all_of("ScaledObject")
        if (target := each.get("spec", {}).get("scaleTargetRef", {})).get("name") == workload.name
        and target.get("kind", "Deployment") == "Deployment"
    ]
    for each in scalers:
        target = f"{{apiVersion: {names.API_VERSION}, kind: {names.KIND}, name: {name}}}"
        fix = f"Once traffic has moved, set its scaleTargetRef to {target}, and remove replicas from the manifest"
        workload.warn((), f"the {each['kind']} {name_of(each)} scales the Deployment. {fix}.")
    least = max((each["spec"].get("minReplicas", 1) for each in scalers), default=1)
    count: int = workload.deployment["spec"].get("replicas", least)
    if count == 0:
        workload.warn(("spec", "replicas"), "it is 0, so no pod will start. Raise it before you move traffic.")
    return count


def rollout(workload: Workload, read: ServerFlags) -> Json:
    spec = workload.deployment["spec"]
    fields = _pace(spec.get("strategy", {})) | _drain(workload)
    for field, value in without(spec, "replicas", "selector", "template", "strategy").items():
        if value == _DEFAULTS.get(field):
            continue
        if field == "progressDeadlineSeconds" and re.fullmatch("[0-9]{1,6}", str(value)):
            fields["progressDeadline"] = f"{value}s"
        else:
            workload.warn(
                ("spec", field), f"it is left out. {_INSTEAD.get(field, 'The operator has no such setting')}."
            )
    if read.mode == "poll":
        fields["refreshInterval"] = f"{read.poll_seconds}s"
        cause = "poll mode became rollout.refreshInterval, which rolls out new versions of these models"
        workload.warn(workload.at_container, f"{cause}. To add or remove a model, change the manifest.")
    return fields


def _pace(strategy: Json) -> Json:
    """Kubernetes' defaults give way to the operator's, with which a bad change costs no pod."""
    if strategy.get("type") == "Recreate":
        return {"maxSurge": 0, "maxUnavailable": "100%"}
    pace: Json = _DEFAULT_PACE | strategy.get("rollingUpdate", {})
    if pace["maxSurge"] in (0, "0%"):
        return pace
    return {field: value for field, value in pace.items() if value != _DEFAULT_PACE.get(field)}


def _drain(workload: Workload) -> Json:
    if not (hook := workload.container.get("lifecycle", {}).get("preStop")):
        return {}
    command = " ".join(hook.get("exec", {}).get("command", []))
    sleep = re.fullmatch(r"(?:\S*sh -c )?\S*sleep ([0-9]{1,6})s?", command.strip())
    if not sleep and "sleep" not in hook:
        fix = "A stopping pod goes on serving for rollout.drain, and Triton then finishes its requests"
        workload.warn((*workload.at_container, "lifecycle", "preStop"), f"it is left out. {fix}.")
        return {}
    wait = int(sleep[1]) if sleep else hook["sleep"]["seconds"]
    return {"drain": f"{wait}s"} if wait > _DEFAULT_DRAIN else {}


def grace_period(workload: Workload, read: ServerFlags, drain: str | None) -> Json:
    """The fields for the pod. The operator's own period covers the drain and Triton's exit timeout."""
    given = workload.pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE)
    at, timeout = (*POD, "terminationGracePeriodSeconds"), flags.exit_timeout(read.others)
    if given > (seconds(drain) if drain else _DEFAULT_DRAIN) + timeout + 5:
        fix = "For longer requests, raise --exit-timeout-secs in server.args"
        workload.warn(at, f"it is kept, but a stopping Triton waits only {timeout} s for requests, as before. {fix}.")
        return {"terminationGracePeriodSeconds": given}
    if given != _DEFAULT_GRACE:
        workload.warn(at, "it is left out, since the operator's is longer. To shorten that, lower rollout.drain.")
    return {}


def report_metadata(workload: Workload) -> None:
    for owner in workload.deployment["metadata"].get("ownerReferences", []):
        fix = "Remove the Deployment through that, or it may come back"
        workload.warn(("metadata", "ownerReferences"), f"{owner['kind']} {owner['name']} owns it. {fix}.")
    for field in without(workload.deployment["spec"]["template"].get("metadata", {}), "labels", "annotations"):
        workload.warn((*TEMPLATE, "metadata", field), "it is left out. If the pods need it, add it to podTemplate.")
    for kind in ("labels", "annotations"):
        keys = [key for key in workload.deployment["metadata"].get(kind, {}) if not key.startswith(_SET_BY_TOOLS)]
        if keys:
            fix = "Add those that you still need to the manifest's metadata"
            workload.warn(("metadata", kind), f"the Deployment's own are left out: {', '.join(keys)}. {fix}.")
