"""The agent's one job: keep the disk as the orders say, and hand Triton its models at every start."""

import logging
import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.assembly import Assembler
from triton_operator.agent.backends import Backends
from triton_operator.agent.config import AgentConfig, ConfigReader
from triton_operator.agent.drift import Lookout
from triton_operator.agent.fetcher import Fetcher
from triton_operator.agent.readiness import still_required
from triton_operator.agent.repository import Repository
from triton_operator.agent.room import Room
from triton_operator.agent.sources import Sources
from triton_operator.agent.state import StateFile
from triton_operator.agent.store import Store
from triton_operator.agent.survey import Surveyor
from triton_operator.api import names
from triton_operator.protocol.agent_status import AgentStatus, FetchFailure
from triton_operator.protocol.manifest import Layout

log = logging.getLogger(__name__)

TICK = 0.025
BUSY_TICK = 0.1  # these do more, and the end of a job wakes the loop anyway
RESTING_TICK = 0.15  # the first order of a rollout may wait so long; at TICK, an idle agent takes 2% of a core
REST_AFTER = 60.0
AFTER_A_FAULT = 1.0


@dataclass(frozen=True)
class Folders:
    data: Path = Path(names.DATA)
    manifest: Path = Path(names.MANIFEST)
    claims: Path = Path(names.CLAIMS)
    start: Path = Path(names.START)
    secrets: Path = Path(names.SECRETS)


class Agent:
    def __init__(self, template: str, folders: Folders, room: Room, drain: float = 0) -> None:
        self._template, self._start = template, folders.start
        self._inbox = ConfigReader(folders.manifest)
        self._backends = Backends(folders.start, drain)
        self._wake = threading.Event()
        self._problems: dict[str, FetchFailure] = {}
        self._done: tuple[AgentConfig, str] | None = None
        self._stirred_at = 0.0
        data = folders.data
        self._store = store = Store(data / names.STORE, data / "ledgers")
        self._lookout = Lookout(store)
        self.memory = StateFile(data / "state.json")
        self.repository = Repository(data / names.MODELS, data / "placing", store, self.memory)
        sources = Sources(folders.claims, folders.secrets, data / "unpacked", room)
        assembler = Assembler(store, sources, data / "fetching", room)
        self.fetcher = Fetcher(store, sources, assembler, Surveyor(sources, data / "surveying", room), self._wake)
        self.page = AgentStatus()
        self.tick()

    def run(self) -> None:
        while True:
            idle_tick = RESTING_TICK if time.monotonic() > self._stirred_at + REST_AFTER else TICK
            self._wake.wait(AFTER_A_FAULT if self._problems else idle_tick if self.fetcher.idle else BUSY_TICK)
            self._wake.clear()
            self.tick()

    def tick(self) -> None:
        orders, boot = self._inbox.read(), self._requested_boot()
        on_trial = any(folder.hidden for folder in self.memory.state.layout.folders)
        died = self._backends.have_died(boot, time.monotonic(), on_trial=on_trial)
        news = (died, self._inbox.secret) != (self.page.backend_died, self.page.secret)
        if self._lookout.poll() or self.fetcher.wants_to_heal or news:
            self._done = None
        if self._done and self._done[0] is orders and self._done[1] == boot:
            return
        self._stirred_at = time.monotonic()
        finished = bool(orders.digest) and self._follow_or_report(orders, boot)
        self._done = (orders, boot) if finished else None
        state, findings = self.memory.state, self.fetcher.findings
        self.page = AgentStatus(
            manifest=orders.digest,
            serial=state.serial,
            boot=state.boot if state.boot == boot else "",
            layout=state.layout,
            is_listing=self.fetcher.is_listing,
            listed_request=findings.id if findings else "",
            fetched=self.fetcher.fetched,
            progress=self.fetcher.progress,
            failures=self.fetcher.failures | self._problems,
            drifted=sorted(filter(self._store.has, {*self._store.drifted(), *state.drifted, *self._lookout.outdated})),
            backend_died=died,
            secret=self._inbox.secret,
        )

    def _requested_boot(self) -> str:
        """Models' code can write here too, so this is never more than a name."""
        try:
            with (self._start / "request").open(errors="replace") as request:
                boot = request.read(64).strip()
        except OSError:
            return ""
        return boot if re.fullmatch(r"[0-9a-f-]{36}", boot) else ""

    def _follow_or_report(self, orders: AgentConfig, boot: str) -> bool:
        """A disk that fails must not end the agent, which answers the probe of a Triton that still serves."""
        try:
            finished, self._problems = self._follow(orders, boot), {}
        except OSError as error:
            failure = FetchFailure(reason="LayoutFailed", message=f"cannot lay out /models: {error}")
            if not self._problems:
                log.warning("%s", failure.message)
            target = self._target(orders, boot) or self.memory.state.layout
            finished, self._problems = False, dict.fromkeys(target.artifacts(), failure)
        return finished

    def _follow(self, orders: AgentConfig, boot: str) -> bool:
        """Take what steps can be taken now, and say whether none are left."""
        manifest, assignment = orders.manifest, orders.assignment
        target = self._target(orders, boot)
        start, ahead = (each.get(self._template, "") for each in (manifest.start, manifest.prefetch))
        needed = manifest.artifacts_of(target, manifest.layouts.get(start))
        listing_request = (
            manifest.listing_request
            if manifest.listing_request and manifest.listing_request.id == assignment.listing_request
            else None
        )

        with self._store.lock:
            if target and all(map(self._store.has, target.artifacts())):
                self._place(target, orders, boot)
                target = None
        in_use = [self.memory.state.layout, *manifest.layouts.values()]
        self.repository.prune(in_use)
        self._store.prune({artifact for layout in in_use for artifact in layout.artifacts()})
        self.fetcher.follow(orders, needed, listing_request, manifest.artifacts_of(manifest.layouts.get(ahead)))
        if boot and self.memory.state.boot == boot:
            self._release_triton(boot)
            if assignment.boot != boot or assignment.layout == self.memory.state.layout.id:
                self.memory.save(serial=assignment.serial)
        return target is None and self.fetcher.idle and self.memory.state.serial == assignment.serial

    def _target(self, orders: AgentConfig, boot: str) -> Layout | None:
        """A new run of Triton gets last good, whatever the pod was assigned: that may be what killed it."""
        manifest, state = orders.manifest, self.memory.state
        if boot and boot != state.boot:
            return manifest.layouts.get(manifest.start.get(self._template, ""), Layout())
        if orders.assignment.boot == boot and (state.placing or orders.assignment.layout != state.layout.id):
            return manifest.layouts.get(orders.assignment.layout)
        return None

    def _place(self, layout: Layout, orders: AgentConfig, boot: str) -> None:
        self.memory.save(placing=True)
        self.repository.lay_out(layout, orders.texts)
        with self.memory.lock:
            state = self.memory.state
            required = still_required(state, layout) if state.boot == boot else None
            self.memory.save(boot=boot, layout=layout, required=required, placing=False)
        log.info("Laid out %s", ", ".join(f"{f.name} {f.versions}" for f in layout.folders) or "no models")

    def _release_triton(self, boot: str) -> None:
        answer = self._start / boot
        if not answer.exists():
            draft = self._start / "answer"
            draft.write_text("".join(f"{folder.name}\n" for folder in self.memory.state.layout.folders))
            draft.rename(answer)
