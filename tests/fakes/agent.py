"""A fake agent. It follows the real protocol, but its disk is a dictionary and a model's files are one line of code."""

import json
from functools import lru_cache
from typing import NamedTuple

from triton_operator.api.base import digest
from triton_operator.protocol.agent_status import (
    LISTING_PATH,
    STATUS_PATH,
    AgentStatus,
    FetchFailure,
    ListingResult,
    ServerHealth,
)
from triton_operator.protocol.contents import artifact_files, assemble
from triton_operator.protocol.manifest import (
    AGENT_KEY,
    CONTROL_KEY,
    MANIFEST_KEY,
    QUERIES_KEY,
    Assignment,
    Layout,
    Manifest,
    secret_digest,
)

FETCH_TIME = 0.02
RETRY_TIME = 1

NO_SPACE = FetchFailure(reason="NoSpace", message="there is no space for a copy")
NO_COMMIT = FetchFailure(reason="SourceNotFound", message="the commit does not exist")
NOT_MOUNTED = FetchFailure(reason="SourceNotFound", message="the PVC is not mounted")


class Volume(NamedTuple):
    """The contents of the pod's projected volume."""

    files: dict
    secret: dict
    assignment: Assignment


@lru_cache(maxsize=64)
def _parse_manifest(text):
    return Manifest.model_validate_json(text), digest(text)


