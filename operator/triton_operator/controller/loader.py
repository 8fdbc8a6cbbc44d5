"""Loads, trials and checks on one pod. They run in the background, since a load can take minutes.

This is the only place that changes a pod's `LoadState`. A reconcile reads it as part of the observed state.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from triton_operator.api.base import readable_size, seconds, shorten
from triton_operator.api.checks import CHECK_TIMEOUT, MAX_ANSWER_BYTES
from triton_operator.api.status import Failure
from triton_operator.controller import check_files, metrics
from triton_operator.controller.context import NotFoundError
from triton_operator.controller.pod_client import PodClient
from triton_operator.protocol.agent_status import AgentStatus
from triton_operator.protocol.manifest import Assignment, ModelFolder
from triton_operator.protocol.server_state import ServerState, difference, fell_back_to_cpu
from triton_operator.revisions.trial import TrialTarget
from triton_operator.rollout.actions import LoadModels, RunChecks
from triton_operator.rollout.pod_status import runs_on_cpu
from triton_operator.rollout.pods import CallResult, LoadState
from triton_operator.triton import checks, tensors
from triton_operator.triton.client import DeadlineError, ResponseError, TooLargeError, TritonError, UnreachableError
from triton_operator.triton.state import read_state
from triton_operator.triton.tensor_files import TensorFileError

log = logging.getLogger(__name__)

T = TypeVar("T")

DELAY_WHEN_UNREACHABLE = 1.0
DELAY_AFTER_A_BUG = 5.0
MAX_DOWNLOAD_RESTARTS = 5
MAX_CAUSE_LENGTH = 800  # An Event has room for 1,024 characters.

_PREAMBLE = re.compile(r"^(load failed for model '[^']*': |failed to load '[^']*', )")
_IMPORT_FRAME = re.compile(r"<frozen importlib\S*>\(\d+\): \S+")
_LOGGED_ERROR = re.compile(r"^(?:E\d{4} \S+|\S+Z E) +\d+ \S+\] (.*)$", re.MULTILINE)
_CUDA_ERROR = re.compile(r"pinned memory pool will not be available: ([^\"\n]{1,200})")


class _CallFailedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.failure = Failure(reason=reason, message=message)


class _Downloads(NamedTuple):
    attempt: str = ""
    highest: int = 0
    restarts: int = 0


class ModelLoader:
    """Runs the calls that change or test one pod's models, and records how they ended."""

    def __init__(self, pod: PodClient, clock: Callable[[], float], on_done: Callable[[], None]) -> None:
        self._pod, self._triton, self._clock, self._on_done = pod, pod.triton, clock, on_done
        self._boot, self._tasks = "", set[asyncio.Task[None]]()
        self._ended: set[tuple[int, bool]] = set()  # The loads that have ended once, by serial and whether repeated.
        self._downloads, self.state = _Downloads(), LoadState()

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def follow_restart(self, agent: AgentStatus, assignment: Assignment, *, during_rollout: bool) -> None:
        """Start afresh with each run of Triton. A load that an earlier leader may have begun has to be repeated."""
        if agent.boot == self._boot:
            return
        await self.cancel()
        self._boot, loaded = agent.boot, {folder.name: folder.id for folder in agent.layout.folders}
        progressed_at = self.state.progressed_at
        if not assignment.layout or assignment.boot != agent.boot:
            self.state = LoadState(loaded=loaded)
        elif agent.serial != assignment.serial:
            self.state = LoadState()  # loads wait for the agent, so none has begun, and the disk is about to change
        elif during_rollout:
            self.state = LoadState(load_may_be_running=True)
        else:
            self.state = LoadState(load_may_be_running=None, loaded=loaded)
        self._update(progressed_at=progressed_at)

    def follow_downloads(self, fetched: int, attempt: str) -> None:
        """The agent's count starts again when the agent does. That is forgiven only a few times in one rollout."""
        before = self._downloads if self._downloads.attempt == attempt else _Downloads(attempt, fetched, 0)
        if fetched > before.highest:
            self._update(progressed_at=self._clock())
        is_forgiven = fetched < before.highest and before.restarts < MAX_DOWNLOAD_RESTARTS
        highest = fetched if is_forgiven else max(fetched, before.highest)
        self._downloads = _Downloads(attempt, highest, before.restarts + is_forgiven)

    def follow_server(self, server: ServerState | None) -> None:
        """Note since when Triton has been silent, and since when each version has been unloading."""
        state, now = self.state, self._clock()
        if server is None:
            self._update(silent_since=state.silent_since or now)
            return
        decoupled = {name for name, versions in server.models.items() if any(v.decoupled for v in versions.values())}
        unloading = {key: state.unloading.get(key, now) for key in server.unloading}
        decoupled |= state.decoupled.intersection(name for name, _ in unloading)
        self._update(silent_since=None, unloading=unloading, decoupled=frozenset(decoupled))

    def start_load(self, action: LoadModels, limit: str) -> None:
        self._update(load_began=self._clock())
        self._start(self._load_all(action, limit), "loading")

    def start_checks(self, action: RunChecks) -> None:
        self._start(self._check_all(action), "checking")

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def _start(self, call: Coroutine[Any, Any, None], flag: str) -> None:
        async def run() -> None:
            now = asyncio.get_running_loop().time
            began = now()
            try:
                await call
            except Exception:
                log.exception("A call to pod %s failed unexpectedly", self._pod.name)
                await asyncio.sleep(max(0, began + DELAY_AFTER_A_BUG - now()))
            finally:
                self._update(**{flag: False})
                self._on_done()

        self._update(**{flag: True})
        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)

    async def _load_all(self, action: LoadModels, limit: str) -> None:
        failure = None
        try:
            for model in action.unload_first:
                await self._unload(model, limit, needs_memory=True)
            for folder in action.folders:
                with metrics.timing_a_load():
                    await self._load(folder, limit, action.allowed_cpu_groups.get(folder.real_name))
            for target in action.targets:
                await self._try(target, limit)
            for model in action.unload:
                await self._unload(model, limit, needs_memory=bool(action.targets))
        except _CallFailedError as error:
            failure = error.failure
        except UnreachableError as error:
            # Either Triton has died, which the next reconcile sees, or the call goes on without us.
            log.info("Lost the connection to pod %s during a load: %s", self._pod.name, error)
            self._update(load_may_be_running=True)
            await asyncio.sleep(DELAY_WHEN_UNREACHABLE)
            return
        self._update(load_may_be_running=False)
        if (key := (action.pod.assignment.serial, action.is_repeat)) not in self._ended:
            self._ended = {key, *(each for each in self._ended if each[0] == key[0])}
            self._update(progressed_at=self._clock())
        if not action.is_repeat or self.state.hung:
            self._update(last_load=CallResult(action.pod.assignment.serial, self._clock(), failure))

    async def _check_all(self, action: RunChecks) -> None:
        failure, began = None, self._clock()
        try:
            for target in action.targets:
                for version in target.versions[-1:] if target.checks else ():
                    await self._check(target, version, await self._triton.config(target.loaded_as, version))
        except _CallFailedError as error:
            failure = error.failure
        except TritonError:
            await asyncio.sleep(DELAY_WHEN_UNREACHABLE)
            return
        self._update(last_check=CallResult(action.pod.assignment.serial, began, failure))

    async def _load(self, folder: ModelFolder, limit: str, allowed_cpu_groups: int | None) -> None:
        began, name, pod = self._clock(), folder.real_name, self._pod.name
        self._forget(folder.name)
        try:
            await self._triton.load(folder.name, seconds(limit))
        except DeadlineError:
            raise await self._timed_out(f"{name} did not load", limit) from None
        except ResponseError as error:
            # For a config that it rejects, Triton gives the cause only in its log.
            in_log = "failed to poll" in str(error)
            logged = await self._pod.triton_log(int(max(self._clock() - began, 0)) + 2) if in_log else ""
            cause = cause_of(folder.name, str(error), logged).replace(folder.name, name)
            raise _CallFailedError("LoadFailed", f"{name} failed to load on pod {pod}: {cause}") from None
        server = await _read(read_state(self._triton))
        if wrong := difference(folder, server.models.get(folder.name, {})):
            raise _CallFailedError("LoadFailed", f"Triton on pod {pod} reported that it loaded {name}, but {wrong}.")
        if fell_back_to_cpu(server.models[folder.name], allowed_cpu_groups):
            logged_error = _CUDA_ERROR.search(await self._pod.triton_log(0))  # Triton logs it when it starts.
            failure = runs_on_cpu(name, pod, logged_error[1] if logged_error else "")
            raise _CallFailedError(failure.reason, failure.message)
        self._update(loaded={**self.state.loaded, folder.name: folder.id})

    async def _unload(self, model: str, limit: str, *, needs_memory: bool) -> None:
        """Only a trial waits until the memory is free. Any other model may have long requests to finish."""
        self._forget(model)
        try:
            await (self._triton.unload if needs_memory else self._triton.begin_unload)(model, seconds(limit))
        except DeadlineError:
            raise await self._timed_out(f"{model} did not unload", limit) from None
        except ResponseError as error:
            message = f"{model} failed to unload on pod {self._pod.name}: {error}"
            raise _CallFailedError("UnloadFailed", message) from None

    def _forget(self, model: str) -> None:
        self._update(loaded={name: key for name, key in self.state.loaded.items() if name != model})

    async def _mark_hung(self) -> None:
        """If the agent does not answer either, the cause is the network, and not Triton."""
        if await self._pod.agent_status() is None:
            raise UnreachableError("nothing on the pod answers")
        self._update(hung=True)

    async def _timed_out(self, what: str, limit: str) -> _CallFailedError:
        await self._mark_hung()
        fix = "Triton cannot cancel that, so the pod is replaced. Fix the model, or raise rollout.loadTimeout"
        return _CallFailedError("LoadTimedOut", f"{what} on pod {self._pod.name} within {limit}. {fix}.")

    async def _try(self, target: TrialTarget, limit: str) -> None:
        for version in target.versions:
            config = await _read(self._triton.config(target.loaded_as, version))
            for sample in target.config.model_warmup:
                if sample.batch_size:
                    await self._warm_up(target, version, config, sample, limit)
            if version == target.versions[-1]:
                await self._check(target, version, config)

    async def _warm_up(self, target: TrialTarget, version: int, config: Any, sample: Any, limit: str) -> None:
        what = f'{target.name}: model_warmup "{sample.name}"'
        wanted = {each.input_data_file for each in sample.inputs.values()} - {""}
        files = {}
        for name in wanted:
            try:
                files[name] = await self._pod.warmup_file(target.loaded_as, name, tensors.LARGEST_SAMPLE + 1)
            except NotFoundError:
                cause = f"{what} reads {name}, which pod {self._pod.name} cannot provide"
                raise _CallFailedError("WarmupFailed", f"{cause}. Put the file directly into warmup/.") from None
        try:
            request = tensors.for_warmup(target.loaded_as, version, config, sample, files)
        except tensors.SampleError as error:
            raise _CallFailedError("WarmupFailed", f"{what} cannot run: {error}.") from None
        if request is None:
            log.warning("%s is too large to send as a request, so only Triton itself runs it", what)
            return
        tensors.with_parameters(request, (await _read(self._triton.sequencing(config))).as_whole_sequence({}))
        with suppress(TooLargeError):  # That it has answered is all that matters.
            await self._infer(target, request, "WarmupFailed", what, seconds(limit))

    async def _check(self, target: TrialTarget, version: int, config: Any) -> None:
        """Checks go to the highest version, as requests that name none do."""
        sequencing = await _read(self._triton.sequencing(config))
        for check in target.checks:
            what = f'{target.name}: check "{check.name}"'
            try:
                files = await check_files.fetch(self._pod, target.loaded_as, check)
                request = checks.request_for(target.loaded_as, version, sequencing, check, files)
                responses = await self._infer(target, request, "CheckFailed", what, CHECK_TIMEOUT)
                wrong = await self._pod.compute(partial(checks.failure_of, check, responses, files))
            except TooLargeError:
                wrong = f"its answer is over {readable_size(MAX_ANSWER_BYTES)}. Use a smaller input"
            except TensorFileError as error:
                wrong = str(error)
            if wrong:
                raise _CallFailedError("CheckFailed", f"{what} failed on pod {self._pod.name}: {wrong}.")

    async def _infer(self, target: TrialTarget, request: Any, reason: str, what: str, limit: float) -> list[Any]:
        try:
            return await self._triton.infer(request, limit)
        except DeadlineError:
            await self._mark_hung()  # an instance that is stuck in a request can never be unloaded
            raise _CallFailedError(reason, f"{what} got no answer on pod {self._pod.name} within {limit:g}s.") from None
        except TooLargeError:
            raise
        except ResponseError as error:
            cause = cause_of(target.loaded_as, str(error), "").replace(target.loaded_as, target.name)
            raise _CallFailedError(reason, f"{what} failed on pod {self._pod.name}: {cause}") from None


async def _read(call: Awaitable[T]) -> T:
    """A read that fails says nothing about the candidate."""
    try:
        return await call
    except (DeadlineError, ResponseError) as error:
        raise UnreachableError(str(error)) from error


def cause_of(model: str, error: str, log: str) -> str:
    """Triton's error about a model, or its last logged one, cut down to the cause."""
    logged = [line.strip('"') for line in _LOGGED_ERROR.findall(log) if model in line]
    cause = logged[-1].replace('\\"', '"').replace("\\n", " ") if logged else _PREAMBLE.sub("", error)
    cause = " ".join(_IMPORT_FRAME.sub("", cause).split()).rstrip(";. ")
    return f"{shorten(cause, MAX_CAUSE_LENGTH)}."
