"""A fake server pod: the agent, Triton's container, and a kubelet that shows the agent its orders late."""

from functools import cache

from tests.rollout import statuses
from tests.rollout.fake_triton import CrashError, FakeTriton
from tests.rollout.wishes import CLAIM, LISTINGS
from triton_operator.api.base import digest
from triton_operator.protocol.agent_status import AgentStatus, FetchFailure, ListingResult
from triton_operator.protocol.contents import artifact_files, assemble
from triton_operator.protocol.manifest import MANIFEST_KEY, Assignment, Layout, Manifest

SYNC_PERIOD = 20  # the kubelet refreshes a volume this often by itself
FAILED_PROBES = 4  # before a pod is taken out of the Service

NOT_MOUNTED = FetchFailure(reason="SourceMissing", message="the claim is not mounted")


@cache
def _read(text):
    return Manifest.model_validate_json(text), digest(text)


class FakePod:
    def __init__(self, name, template, chance):
        self.name, self.template, self._chance = name, template, chance
        self.image = template.body["spec"]["containers"][0]["image"]
        self._mounted = f"claim/{CLAIM}" in template.mounts
        self.scheduled = self.ready = self.healthy = False
        self.leaving_since = None
        self.assignment = Assignment()
        self.triton = self.page = self.findings = None
        self.outage = None  # a Problem that keeps its agent from the claim
        self.silent = 0  # for how many ticks Triton is too busy to answer the operator
        self.config_map, self._heard = {}, Assignment()  # the projected volume
        self.sync_in, self._start_in = chance.randint(1, 3), chance.randint(2, 4)
        self._boots, self._boot, self._serial, self._failed_probes = 0, "", 0, 0
        self._exit = self._required = None
        self.layout, self._texts, self._store, self._problems = Layout(), {}, {}, {}

    def annotate(self, assignment):
        self.assignment = Assignment.model_validate(assignment.dump())
        self.sync_in = min(self.sync_in, self._chance.choice([1, 1, 1, 3]))

    def kill_triton(self, reason="Error"):
        if self.triton:
            self.triton, self._exit, self._start_in = None, reason, self._chance.randint(1, 3)
            self.ready = self.healthy = False

    def status(self):
        if not self.scheduled:
            return statuses.unscheduled(self.name, statuses.NO_GPU)
        if self.image == "missing":
            return statuses.waiting(self.name, "ImagePullBackOff", "not found")
        if self.image == "exits" and self.page:
            return statuses.crash_looping(self.name, "Error")
        if self._exit:
            return (statuses.restarted if self.triton else statuses.terminated)(self.name, self._exit)
        return statuses.running(self.name)

    def tick(self, config_maps):
        """`config_maps` are the present one and that of a moment ago. Returns whether Triton has started."""
        self.sync_in, self._start_in, self.silent = self.sync_in - 1, self._start_in - 1, self.silent - 1
        if self.sync_in <= 0:
            self.sync_in, self._heard = SYNC_PERIOD, self.assignment
            self.config_map = config_maps[self._chance.random() < 0.2] or config_maps[0]
        if not self.config_map:
            return False
        try:
            if self.triton:
                self.triton.tick()
        except CrashError as crash:
            self.kill_triton(crash.reason)
        started = self._follow(*_read(self.config_map[MANIFEST_KEY]))
        self.healthy = self._probe()
        self._failed_probes = 0 if self.healthy else self._failed_probes + 1
        self.ready = self.healthy or (self.ready and self._failed_probes < FAILED_PROBES)
        return started

    def _follow(self, manifest, manifest_digest):
        heard, starting = self._heard, self.triton is None
        start, ahead = (
            manifest.layouts.get(each.get(self.template.id)) for each in (manifest.start, manifest.prefetch)
        )
        target = None
        if starting and self._start_in <= 0 and self.image not in ("missing", "exits"):
            target = start or Layout()
        elif not starting and heard.boot == self._boot and heard.layout != self.layout.id:
            target = manifest.layouts.get(heard.layout)
        if target and self._store.keys() >= set(target.artifacts()):
            self._place(target)
        self._fetch(manifest, [artifact for each in (target, start, ahead) if each for artifact in each.artifacts()])
        if self.triton and (heard.boot != self._boot or heard.layout == self.layout.id):
            self._serial = heard.serial
        self._survey(
            manifest.listing_request
            if manifest.listing_request and manifest.listing_request.id == heard.listing_request
            else None
        )
        self.page = AgentStatus(
            manifest=manifest_digest,
            serial=self._serial,
            boot=self._boot,
            layout=self.layout,
            listed_request=self.findings.id if self.findings else "",
            fetched=len(self._store),
            failures=self._problems,
        )
        return starting and self.triton is not None

    def _fetch(self, manifest, wanted):
        self._problems = {}
        for key in wanted:
            if key not in self._store:
                artifact = manifest.artifacts[key]
                artifact_specs = (manifest.artifact_specs[each] for each in artifact.artifact_specs)
                artifact_spec = next((each for each in artifact_specs if self._mounted or not each.locations()), None)
                if artifact_spec is None or (self.outage and artifact_spec.locations()):
                    self._problems[key] = self.outage or NOT_MOUNTED
                    continue
                file = artifact_files(assemble(artifact_spec, LISTINGS, self.config_map), artifact.folder).get(
                    "model.py"
                )
                self._store[key] = (file.file_version or self.config_map[file.path]) if file else "nothing"

    def _survey(self, listing_request):
        if listing_request is None:
            self.findings = None
        elif self._mounted and not self.outage:
            self.findings = ListingResult(id=listing_request.id, listings=LISTINGS)
        else:
            self.findings = ListingResult(id=listing_request.id, failure=self.outage or NOT_MOUNTED)

    def _place(self, layout):
        assert not (self.triton and self.triton.jobs), f"{self.name}'s disk changed under a running load"
        self.layout, self._texts = layout, self.config_map
        if self.triton and self._required is not None and not layout.unready:
            self._required = [model for model in self._required if layout.folder(model)]
        else:
            self._required = None
        if self.triton is None:
            self._boots += 1
            self._boot, self.triton = f"boot-{self._boots}", FakeTriton(self._disk)
            errors = [self.triton.load(folder.name) for folder in layout.folders]
            assert not any(errors), f"{self.name} started on models that do not load: {errors}"

    def _disk(self, name):
        folder = self.layout.folder(name)
        return folder, folder and self._texts[folder.config], self._store

    def _probe(self):
        folders = [folder for folder in self.layout.folders if not folder.hidden]
        if self.triton is None or not folders or self.layout.unready:
            return False
        ready = self.triton.ready()
        if all(number in ready.get(folder.name, ()) for folder in folders for number in folder.versions):
            self._required = [folder.name for folder in folders]
        return self._required is not None and all(model in ready for model in self._required)
