"""A run as an InferenceProfile: create it, wait for it, and bring its results back."""

import asyncio
import time
from pathlib import Path

import typer

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.profile import MAX_CONFIG_LENGTH, MAX_INPUT_BYTES, InferenceProfile, ProfileSpec
from triton_operator.cli import files
from triton_operator.cli.cluster import terminal
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.cluster.snapshot import CommandError
from triton_operator.cli.profiling import display
from triton_operator.kube import kinds
from triton_operator.kube.client import ApiError
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.results import Results
from triton_operator.workloads.profile_job import RESULTS_KEY

POLL = 0.5
OUTAGE = 120.0  # how long the API server may be away


def measure(
    plan: ProfilePlan, text: str, model: str, namespace: str | None, context: str | None, kubeconfig: Path | None
) -> Results:
    if len(text) > MAX_CONFIG_LENGTH:
        raise ProfileError("the config is longer than 64 KiB, which is all that an InferenceProfile holds. Split it.")
    spec = {"modelRef": {"name": model}, "analyzerConfig": text, "inputData": _input_data(plan), "cpu": plan.cpu}

    async def command(remote: Remote) -> Results:
        await remote.read()
        metadata = {"namespace": remote.namespace, "generateName": f"{model[:49]}-"}
        body = {"apiVersion": names.API_VERSION, "kind": names.PROFILE_KIND, "metadata": metadata}
        created = await remote.create(kinds.INFERENCE_PROFILE, body | {"spec": {k: v for k, v in spec.items() if v}})
        name = created["metadata"]["name"]
        terminal.say(f"Created {names.PROFILE_KIND} {name}", err=True)
        return (await _results(remote, name))[1]

    return Remote(model, namespace, context, kubeconfig).run(command)


def fetch(
    name: str, namespace: str | None, context: str | None, kubeconfig: Path | None
) -> tuple[ProfileSpec, Results]:
    return Remote(name, namespace, context, kubeconfig).run(lambda remote: _results(remote, name))


def _input_data(plan: ProfilePlan) -> dict[str, str]:
    """An absolute path that leads nowhere here may lead somewhere in the pod."""
    paths = {path for model in plan.config.profile_models or [""] for path in plan.task(model).flags.data_paths}
    here = sorted(path for path in paths if Path(path).exists() or not Path(path).is_absolute())
    mend = "Put it in the model's folder, and name it as /models/MODEL/PATH"
    if folders := [path for path in here if Path(path).is_dir()]:
        raise ProfileError(f"input-data {folders[0]} is a folder, and only JSON files are sent to the cluster. {mend}.")
    texts = {path: modelconfig.decode(files.read(Path(path))) for path in here}
    if sum(len(text.encode()) for text in texts.values()) > MAX_INPUT_BYTES:
        raise ProfileError(f"input-data is larger than 512 KiB, which is all that an InferenceProfile holds. {mend}.")
    return texts


async def _results(remote: Remote, name: str) -> tuple[ProfileSpec, Results]:
    try:
        profile = await _follow(remote, name)
    except asyncio.CancelledError:
        where = f"-n {remote.namespace}"
        terminal.say(f"It goes on in the cluster. For its results: tritonctl profile --from {name} {where}", err=True)
        terminal.say(f"To stop it: kubectl delete inferenceprofile {name} {where}", err=True)
        raise typer.Exit(130) from None
    if not profile.status.results:
        return profile.spec, Results(error=profile.status.message)
    stored = await remote.get(kinds.CONFIG_MAP, profile.status.results) or {}
    try:
        return profile.spec, Results.unpacked(stored.get("data", {})[RESULTS_KEY])
    except (KeyError, ValueError) as error:
        mend = f"The winners are still in `kubectl get inferenceprofile {name} -o yaml`"
        raise CommandError(
            f"the results in ConfigMap {profile.status.results} are gone or unreadable. {mend}."
        ) from error


async def _follow(remote: Remote, name: str) -> InferenceProfile:
    answered, last = time.monotonic(), None
    with display.progress() as watch:
        while True:
            try:
                body = await remote.get(kinds.INFERENCE_PROFILE, name)
            except ApiError as error:
                if last is None or 400 <= error.status < 429 or time.monotonic() > answered + OUTAGE:
                    raise
            else:
                if body is None:
                    raise CommandError(f"there is no {names.PROFILE_KIND} {name} in namespace {remote.namespace}.")
                answered, profile = time.monotonic(), InferenceProfile.model_validate(body, extra="ignore")
                if profile.status.has_ended:
                    return profile
                if profile.status.message != last:
                    watch(ProfileProgress(name, (last := profile.status.message) or "waiting for the operator"))
            await asyncio.sleep(POLL)
