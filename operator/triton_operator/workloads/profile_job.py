"""What an InferenceProfile owns: a Job whose pod is a server pod with the profiler added, and a ConfigMap.

Triton and any containers of the user's become sidecars, so that the pod ends when the profiler does.
"""

import math
from collections.abc import Mapping, Sequence

from triton_operator.api import names
from triton_operator.api.base import Json, digest, seconds
from triton_operator.api.profile import InferenceProfile
from triton_operator.workloads import flags, resources
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.merge import merge
from triton_operator.workloads.objects import owned
from triton_operator.workloads.start_script import AWAIT_MODELS, CUDA_COMPATIBILITY, STALE_SHM
from triton_operator.workloads.template import RESTRICTED, PodTemplate, with_agent_resources, with_evictable_volumes

JOB_INPUT_KEY = "brief.json"
RESULTS_KEY = "results"
CHECKPOINTS = "/checkpoints"
RESTART_FILE = f"{names.START}/restart"  # the profiler creates it, and the script removes it once Triton has ended
ENDED_FILE = f"{names.START}/ended"

# The kubelet would restart a crashed Triton too, but after ever longer pauses, and never a hung one.
START_SCRIPT = f"""\
trap 'exit 0' TERM
{CUDA_COMPATIBILITY}{AWAIT_MODELS}while :; do
  until [ -e {RESTART_FILE} ]; do
    if [ -n "$server" ] && ! kill -0 "$server" 2>/dev/null; then server=; : >{ENDED_FILE}; fi
    sleep 0.2
  done
  [ -z "$server" ] || kill -9 "$server"
  wait
  rm -f {STALE_SHM} {ENDED_FILE} {RESTART_FILE}
  tritonserver "$@" &
  server=$!
done
"""

_NOT_BACKED_UP = {names.EXCLUDE_FROM_BACKUP: "true"}  # A restored Job has no status, and so would run again.
_ONLY_WHEN_SERVING = dict.fromkeys(("readinessProbe", "livenessProbe", "startupProbe", "lifecycle", "ports"))


def _owned(profile: InferenceProfile, api_version: str, kind: str, name: str, **fields: object) -> Json:
    body = owned(profile.metadata, names.PROFILE_KIND, api_version, kind, name, **fields)
    return merge(body, {"metadata": {"labels": {names.NAME: names.profile_label(profile.metadata.name)}}})


def config_map(profile: InferenceProfile, data: Mapping[str, str]) -> Json:
    """It has the agent's manifest and the Job's input while the Job runs, and only the results afterwards."""
    body = _owned(profile, "v1", "ConfigMap", names.profile_job(profile.metadata.name), data=dict(data))
    return merge(body, {"metadata": {"annotations": {names.SPEC_ID: digest(profile.spec.dump())}}})


def job(
    profile: InferenceProfile,
    revision: str,
    template: PodTemplate,
    defaults: PodDefaults,
    server_flags: Sequence[str],
    environment: Mapping[str, str],
) -> Json:
    name, pod = profile.metadata.name, with_agent_resources(template.body, defaults)["spec"]
    serving = next(each for each in pod["containers"] if each["name"] == names.TRITON)
    triton = _triton(serving, server_flags, environment)
    sidecars = [triton if each is serving else each for each in pod["containers"]]
    checkpoints = {"name": "operator-checkpoints", "emptyDir": {}}
    profiler = _profiler(defaults, serving) | {"resources": profile.spec.resources.dump()}
    spec = pod | {
        "restartPolicy": "OnFailure",  # the profiler resumes from its checkpoint
        "terminationGracePeriodSeconds": 5,
        "readinessGates": [{"conditionType": names.NEVER_READY}],  # a user's own Service may select its labels
        "initContainers": [*pod["initContainers"], *(each | {"restartPolicy": "Always"} for each in sidecars)],
        "containers": [resources.with_defaults(profiler, defaults.profiler_resources, defaults.limit_ranges)],
        "volumes": [*(_volume(each, name) for each in pod["volumes"]), checkpoints],
    }
    metadata = {
        "labels": {names.NAME: names.profile_label(name), names.OWNER: profile.metadata.uid} | _NOT_BACKED_UP,
        "annotations": {"kubectl.kubernetes.io/default-container": names.PROFILER},
    }
    pod_template = {"metadata": merge(template.body["metadata"], metadata), "spec": spec}
    job_spec = {
        "backoffLimit": 3,
        "activeDeadlineSeconds": max(math.ceil(seconds(profile.spec.timeout)), 1),
        "template": with_evictable_volumes(pod_template, [checkpoints]),
    }
    body = _owned(profile, "batch/v1", "Job", names.profile_job(name), spec=job_spec)
    return merge(body, {"metadata": {"labels": _NOT_BACKED_UP, "annotations": {names.REVISION: revision}}})


def _triton(serving: Json, server_flags: Sequence[str], environment: Mapping[str, str]) -> Json:
    changes = {
        "command": ["sh", "-c", START_SCRIPT, "tritonserver"],
        "args": [*flags.kept_for_profiling(serving["args"]), *map(flags.literal, server_flags), *flags.FOR_PROFILING],
        "env": [
            {"name": name, "value": flags.literal(value), "valueFrom": None}
            for name, value in environment.items()
            if name != flags.KEY_VARIABLE
        ],
    }
    return merge(serving, _ONLY_WHEN_SERVING | changes)


def _profiler(defaults: PodDefaults, triton: Json) -> Json:
    """It sees what Triton sees, and is the same user, so that the two can share memory."""
    user = {key: value for key, value in triton["securityContext"].items() if key in ("runAsUser", "runAsGroup")}
    return {
        "name": names.PROFILER,
        "image": defaults.agent_image,
        "imagePullPolicy": defaults.pull_policy,
        "command": ["triton-operator", "profile"],
        "env": [each for each in triton["env"] if each["name"] == flags.KEY_VARIABLE],
        "securityContext": RESTRICTED | user,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            *triton["volumeMounts"],
            {"name": "operator-manifest", "mountPath": names.MANIFEST, "readOnly": True},
            {"name": "operator-checkpoints", "mountPath": CHECKPOINTS},
        ],
    }


def _volume(volume: Json, profile: str) -> Json:
    if volume["name"] != "operator-manifest":
        return volume
    others = [source for source in volume["projected"]["sources"] if "configMap" not in source]
    return volume | {"projected": {"sources": [{"configMap": {"name": names.profile_job(profile)}}, *others]}}
