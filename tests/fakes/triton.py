"""A fake Triton, with the habits of the real one that a rollout must allow for.

A load takes time, reads the disk when it runs and not when it is sent, waits for earlier loads of its model, and
cannot be cancelled. It keeps a version whose marker has not changed, whatever is on the disk. An ensemble loads its
members, and is gone while a version that it pins is. A version that is stuck in a request never unloads, and no
change of its instances ends.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

from tests.fakes.specs import behavior_of, callee_of
from triton_operator import modelconfig

LOAD_TIMES = (0.5, 0.5, 1, 3)
UNLOAD_TIME = 0.1
COMPUTE_TIMES = {"slow": 0.005, "heavy": 0.1, "errs": 0.0001}
COMPUTE_TIME = 0.001
ZOMBIE_NOTICED_AFTER = 4
MAX_BACKLOG = 2  # in seconds of arrivals; clients give up beyond that

_parse = lru_cache(maxsize=256)(modelconfig.parse)


class _CrashError(Exception):
    pass


@dataclass
class Statistics:
    """The counters of one version. Traffic is a steady flow, so they need not be whole numbers."""

    successes: float = 0
    failures: float = 0
    queue_seconds: float = 0
    compute_seconds: float = 0
    backlog: float = 0


@dataclass
class LoadedVersion:
    """One version of a model in Triton's memory."""

    code: str
    config: modelconfig.ModelConfig
    marker: str
    hidden: bool  # Clients do not know the name under which a candidate is tried.
    statistics: Statistics = field(default_factory=Statistics)
    stuck_since: float | None = None

    @property
    def instances(self):
        return sum(group.count for group in self.config.instance_group)


@dataclass(eq=False)
class Job:
    """A load or an unload that has not finished."""

    model: str
    is_unload: bool
    on_done: object  # It is called with the error message, which is empty for success and None if Triton died.
    timer: object = None


