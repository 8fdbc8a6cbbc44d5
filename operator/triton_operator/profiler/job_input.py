"""Builds an InferenceProfile's Job and its input, or refuses a profile that cannot succeed. It does no I/O.

The Job has no Kubernetes credentials. It reads its input from a ConfigMap, and logs a line for each step and
its results as the last line.
"""

import json
from typing import NamedTuple

from pydantic import Field

from triton_operator.api.base import Json, Record, seconds
from triton_operator.api.checks import Check
from triton_operator.api.profile import MAX_INPUT_BYTES, InferenceProfile, ProfileSpec
from triton_operator.api.resource import Spec
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config import plan as plans
from triton_operator.revisions.layouts import startup_config_map
from triton_operator.revisions.review import context_of
from triton_operator.revisions.revision import Revision, revision_id
from triton_operator.workloads import flags, profile_job
from triton_operator.workloads.defaults import PodDefaults

FORMAT = 1
STEP_LINE = "step: "
RESULTS_LINE = "results: "


class JobInput(Record):
    """Everything that a profiling Job needs to know, as it is stored in the Job's ConfigMap."""

    format: int = FORMAT
    spec: ProfileSpec
    revision: str
    cpu: bool
    fetch_timeout: float = Field(alias="patience")  # seconds that the download may go without progress
    examples: dict[str, str] = Field(default_factory=dict)  # by model: the inputs of its first check, in JSON
    example_parameters: dict[str, Json] = Field(default_factory=dict)  # by model: that check's parameters

    def example(self, model: str) -> Check:
        inputs, parameters = json.loads(self.examples[model]), self.example_parameters.get(model, {})
        return Check.model_validate({"name": "example", "inputs": inputs, "parameters": parameters})

    def plan(self) -> plans.ProfilePlan:
        return plans.read("analyzerConfig", self.spec.analyzer_config, cpu=self.cpu, in_pod=True)


def last_line(log: str, start: str) -> str | None:
    return next((line.removeprefix(start) for line in reversed(log.split("\n")) if line.startswith(start)), None)


class JobObjects(NamedTuple):
    """The Job of an InferenceProfile, and the ConfigMap with its input."""

    config_map: Json
    job: Json


def launch(profile: InferenceProfile, spec: Spec, revision: Revision, defaults: PodDefaults) -> JobObjects:
    """`spec` is the InferenceModel's current spec, which may be newer than the revision that is profiled."""
    if sum(len(text.encode()) for text in profile.spec.input_data.values()) > MAX_INPUT_BYTES:
        raise ProfileError("inputData is larger than 512 KiB. Put the files in the model's folder, or on a PVC.")
    served = Spec.model_validate(revision.spec, extra="ignore")
    # A check can be added without a new revision.
    checked = spec if revision_id(spec) == revision.id else served
    first_checks = {name: model.checks[0] for name, model in checked.models.items() if model.checks}
    job_input = JobInput(
        spec=profile.spec,
        revision=revision.id,
        cpu=profile.spec.cpu or context_of(served).gpus == 0,
        fetch_timeout=seconds(spec.rollout.progress_deadline),
        examples={name: json.dumps(check.dump()["inputs"]) for name, check in first_checks.items()},
        example_parameters={name: check.parameters for name, check in first_checks.items() if check.parameters},
    )
    plan = job_input.plan()
    known = [model.name for model in revision.models]
    if unknown := [model for model in plan.config.profile_models if model not in known]:
        owner = profile.spec.model_ref.name
        raise ProfileError(f"profile_models has {unknown[0]}, which {owner} does not serve. Use: {', '.join(known)}.")
    first, *others = map(plan.task, plan.config.profile_models or known[:1])
    if any((task.server_flags, task.environment) != (first.server_flags, first.environment) for task in others):
        fix = "Profile each in its own InferenceProfile"
        raise ProfileError(f"the models differ in triton_server_flags or triton_server_environment. {fix}.")

    data = startup_config_map(revision) | {profile_job.JOB_INPUT_KEY: json.dumps(job_input.dump())}
    needed = dict.fromkeys(flag for task in (first, *others) for flag in task.triton_flags([]))
    present = set(map(flags.flag_name, [*revision.template.flags, *served.server.args]))
    added = [flag for flag in needed if flag in first.server_flags or flags.flag_name(flag) not in present]
    return JobObjects(
        profile_job.config_map(profile, data),
        profile_job.job(profile, revision.id, revision.template, defaults, added, first.environment),
    )
