"""Profiles in the cluster: creates an InferenceProfile, waits for it, and fetches its results."""

import asyncio
import time
from pathlib import Path

import typer

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.profile import MAX_CONFIG_LENGTH, MAX_INPUT_BYTES, InferenceProfile, ProfileSpec
from triton_operator.cli import files, output
from triton_operator.cli.connection import Connection
from triton_operator.cli.output import CommandError
from triton_operator.cli.profile import display
from triton_operator.kube import kinds
from triton_operator.kube.client import ApiError
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.measurements import ProfileProgress
from triton_operator.profiler.results import Results
from triton_operator.workloads.profile_job import RESULTS_KEY

POLL_INTERVAL = 0.5
OUTAGE_TIMEOUT = 120.0  # The API server may be unreachable for this many seconds.


def profile_spec(resource: str, plan: ProfilePlan, config_text: str) -> Json:
    if len(config_text) > MAX_CONFIG_LENGTH:
        raise CommandError("the config is larger than 64 KiB, the limit of an InferenceProfile. Split it.")
    spec = {"analyzerConfig": config_text, "inputData": _input_data(plan), "cpu": plan.cpu}
    return {"modelRef": {"name": resource}} | {key: value for key, value in spec.items() if value}


def _input_data(plan: ProfilePlan) -> dict[str, str]:
    """Reads the input files to send along. An absolute path that does not exist here may exist in the pod."""
    paths = {path for model in plan.config.profile_models or [""] for path in plan.task(model).flags.data_paths}
    local = sorted(path for path in paths if Path(path).exists() or not Path(path).is_absolute())
    fix = "Put it in the model's folder, and refer to it as /models/MODEL/PATH."
    if folders := [path for path in local if Path(path).is_dir()]:
        raise CommandError(f"input-data {folders[0]} is a folder, and only JSON files are sent to the cluster. {fix}")
    texts = {path: modelconfig.decode(files.read(Path(path))) for path in local}
    if sum(len(text.encode()) for text in texts.values()) > MAX_INPUT_BYTES:
        raise CommandError(f"input-data is larger than 512 KiB, the limit of an InferenceProfile. {fix}")
    return texts


async def measure(connection: Connection, spec: Json) -> Results:
    await connection.read()  # This fails early if the InferenceModel does not exist.
    metadata = {"namespace": connection.namespace, "generateName": f"{connection.name[:49]}-"}
    body = {"apiVersion": names.API_VERSION, "kind": names.PROFILE_KIND, "metadata": metadata, "spec": spec}
    name = (await connection.client.create(kinds.INFERENCE_PROFILE, body))["metadata"]["name"]
    output.info(f"Created {names.PROFILE_KIND} {name}", err=True)
    return (await fetch_results(connection, name))[1]


async def fetch_results(connection: Connection, name: str) -> tuple[ProfileSpec, Results]:
    try:
        profile = await _wait_until_ended(connection, name)
    except asyncio.CancelledError:
        which = f"{name} -n {connection.namespace}"
        output.info(f"Profiling continues in the cluster. For its results: tritonctl profile --from {which}", err=True)
        output.info(f"To stop it: kubectl delete inferenceprofile {which}", err=True)
        raise typer.Exit(130) from None
    if not profile.status.results:
        return profile.spec, Results(error=profile.status.message)
    config_map = await connection.get(kinds.CONFIG_MAP, profile.status.results) or {}
    try:
        return profile.spec, Results.unpacked(config_map.get("data", {})[RESULTS_KEY])
    except (KeyError, ValueError) as error:
        raise CommandError(
            f"the results in ConfigMap {profile.status.results} are missing or unreadable. "
            f"The best settings are still in `kubectl get inferenceprofile {name} -o yaml`."
        ) from error


async def _wait_until_ended(connection: Connection, name: str) -> InferenceProfile:
    answered_at, message = time.monotonic(), None
    with display.progress() as show:
        while True:
            try:
                body = await connection.get(kinds.INFERENCE_PROFILE, name)
            except ApiError as error:
                if message is None or 400 <= error.status < 429 or time.monotonic() > answered_at + OUTAGE_TIMEOUT:
                    raise
            else:
                if body is None:
                    raise CommandError(f"there is no {names.PROFILE_KIND} {name} in namespace {connection.namespace}.")
                answered_at, profile = time.monotonic(), InferenceProfile.model_validate(body, extra="ignore")
                if profile.status.has_ended:
                    return profile
                if profile.status.message != message:
                    message = profile.status.message
                    show(ProfileProgress(name, message or "waiting for the operator"))
            await asyncio.sleep(POLL_INTERVAL)