class FakeTriton:
    """One run of the server's process."""

    def __init__(self, clock, read_model, key, on_change, on_crash, log):
        self._clock, self._read_model = clock, read_model
        self._on_change, self._on_crash, self._log = on_change, on_crash, log
        self._models, self._ready, self._rate, self._counted_at = {}, {}, 0, clock.now
        self.key, self.jobs, self.job_ended_at = key, [], None
        self.version, self.unloading, self.finds_gpu = "2.51.0", set(), True
        self.is_silent, self._died_at = False, math.inf  # It is silent while it is frozen, or hangs in its start.
        self.logging = {"log_verbose_level": 0, "log_format": "default"}
        self.logging |= dict.fromkeys(("log_info", "log_warning", "log_error"), True)
        self.tracing = {"trace_level": ["OFF"], "trace_rate": ["1000"], "log_frequency": ["0"]}
        self.settings_error = ""  # A test sets this to make Triton refuse changes to its settings.

    def ready_models(self):
        """The LoadedVersions, by model and version number."""
        return self._ready

    def code_of(self, name, version=-1):
        """The code that answers a request, or None. An ensemble's is its member's."""
        if not (versions := self._ready.get(name)):
            return None
        loaded = versions[max(versions) if version < 0 else version]
        steps = loaded.config.ensemble_scheduling.step
        return self.code_of(steps[0].model_name, steps[0].model_version) if steps else loaded.code

    def behavior_of(self, name, version=-1):
        """How a request fares, which may be up to a callee. A call to a model that is not loaded "raises"."""
        code = self.code_of(name, version)
        if code is None:
            return "raises"
        callee = callee_of(code)
        of_callee = self.behavior_of(callee) if callee and self.code_of(callee) != code else "works"
        return of_callee if of_callee in ("wrong", "raises", "stuck", "resets") else behavior_of(code)

    def has_folder(self, name):
        return self._read_model(name)[0] is not None

    def lacks_callee(self, name, version=-1):
        callee = callee_of(self.code_of(name, version))
        return callee is not None and callee not in self._ready

    def hang_in_a_request(self, name, *, has_queue):
        """The model's highest version gets stuck in a client's request. That shows only if more wait behind it."""
        versions = self._models[name]
        versions[max(versions)].stuck_since = self._clock.now if has_queue else math.inf

    def stuck_for(self):
        stuck = ((name, each.stuck_since) for name, versions in self._models.items() for each in versions.values())
        return {name: int(self._clock.now - since) for name, since in stuck if since not in (None, math.inf)}

    @property
    def load_died(self):
        return self._clock.now > self._died_at + ZOMBIE_NOTICED_AFTER

    def submit(self, model, on_done, *, is_unload=False):
        self.jobs.append(Job(model, is_unload, on_done))
        self._start_jobs()

    def delay_jobs(self, duration):
        """The running loads and unloads finish so many seconds from now."""
        for job in self.jobs:
            if job.timer:
                job.timer.cancel()
                self._finish_after(job, duration)

    def kill(self):
        jobs, self.jobs = self.jobs, []
        for job in jobs:
            if job.timer:
                job.timer.cancel()
            job.on_done(None)

    def _start_jobs(self):
        for job in {job.model: job for job in reversed(self.jobs)}.values():
            if job.timer is None:
                self._finish_after(job, UNLOAD_TIME if job.is_unload else self._clock.choose(LOAD_TIMES))

    def _finish_after(self, job, duration):
        job.timer = self._clock.call_later(duration, lambda: self._finish(job))

    def _finish(self, job):
        if self.is_silent:
            return
        try:
            error = self.unload(job.model) if job.is_unload else self.load(job.model)
        except _CrashError as crash:
            self._on_crash(str(crash))
            return
        if error != "hangs":
            self.jobs.remove(job)
            self.job_ended_at = self._clock.now
            job.on_done(error)
            self._start_jobs()
        self._on_change()

    def load(self, name):
        """Returns the error message, which is empty for success. A failed load leaves the old versions serving."""
        folder, text, codes = self._read_model(name)
        if folder is None:
            return f"failed to load '{name}', failed to poll from model repository"
        config, old, new = _parse(text), self._models.get(name, {}), {}
        for step in config.ensemble_scheduling.step:
            if error := self.load(step.model_name):
                return error
        for number in folder.versions:
            code = codes[folder.artifacts[str(number)]]
            if number in old and old[number].marker == folder.marker:
                new[number] = replace(old[number], config=config)
                if old[number].stuck_since is not None and new[number].instances != old[number].instances:
                    return "hangs"
                is_cut = config.model_transaction_policy.decoupled and new[number].instances < old[number].instances
                assert not is_cut, f"{name} lost instances in place, which ends their open streams"
            elif error := self._initialize(name, code, config):
                return error
            else:
                new[number] = LoadedVersion(code, config, folder.marker, folder.hidden)
        self._set_models(self._models | {name: new})
        return "" if name in self._ready else f"load failed for model '{name}': a member's version is not loaded"

    def unload(self, name):
        self._set_models({model: versions for model, versions in self._models.items() if model != name})
        return ""

    def _initialize(self, name, code, config):
        if config.model_warmup and callee_of(code) not in (None, name, *self._ready):
            return f"load failed for model '{name}': its warm-up calls a model that is not loaded"
        match behavior_of(code):
            case "chokes":
                assert not config.model_warmup, "a failing warm-up ran inside Triton, where it can crash the server"
            case "crashes":
                raise _CrashError("Error")
            case "hogs":
                raise _CrashError("OOMKilled")
            case "hangs":
                return "hangs"
            case "exits":
                self._died_at = min(self._died_at, self._clock.now)
                return "hangs"
            case "fails":
                return f"load failed for model '{name}': ImportError: {code}"
            case "misconfigured":
                self._log(f"E0115 08:00:00.000001 1 manager.cc:1] \"Poll failed for model directory '{name}': {code}\"")
                return f"failed to load '{name}', failed to poll from model repository"
        return ""

    def _set_models(self, models):
        def has_members(loaded):
            steps = loaded.config.ensemble_scheduling.step
            return all(s.model_name in models and s.model_version in (-1, *models[s.model_name]) for s in steps)

        self.count_requests()
        for name, versions in self._models.items():
            self.unloading |= {(name, number) for number, each in versions.items() if each.stuck_since is not None}
        self.unloading -= {(name, number) for name, versions in models.items() for number in versions}
        self._models = models
        self._ready = {name: versions for name, versions in models.items() if all(map(has_members, versions.values()))}

    def set_request_rate(self, rate):
        """The requests per second that clients send to each model."""
        if rate != self._rate:
            self.count_requests()
            self._rate = rate

    def count_requests(self):
        """Brings the statistics up to date. Requests queue up when they arrive faster than the instances work."""
        elapsed, self._counted_at = self._clock.now - self._counted_at, self._clock.now
        for name, versions in self._ready.items() if elapsed else ():
            loaded, behavior = versions[max(versions)], self.behavior_of(name)
            counters, arrived = loaded.statistics, 0 if loaded.hidden else self._rate * elapsed
            compute_time = COMPUTE_TIMES.get(behavior, COMPUTE_TIME)
            capacity = (
                0 if behavior == "stuck" or loaded.stuck_since is not None else (loaded.instances or 1) / compute_time
            )
            handled = min(counters.backlog + arrived, capacity * elapsed)
            counters.backlog = min(counters.backlog + arrived - handled, self._rate * MAX_BACKLOG)
            if behavior == "raises":
                counters.failures += handled
            elif handled:
                counters.successes += handled
                counters.compute_seconds += handled * compute_time
                counters.queue_seconds += handled * counters.backlog / capacity
