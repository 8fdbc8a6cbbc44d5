"""Notice a Triton that cannot recover by itself, take the pod out of its Service, and have Triton restarted.

A reload would not help in any of these cases, because a model that is stuck in a request never unloads.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from triton_operator.agent.loop import Agent
from triton_operator.api.base import seconds
from triton_operator.protocol.agent_status import (
    MODEL_STUCK,
    PYTHON_PROCESS_DIED,
    UNRESPONSIVE,
    ServerFault,
    ServerHealth,
)
from triton_operator.protocol.manifest import Layout, ModelFolder, WatchdogSettings
from triton_operator.protocol.server_metrics import QueueCounters
from triton_operator.protocol.server_state import difference
from triton_operator.triton.health import HealthClient

log = logging.getLogger(__name__)

K = TypeVar("K")

INTERVAL = 1.0
LIVE_TIMEOUT = 10.0  # A server that is short of CPU answers late, and is not frozen.
DEAD_AFTER = 3.0  # A process that exits normally, or fails to load, is also a zombie for a moment.
UNREADY_AFTER = 6.0  # After this many seconds of failed probes, the pod has left its Service.
IDLE_AFTER = 5.0
KEPT_RESTARTS = 10


class _Ages(Generic[K]):
    """For how long each of some conditions has been true without a break."""

    def __init__(self) -> None:
        self._since: dict[K, float] = {}

    def update(self, true: Iterable[K], now: float) -> dict[K, float]:
        self._since = {key: self._since.get(key, now) for key in true}
        return {key: now - since for key, since in self._since.items()}


class Watchdog:
    """A periodic check of Triton, which sets the agent's `health`."""

    def __init__(
        self, agent: Agent, triton: HealthClient, drain: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._agent, self._triton, self._drain, self._clock = agent, triton, drain, clock
        self._requested: tuple[str, ServerFault] | None = None  # a restart that the script has yet to carry out
        self._start_afresh("")

    def _start_afresh(self, boot: str) -> None:
        self._boot, self._has_answered = boot, False
        self._silence, self._deaths, self._faults = _Ages[str](), _Ages[str](), _Ages[str]()
        self._queues, self._idleness = _Ages[tuple[str, str, int]](), _Ages[int]()
        self._started_for: dict[str, Layout] = {}  # by process id: the layout when the process appeared

    def run(self) -> None:
        while True:
            self.check()
            time.sleep(INTERVAL)

    def check(self) -> None:
        self._record_restart()
        agent, state, settings = self._agent, self._agent.state_file.state, self._agent.config.manifest.watchdog
        if state.boot != self._boot:
            self._start_afresh(state.boot)
        if settings is None or not state.boot or state.boot != agent.script.boot_id():
            agent.health = ServerHealth()
            return
        is_live = self._triton.live(min(max(seconds(settings.unresponsive_after), INTERVAL), LIVE_TIMEOUT))
        self._has_answered |= is_live or state.required is not None
        dead, load_died = self._dead_processes(state.layout, is_running=is_live and not state.to_load)
        queues = self._triton.queues() if is_live else {}
        stuck = self._stuck_versions(queues) if is_live else {}
        unresponsive = self._unresponsive(settings, is_live=is_live)
        fault = dead or unresponsive or self._stuck(settings, stuck, state.layout)
        stuck_for = {model: int(age) for (model, _), age in sorted(stuck.items(), key=lambda each: each[1])}
        agent.health = ServerHealth(
            boot=self._boot, fault=fault, load_died=load_died, stuck_for=stuck_for, is_idle=self._is_idle(queues)
        )

        faulty_for = self._faults.update([fault.reason] if fault else [], self._clock())
        if fault and faulty_for[fault.reason] >= UNREADY_AFTER + (0 if fault is unresponsive else self._drain):
            self._restart(fault)

    def _unresponsive(self, settings: WatchdogSettings, *, is_live: bool) -> ServerFault | None:
        """Triton opens its ports only when it has loaded its models, so the time until then does not count."""
        silence = self._silence.update([""] if self._has_answered and not is_live else [], self._clock())
        if 0 < seconds(settings.unresponsive_after) <= silence.get("", 0):
            return ServerFault(
                reason=UNRESPONSIVE, cause=f"no health call was answered for {settings.unresponsive_after}"
            )
        return None

    def _dead_processes(self, layout: Layout, *, is_running: bool) -> tuple[ServerFault | None, bool]:
        """Return the fault if a serving process has died, and whether one has died that served no client.

        Before release 25.12, Triton calls the model ready, and the zombie is the only sign. Later releases reap the
        zombie, and then call the model ready in their index, but not when they are asked about it.
        """
        processes = self._agent.script.python_processes(self._boot)
        if processes:  # The list is also empty while the script rewrites it.
            self._started_for = {pid: self._started_for.get(pid, layout) for pid in processes}
        hidden = {folder.name for folder in layout.folders if folder.hidden}
        failing = [model for model, _ in self._triton.failing_versions() if model not in hidden] if is_running else []
        ages = self._deaths.update(
            [*(pid for pid in processes if processes[pid]), *map("/{}".format, failing)], self._clock()
        )
        dead = [key for key, age in ages.items() if age >= DEAD_AFTER]
        of_load = self._of_load([pid for pid in dead if pid in processes], layout) if is_running else set()
        return PYTHON_PROCESS_DIED if len(dead) > len(of_load) else None, bool(of_load)

    def _of_load(self, pids: list[str], layout: Layout) -> set[str]:
        """Return the candidate's processes. They must not disturb the models that are serving."""
        of_trial = {pid for pid in pids if any(folder.hidden for folder in self._started_for[pid].folders)}
        of_layout = {pid for pid in pids if self._started_for[pid].id == layout.id} - of_trial
        return of_trial | of_layout if of_layout and not self._is_loaded(layout.folders) else of_trial

    def _is_loaded(self, folders: Iterable[ModelFolder]) -> bool:
        return not any(
            difference(folder, {n: served for n in folder.versions if (served := self._triton.served(folder.name, n))})
            for folder in folders
        )

    def _is_idle(self, queues: Mapping[tuple[str, str], QueueCounters]) -> bool:
        """Without metrics, Triton is taken to be busy."""
        finished = sum(counters.finished for counters in queues.values())
        is_empty = queues and not any(counters.waiting for counters in queues.values())
        return self._idleness.update([finished] if is_empty else [], self._clock()).get(finished, 0) >= IDLE_AFTER

    def _stuck_versions(self, queues: Mapping[tuple[str, str], QueueCounters]) -> dict[tuple[str, str], float]:
        """Return for how long requests have waited while no execution ended, by model and version."""
        waiting = [(*key, counters.finished) for key, counters in queues.items() if counters.waiting]
        ages = self._queues.update(waiting, self._clock())
        return {(model, version): age for (model, version, _), age in ages.items() if age}

    def _stuck(
        self, settings: WatchdogSettings, stuck: dict[tuple[str, str], float], layout: Layout
    ) -> ServerFault | None:
        """No counter moves while a decoupled model streams, so it would look stuck.

        Nor is a load interrupted, unless it only changes instances: that never ends for a model that is stuck.
        """
        hidden = {folder.name for folder in layout.folders if folder.hidden}  # No client waits for these.
        for (model, version), age in (each for each in stuck.items() if each[0][0] not in hidden):
            served = self._triton.served(model, int(version)) if 0 < seconds(settings.stuck_after) <= age else None
            if served and not served.decoupled and self._is_loaded(f.replace(instances=[]) for f in layout.folders):
                cause = f"requests waited for {model}, and none finished for {settings.stuck_after}"
                return ServerFault(reason=MODEL_STUCK, cause=cause)
        return None

    def _restart(self, fault: ServerFault) -> None:
        if not self._agent.script.is_ending(self._boot):
            log.warning("Restarting Triton, because %s", fault.cause)
            self._agent.script.end_triton(self._boot, f"The agent ended Triton, because {fault.cause}.")
            self._requested = self._boot, fault

    def _record_restart(self) -> None:
        if self._requested is None or not self._agent.script.was_killed(self._requested[0]):
            return
        (_, fault), state_file, self._requested = self._requested, self._agent.state_file, None
        with suppress(OSError), state_file.lock:
            restarts = [*state_file.state.restarts, fault][-KEPT_RESTARTS:]
            state_file.save(restarts=restarts, restart_count=state_file.state.restart_count + 1)
