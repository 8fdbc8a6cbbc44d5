"""The agent's main loop. It keeps /models as the config says, and gives Triton its models at every start."""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from triton_operator.agent.builder import ArtifactBuilder
from triton_operator.agent.cache import Cache
from triton_operator.agent.cache_folder import CacheFolder
from triton_operator.agent.config import AgentConfig, ConfigReader
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.fetcher import Fetcher
from triton_operator.agent.lister import SourceLister
from triton_operator.agent.repository import ModelsDirectory, StateFile
from triton_operator.agent.siblings import SiblingMirror
from triton_operator.agent.sources import SourceReader
from triton_operator.agent.start_script import StartScriptChannel
from triton_operator.agent.store import ArtifactStore, DriftDetector
from triton_operator.api import names
from triton_operator.protocol.agent_status import AgentStatus, FetchFailure, ServerHealth
from triton_operator.protocol.manifest import Assignment, Layout
from triton_operator.protocol.orders import ANSWER_WITHIN

log = logging.getLogger(__name__)

TICK = 0.025
FETCHING_TICK = 0.1  # These ticks do more work, and the end of a fetch wakes the loop anyway.
IDLE_TICK = 0.15  # This delays the start of a rollout, but at TICK an idle agent uses 2% of a core.
IDLE_AFTER = 60.0
ERROR_TICK = 1.0


@dataclass(frozen=True)
class AgentVolumes:
    """The mount paths of the agent's volumes."""

    data: Path = Path(names.DATA)
    manifest: Path = Path(names.MANIFEST)
    pvcs: Path = Path(names.PVCS)
    start: Path = Path(names.START)
    secrets: Path = Path(names.SECRETS)


