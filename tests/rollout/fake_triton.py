"""A fake Triton, with the habits of the real one that a rollout must allow for.

A load takes time, reads the disk when it runs and not when it is sent, waits for earlier loads of its model,
and cannot be cancelled. An ensemble loads its members, and is gone while a version that it pins is.
"""

from dataclasses import dataclass, replace
from functools import cache

from tests.rollout.wishes import behaviour
from triton_operator import modelconfig
from triton_operator.protocol.server_state import ServedVersion, ServerState, pins_of

parse = cache(modelconfig.parse)


class CrashError(Exception):
    def __init__(self, reason):
        self.reason = reason


@dataclass
class Loaded:
    code: str
    config: modelconfig.ModelConfig
    version: ServedVersion


@dataclass
class Job:
    model: str
    ticks: int
    unload: bool = False
    done: bool = False
    error: str = ""


class FakeTriton:
    def __init__(self, disk):
        """`disk(name)` gives a model's folder, its config's text and the code of each part."""
        self._disk = disk
        self._models = {}
        self.jobs = []

    def send(self, job):
        self.jobs.append(job)
        return job

    def tick(self):
        busy = set()
        for job in self.jobs:
            job.ticks -= job.model not in busy
            busy.add(job.model)
            if job.ticks == 0 and job.unload:
                self._models.pop(job.model, None)
                job.done = True
            elif job.ticks == 0:
                job.error = self.load(job.model)
                job.done = job.error != "hangs"
        self.jobs = [job for job in self.jobs if not job.done]

    def load(self, name):
        """Returns what went wrong. A failed load leaves the old versions serving."""
        folder, text, codes = self._disk(name)
        if folder is None:
            return "no such model"
        config, old, new = parse(text), self._models.get(name, {}), {}
        for step in config.ensemble_scheduling.step:
            if error := self.load(step.model_name):
                return error
        for number in folder.versions:
            code = codes[folder.artifacts[str(number)]]
            version = ServedVersion(folder.marker, tuple(folder.instances), pins_of(config))
            if number in old and old[number].version.marker == folder.marker:
                kept = replace(old[number].version, instances=version.instances)
                new[number] = Loaded(old[number].code, config, kept)
            elif error := _initialize(code, config):
                return error
            else:
                new[number] = Loaded(code, config, version)
        self._models[name] = new
        return "" if name in self.ready() else "a member's pinned version is not loaded"

    def ready(self):
        def has_members(loaded):
            return all(
                step.model_name in self._models and step.model_version in (-1, *self._models[step.model_name])
                for step in loaded.config.ensemble_scheduling.step
            )

        return {name: found for name, found in self._models.items() if all(map(has_members, found.values()))}

    def answers(self, name, version=-1):
        """The code that answers a request: an ensemble's is its member's."""
        versions = self.ready().get(name)
        if not versions:
            return "absent"
        loaded = versions[max(versions) if version < 0 else version]
        steps = loaded.config.ensemble_scheduling.step
        return self.answers(steps[0].model_name, steps[0].model_version) if steps else loaded.code

    def take_requests(self, name, count):
        if versions := self.ready().get(name):
            loaded, does = versions[max(versions)], behaviour(self.answers(name))
            was, answered = loaded.version, 0 if does == "raises" else count
            loaded.version = replace(
                was,
                successes=was.successes + answered,
                failures=was.failures + count - answered,
                nanoseconds=was.nanoseconds + answered * (5_000_000 if does == "slow" else 1_000_000),
            )

    def served(self):
        models = {name: {n: each.version for n, each in found.items()} for name, found in self.ready().items()}
        return ServerState("2.51.0", models)


def _initialize(code, config):
    does = behaviour(code)
    assert not (does == "chokes" and config.model_warmup), "a failing warm-up ran in Triton, and can crash it"
    if does in ("crashes", "hogs"):
        raise CrashError("OOMKilled" if does == "hogs" else "Error")
    return does if does in ("fails", "hangs") else ""
