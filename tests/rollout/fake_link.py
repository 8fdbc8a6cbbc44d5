"""A fake of the controller's connection to one pod. Its calls are generators, which yield for a tick."""

from dataclasses import replace

from tests.rollout.fake_triton import Job
from tests.rollout.wishes import behaviour
from triton_operator.api.base import seconds
from triton_operator.api.status import Failure
from triton_operator.protocol.server_state import difference
from triton_operator.rollout import pod_status
from triton_operator.rollout.pods import Outcome, Pod, Work


class FailedError(Exception):
    def __init__(self, reason, message):
        self.failure = Failure(reason=reason, message=message)


class CutOffError(Exception):
    pass


class FakeLink:
    def __init__(self, pod, clock, chance):
        self._pod, self._clock, self._chance = pod, clock, chance
        self._boot, self._calls = "", {}
        self.work = Work()

    def look(self, mid_rollout):
        pod, status, seen = self._pod, self._pod.status(), {}
        if pod.page and pod.leaving_since is None:
            if pod.page.boot != self._boot:
                self._boot, self._calls = pod.page.boot, {}
                self.work = Work.on_meeting(pod.page, pod.assignment, mid_rollout=mid_rollout)
            served = pod.triton.served() if pod.triton and pod.silent <= 0 else None
            seen = {"page": pod.page, "work": self.work, "served": served, "findings": pod.findings}
        return Pod(
            name=pod.name,
            template=pod.template.id,
            ready=pod.ready,
            leaving_since=pod.leaving_since,
            trouble=pod_status.trouble_of(status),
            last_exit=pod_status.last_exit_of(status),
            assignment=pod.assignment,
            **seen,
        )

    def start(self, flag, call):
        assert flag not in self._calls, f"{self._pod.name} is already {flag}"
        self._note(**{flag: True})
        self._calls[flag] = call
        next(call)

    def tick(self):
        """Returns whether a call has ended."""
        ended = [flag for flag, call in self._calls.items() if next(call, "ended")]
        for flag in ended:
            del self._calls[flag]
            self._note(**{flag: False})
        return bool(ended)

    def load(self, action, spec):
        triton, failure, patience = self._pod.triton, None, seconds(spec.rollout.load_timeout)
        if not action.folders:
            yield
        try:
            for folder in action.folders:
                job = yield from self._call(triton, Job(folder.name, self._chance.randint(1, 3)), patience)
                if wrong := job.error or difference(folder, triton.served().models.get(folder.name, {})):
                    raise FailedError("LoadFailed", f"{folder.real_name}: {wrong}")
                self._note(loaded={**self.work.loaded, folder.name: folder.id})
            self._ask(triton, action.subjects, warm_up=True)
            for model in action.unload:
                yield from self._call(triton, Job(model, 1, unload=True), patience)
        except FailedError as error:
            failure = error.failure
        except CutOffError:
            self._note(unsure=True)
            return
        self._note(unsure=False)
        if action.counts or self.work.hung:
            self._note(outcome=Outcome(action.pod.assignment.serial, self._clock(), failure))

    def check(self, action):
        triton, failure, began = self._pod.triton, None, self._clock()
        yield
        try:
            self._ask(triton, action.subjects, warm_up=False)
        except FailedError as error:
            failure = error.failure
        except CutOffError:
            return
        self._note(checked=Outcome(action.pod.assignment.serial, began, failure))

    def _call(self, triton, job, patience):
        self._note(loaded={name: key for name, key in self.work.loaded.items() if name != job.model})
        triton.send(job)
        for _ in range(int(patience)):
            yield
            if triton is not self._pod.triton:
                raise CutOffError
            if job.done:
                return job
        self._note(hung=True)
        raise FailedError("LoadTimedOut", f"{job.model} did not load")

    def _ask(self, triton, subjects, *, warm_up):
        for subject in subjects:
            does = behaviour(triton.answers(subject.loaded_as))
            if triton is not self._pod.triton or does == "absent":
                raise CutOffError
            if warm_up and subject.config.model_warmup and does == "chokes":
                raise FailedError("WarmupFailed", f"{subject.name} raised in its warm-up")
            if subject.checks and does == "wrong":
                raise FailedError("CheckFailed", f"{subject.name} gave a wrong answer")

    def _note(self, **changes):
        self.work = replace(self.work, **changes)