class Agent:
    """The loop that compares the disk with the config at every tick, takes the next steps, and updates `status`."""

    def __init__(
        self,
        template: str,
        volumes: AgentVolumes,
        disk: DiskBudget,
        cache_folder: CacheFolder | None = None,
        address: str = "",
    ) -> None:
        self._template, self._address, data = template, address, volumes.data
        self.reader, self.config = ConfigReader(volumes.manifest, data / "order.json"), AgentConfig()
        self.script = StartScriptChannel(volumes.start)
        self._wake, self._status_changed = threading.Event(), threading.Condition()
        self._layout_failures: dict[str, FetchFailure] = {}
        self._synced: tuple[AgentConfig, str] | None = None  # Nothing is left to do for this config and boot id.
        self._last_active = 0.0
        self.store = store = ArtifactStore(data / names.STORE, data / "ledgers")
        self._drift = DriftDetector(store)
        self.state_file = StateFile(data / "state.json")
        self.models = ModelsDirectory(data / names.MODELS, data / "placing", store, self.state_file)
        cache = Cache(cache_folder, store) if cache_folder else None
        disk.reclaim = cache.free_pod_disk if cache else None
        restore_listing = cache.restore_listing if cache else lambda _packed, _task: None
        sources = SourceReader(volumes.pvcs, volumes.secrets, data / "unpacked", disk, restore_listing)
        staging = data / "fetching"
        builder = ArtifactBuilder(store, sources, staging, disk, [SiblingMirror(address, staging, disk)], cache)
        self.fetcher = Fetcher(store, sources, builder, SourceLister(sources, data / "surveying", disk), self._wake)
        self._status, self.health = AgentStatus(), ServerHealth()  # The watchdog sets the health.
        self.tick()

    @property
    def status(self) -> AgentStatus:
        """What the last tick found, with what the other threads have found since."""
        status, state, health = self._status, self.state_file.state, self.health
        return status.replace(
            fetched=status.fetched + self.fetcher.checksummer.hashed_bytes,
            sharing=self.fetcher.sharing,
            starting=bool(state.to_load),
            health=health if health.boot == status.boot else ServerHealth(),
            restarts=state.restarts,
            restart_count=state.restart_count,
        )

    def run(self) -> None:
        while True:
            interval = IDLE_TICK if time.monotonic() > self._last_active + IDLE_AFTER else TICK
            self._wake.wait(ERROR_TICK if self._layout_failures else interval if self.fetcher.idle else FETCHING_TICK)
            self._wake.clear()
            self.tick()

    def carry_out(self, assignment: Assignment) -> None:
        """Wake the loop for an order that the reader has taken, and wait a while for it to be done or superseded."""

        def is_done() -> bool:
            status = self._status
            if status.order == assignment.number:
                return status.has_carried_out(assignment)
            return (status.order or 0) > assignment.number

        self._wake.set()
        with self._status_changed:
            self._status_changed.wait_for(is_done, ANSWER_WITHIN)

    def tick(self) -> None:
        config = self.config = self.reader.read()
        boot = self.script.boot_id()
        if self._drift.poll() or self.fetcher.repair_is_due or self.reader.secret_digest != self._status.secret:
            self._synced = None
        if self._synced and self._synced[0] is config and self._synced[1] == boot:
            return
        self._last_active = time.monotonic()
        self._synced = (config, boot) if config.digest and self._try_sync(config, boot) else None
        state, result = self.state_file.state, self.fetcher.listing_result
        self._status = AgentStatus(
            manifest=config.digest,
            serial=state.serial,
            boot=state.boot if state.boot == boot else "",
            layout=state.layout,
            is_listing=self.fetcher.is_listing,
            listed_request=result.id if result else "",
            fetched=self.fetcher.fetched_bytes,
            progress=self.fetcher.progress,
            failures=self.fetcher.failures | self._layout_failures,
            drifted=sorted(filter(self.store.has, {*self.store.drifted(), *state.drifted, *self._drift.drifted})),
            secret=self.reader.secret_digest,
            order=config.order,
        )
        with self._status_changed:
            self._status_changed.notify_all()

    def _try_sync(self, config: AgentConfig, boot: str) -> bool:
        """Report a disk error instead of exiting, because Triton still serves and the agent answers its probe."""
        try:
            finished, self._layout_failures = self._sync(config, boot), {}
        except OSError as error:
            failure = FetchFailure(reason="LayoutFailed", message=f"cannot update /models: {error}")
            if not self._layout_failures:
                log.warning("%s", failure.message)
            target = self._target(config, boot) or self.state_file.state.layout
            finished, self._layout_failures = False, dict.fromkeys(target.artifacts(), failure)
        return finished

    def _sync(self, config: AgentConfig, boot: str) -> bool:
        """Take the steps that are possible now, and return whether none are left."""
        manifest, assignment = config.manifest, config.assignment
        target = self._target(config, boot)
        needed = manifest.artifacts_of(target, manifest.layouts.get(manifest.start.get(self._template, "")))
        prefetch = manifest.artifacts_of(manifest.layouts.get(manifest.prefetch.get(self._template, "")))
        first = config.siblings.first  # The pod that is named reads the source for the others, needed or not.
        prefetch += [key for key in first if first[key] == self._address != "" and key in manifest.artifacts]

        with self.store.lock:
            copies = self.models.trial_copies(target) if target else []
            if target and all(map(self.store.has, [*target.artifacts(), *copies])):
                self._lay_out(target, config, boot)
                target = None
        in_use = [self.state_file.state.layout, *manifest.layouts.values()]
        self.models.prune(in_use)
        self.store.prune({key for each in in_use for key in (*each.artifacts(), *self.models.trial_copies(each))})
        self.fetcher.sync(config, [*needed, *copies], prefetch)
        state = self.state_file.state
        if boot and state.boot == boot:
            self.script.start_triton(boot, [f.name for f in state.layout.folders if f.name not in state.to_load])
            if assignment.boot != boot or assignment.layout == state.layout.id:
                self.state_file.save(serial=assignment.serial)
        return target is None and self.fetcher.idle and self.state_file.state.serial == assignment.serial

    def _target(self, config: AgentConfig, boot: str) -> Layout | None:
        """Return the layout to change to. A restarted Triton gets the last good one: the assigned one may crash it."""
        manifest, state = config.manifest, self.state_file.state
        if boot and boot != state.boot:
            return manifest.layouts.get(manifest.start.get(self._template, ""), Layout())
        if config.assignment.boot == boot and (state.placing or config.assignment.layout != state.layout.id):
            return manifest.layouts.get(config.assignment.layout)
        return None

    def _lay_out(self, layout: Layout, config: AgentConfig, boot: str) -> None:
        self.state_file.save(placing=True)
        self.models.lay_out(layout, config.texts)
        with self.state_file.lock:
            state, required = self.state_file.state, None
            if state.boot == boot and state.required is not None and not layout.unready:
                required = [model for model in state.required if layout.folder(model)]
            to_load = state.to_load if state.boot == boot else config.manifest.load_in_order
            to_load = [model for model in to_load if layout.folder(model)]
            self.state_file.save(boot=boot, layout=layout, required=required, to_load=to_load, placing=False)
        log.info("Laid out %s", ", ".join(f"{f.name} {f.versions}" for f in layout.folders) or "no models")
