"""Loads, trials and checks on one pod. Each leaves its outcome in the pod's `Work`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from triton_operator.api.base import seconds
from triton_operator.api.status import Failure
from triton_operator.controller import metrics
from triton_operator.controller.causes import load_cause, says_nothing
from triton_operator.controller.link import Link
from triton_operator.protocol.manifest import ModelFolder
from triton_operator.protocol.server_state import difference
from triton_operator.revisions.checks import wrong_answer
from triton_operator.revisions.trial import Subject
from triton_operator.rollout.actions import Check, Load
from triton_operator.rollout.pods import Outcome
from triton_operator.triton import tensors
from triton_operator.triton.client import DeadlineError, ResponseError, UnreachableError

log = logging.getLogger(__name__)

CHECK_TIMEOUT = 60.0
PAUSE_WHEN_CUT_OFF = 1.0


class FailedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.failure = Failure(reason=reason, message=message)


@dataclass(frozen=True)
class Calls:
    link: Link
    pod: str
    load_timeout: str
    read_log: Callable[[int], Awaitable[str]]

    async def load(self, action: Load) -> None:
        failure = None
        try:
            for folder in action.folders:
                await self._timed_load(folder)
            for subject in action.subjects:
                await self._try(subject)
            for model in action.unload:
                await self._unload(model)
        except FailedError as error:
            failure = error.failure
        except UnreachableError as error:
            # Either Triton has died, which the next look shows, or the call goes on without us.
            log.info("Lost the connection to pod %s during a load: %s", self.pod, error)
            self.link.note(unsure=True)
            await asyncio.sleep(PAUSE_WHEN_CUT_OFF)
            return
        self.link.note(unsure=False)
        if action.counts or self.link.work.hung:
            self.link.note(outcome=Outcome(action.pod.assignment.serial, self.link.clock(), failure))

    async def check(self, action: Check) -> None:
        failure, began = None, self.link.clock()
        try:
            for subject in action.subjects:
                for version in subject.versions[-1:] if subject.checks else ():
                    await self._check(subject, version, await self.link.server.config(subject.loaded_as, version))
        except FailedError as error:
            failure = error.failure
        except (UnreachableError, DeadlineError, ResponseError):
            await asyncio.sleep(PAUSE_WHEN_CUT_OFF)
            return
        self.link.note(checked=Outcome(action.pod.assignment.serial, began, failure))

    def _forget(self, model: str) -> None:
        self.link.note(loaded={name: key for name, key in self.link.work.loaded.items() if name != model})

    async def _note_hung(self) -> None:
        """Unless it is the connection that is silent."""
        if await self.link.is_cut_off():
            raise UnreachableError("nothing on the pod answers")
        self.link.note(hung=True)

    async def _hung(self, what: str) -> FailedError:
        await self._note_hung()
        mend = "Nothing can cancel it, so the pod is replaced. Mend the model, or raise rollout.loadTimeout"
        return FailedError("LoadTimedOut", f"{what} on pod {self.pod} within {self.load_timeout}. {mend}.")

    async def _timed_load(self, folder: ModelFolder) -> None:
        began, outcome = asyncio.get_running_loop().time(), "failed"
        try:
            await self._load(folder)
            outcome = "succeeded"
        finally:
            metrics.LOADS.labels(outcome).observe(asyncio.get_running_loop().time() - began)

    async def _load(self, folder: ModelFolder) -> None:
        began, name = asyncio.get_running_loop().time(), folder.real_name
        self._forget(folder.name)
        try:
            await self.link.server.load(folder.name, seconds(self.load_timeout))
        except DeadlineError:
            raise await self._hung(f"{name} did not load") from None
        except ResponseError as error:
            logged = (
                await self.read_log(int(asyncio.get_running_loop().time() - began) + 2)
                if says_nothing(str(error))
                else ""
            )
            cause = load_cause(folder.name, str(error), logged).replace(folder.name, name)
            raise FailedError("LoadFailed", f"{name} failed to load on pod {self.pod}: {cause}") from None
        served = await self._read(self.link.server.state())
        if wrong := difference(folder, served.models.get(folder.name, {})):
            raise FailedError("LoadFailed", f"pod {self.pod} said that it loaded {name}, but {wrong}.")
        self.link.note(loaded={**self.link.work.loaded, folder.name: folder.id})

    async def _unload(self, model: str) -> None:
        self._forget(model)
        try:
            await self.link.server.unload(model, seconds(self.load_timeout))
        except DeadlineError:
            raise await self._hung(f"{model} did not unload") from None
        except ResponseError as error:
            raise FailedError("UnloadFailed", f"{model} failed to unload on pod {self.pod}: {error}") from None

    async def _read(self, call: Awaitable[Any]) -> Any:
        """A read that fails says nothing about the candidate."""
        try:
            return await call
        except (DeadlineError, ResponseError) as error:
            raise UnreachableError(str(error)) from error

    async def _try(self, subject: Subject) -> None:
        for version in subject.versions:
            config = await self._read(self.link.server.config(subject.loaded_as, version))
            for sample in subject.config.model_warmup:
                if sample.batch_size:
                    await self._warm_up(subject, version, config, sample)
            if version == subject.versions[-1]:
                await self._check(subject, version, config)

    async def _warm_up(self, subject: Subject, version: int, config: Any, sample: Any) -> None:
        what = f'{subject.name}: model_warmup "{sample.name}"'
        wanted = {each.input_data_file for each in sample.inputs.values()} - {""}
        files = {name: await self.link.warmup_file(subject.loaded_as, name) for name in wanted}
        try:
            request = tensors.for_warmup(subject.loaded_as, version, config, sample, files)
        except tensors.SampleError as error:
            raise FailedError("WarmupFailed", f"{what} cannot run: {error}.") from None
        if request is None:
            log.warning("%s is too large to be tried, and is left to Triton", what)
        else:
            await self._ask(subject, request, "WarmupFailed", what, seconds(self.load_timeout))

    async def _check(self, subject: Subject, version: int, config: Any) -> None:
        """Checks go to the highest version, as requests that name none do."""
        for check in subject.checks:
            what = f'{subject.name}: check "{check.name}"'
            request = tensors.for_check(subject.loaded_as, version, config, check)
            responses = await self._ask(subject, request, "CheckFailed", what, CHECK_TIMEOUT)
            if wrong := wrong_answer(check, tensors.answer_of(responses)):
                raise FailedError("CheckFailed", f"{what} failed on pod {self.pod}: {wrong}.")

    async def _ask(self, subject: Subject, request: Any, reason: str, what: str, patience: float) -> list[Any]:
        try:
            return await self.link.server.infer(request, patience)
        except DeadlineError:
            await self._note_hung()  # an instance that is stuck in a request can never be unloaded
            raise FailedError(reason, f"{what} got no answer on pod {self.pod} within {patience:g}s.") from None
        except ResponseError as error:
            cause = load_cause(subject.loaded_as, str(error), "").replace(subject.loaded_as, subject.name)
            raise FailedError(reason, f"{what} failed on pod {self.pod}: {cause}") from None