class FakeAgent:
    """One pod's sidecar, which lays out /models, lists sources and answers the readiness probe."""

    order = None  # FakeInputs sets this, unless the agent is an older one.
    outage = None  # A test sets this to a FetchFailure, to make the sources unavailable to one agent, or to all.

    def __init__(self, pod_name, template_id, pvcs, store, sharing):
        self._pod_name, self._template_id, self._pvcs, self._source = pod_name, template_id, pvcs, store
        self.sharing = sharing
        self.to_load, self.restarts, self.fault = [], [], None
        self.downloaded = None  # A test sets this to a number of bytes, and no fetch ends until it is None again.
        self.has_space_for_trials = True  # for their copy of the external data that is serving
        self.orders_the_start = True  # An agent of the first release does not.
        self.volume, self.layout = Volume({}, {}, Assignment()), Layout()
        self.boot, self.serial, self.failures = "", 0, {}
        self._manifest, self._manifest_digest, self._secret_digest = Manifest(), "", None
        self._store, self._configs, self._listing, self._required = {}, {}, None, None
        self._listed = 0  # Each listing reads files, and so counts as a download.
        self._status, self._cached = None, (None, b"")

    def read(self, volume):
        """A ConfigMap that someone has damaged is ignored."""
        key, queries = volume.secret.get(CONTROL_KEY), json.loads(volume.secret.get(QUERIES_KEY, "{}"))
        agent_key = "" if self.order is None else volume.secret.get(AGENT_KEY, "")
        self._secret_digest = secret_digest(key, queries, agent_key) if key else ""
        try:
            self._manifest, self._manifest_digest = _parse_manifest(volume.files[MANIFEST_KEY])
        except (KeyError, ValueError):
            return
        self.volume = volume
        self.sharing.read(volume.files)

    def prepare_start(self, boot):
        """Lays out the last good revision for a new run of Triton, if its files are there."""
        layout = self._layout_in(self._manifest.start) or Layout()
        if not self._manifest_digest or not self._has(layout):
            return False
        self.boot, self._required, self.fault = boot, None, None
        self.to_load = [name for name in self._manifest.load_in_order if layout.folder(name) and self.orders_the_start]
        self._place(layout)
        return True

    def follow(self, triton):
        """Does what the volume asks for. Returns the seconds after which to go on, or None if all is done."""
        assignment, target = self.volume.assignment, None
        if triton and assignment.boot == self.boot and assignment.layout != self.layout.id:
            target = self._manifest.layouts.get(assignment.layout)
        lacks_space = target and not self.has_space_for_trials and any(each.hidden for each in target.folders)
        if target and self._has(target) and not lacks_space:
            assert not triton.jobs, f"the disk of {self._pod_name} changed during a load"
            self._place(target)
        stored = len(self._store)
        self._fetch([target, self._layout_in(self._manifest.start), self._layout_in(self._manifest.prefetch)])
        if lacks_space:
            self.failures |= dict.fromkeys(self.layout.artifacts(), NO_SPACE)
        self._list_sources()
        if triton and (assignment.boot != self.boot or assignment.layout == self.layout.id):
            self.serial = assignment.serial
        self._publish_status()
        is_fetching = self.downloaded is not None or self.sharing.missing
        if self.failures or is_fetching or (self._listing and self._listing.failure):
            return RETRY_TIME
        return FETCH_TIME if len(self._store) > stored else None

    def report_checksums(self, checksum):
        """From now on it says this of all that it has."""
        self.sharing.checksums = dict.fromkeys(self.sharing.checksums, checksum)
        self._publish_status()

    def has_carried_out(self, assignment):
        return self._status.has_carried_out(assignment)

    @property
    def has_listing(self):
        return self._listing is not None

    @property
    def watchdog(self):
        return self._manifest.watchdog

    def get(self, path, triton):
        """The body of the response, or None for 404."""
        if path == LISTING_PATH and self._listing:
            return self._listing.model_dump_json(by_alias=True).encode()
        if path != STATUS_PATH or self._status is None:
            return None
        stuck_for, load_died = (triton.stuck_for(), triton.load_died) if triton else ({}, False)
        key = self._status, self.fault, stuck_for, load_died, len(self.restarts), bool(self.to_load)
        if key != self._cached[0]:
            status = self._status.replace(
                starting=bool(self.to_load),
                health=ServerHealth(boot=self.boot, fault=self.fault, stuck_for=stuck_for, load_died=load_died),
                restarts=self.restarts,
                restart_count=len(self.restarts),
            )
            self._cached = key, status.model_dump_json(by_alias=True).encode()
        return self._cached[1]

    def read_model(self, name):
        """What Triton finds on the disk: the model's folder, the text of its config, and the code of each artifact."""
        folder = self.layout.folder(name)
        return folder, folder and self._configs[folder.config], self._store

    def is_ready(self, triton):
        """A pod becomes ready with its whole layout, and stays ready while the models that it had then are."""
        folders = [folder for folder in self.layout.folders if not folder.hidden]
        if triton is None or triton.is_silent or not folders or self.layout.unready or self.to_load or self.fault:
            return False
        ready = triton.ready_models()
        if all(number in ready.get(folder.name, ()) for folder in folders for number in folder.versions):
            self._required = [folder.name for folder in folders]
        return self._required is not None and all(model in ready for model in self._required)

    def _layout_in(self, by_template):
        return self._manifest.layouts.get(by_template.get(self._template_id))

    def _has(self, layout):
        return self._store.keys() >= set(layout.artifacts())

    def _place(self, layout):
        self.layout, self._configs = layout, self.volume.files
        if self._required is not None:
            self._required = None if layout.unready else [model for model in self._required if layout.folder(model)]

    def _failure_of(self, locations):
        if any(location.pvc not in (None, *self._pvcs) for location in locations):
            return NOT_MOUNTED
        return self.outage if locations else None

    def _fetch(self, layouts):
        self.failures, self.sharing.missing, self.sharing.progress = {}, [], None
        wanted = [key for layout in layouts if layout for key in layout.artifacts()] + self.sharing.is_first_for
        for key in dict.fromkeys(wanted if self.downloaded is None else ()):
            if key not in self._store:
                self._fetch_artifact(key, self._manifest.artifacts[key])

    def _fetch_artifact(self, key, artifact):
        specs = [self._manifest.artifact_specs[each] for each in artifact.artifact_specs]
        spec = next((each for each in specs if not self._failure_of(each.locations())), specs[0])
        locations, failure = spec.locations(), self._failure_of(spec.locations())
        tree = assemble(spec, self._source.listings_at(locations) or self._source.listings, self.volume.files)
        file = artifact_files(tree, artifact.folder).get("model.py")
        code = file and (file.file_version or self.volume.files[file.path])
        is_done = not failure
        if any(not location.is_local for location in locations):
            if (is_done := self.sharing.copy(key)) or self.sharing.waits(key):
                failure = None
            else:
                failure = failure or self._source.outage
                is_done = not failure and self.sharing.download(key, code, locations)
            self.sharing.missing += [] if is_done else [key]
        if is_done:
            self._store[key] = code or "nothing"
        elif failure:
            self.failures[key] = failure

    def _list_sources(self):
        request = self._manifest.listing_request
        if request is None or request.id != self.volume.assignment.listing_request:
            self._listing = None
        elif failure := self._failure_of(request.locations):
            self._listing = ListingResult(id=request.id, failure=failure)
        elif listings := self._source.listings_at(request.locations):
            self._listed += self._listing is None
            self.sharing.list(request.locations)
            self._listing = ListingResult(id=request.id, listings=listings)
        else:
            self._listing = ListingResult(id=request.id, failure=NO_COMMIT)

    def _publish_status(self):
        self._status = AgentStatus(
            manifest=self._manifest_digest,
            order=self.order,
            serial=self.serial,
            boot=self.boot,
            layout=self.layout,
            listed_request=self._listing.id if self._listing else "",
            fetched=self.downloaded or len(self._store) + self._listed + self.sharing.fetched,
            progress=self.sharing.progress,
            sharing=self.sharing.status,
            failures=self.failures,
            secret=self._secret_digest,
        )
