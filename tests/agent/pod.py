"""A real agent on real folders, with a fake kubelet that swaps the projected volume."""

import json
import uuid

from tests.cluster.harness import eventually
from tests.revisions.building import resource, revision
from triton_operator.agent.cache_folder import CacheFolder
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.loop import Agent, AgentVolumes
from triton_operator.protocol.locations import queries_of
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, QUERIES_KEY, Assignment
from triton_operator.revisions.layouts import build_manifest, config_map_data, layout_of
from triton_operator.rollout.config_map import listing_request_of

TEMPLATE = "template"


def is_final(failure):
    return failure is None or failure.permanent or failure.reason != "SourceForbidden"


def swap_in(volume, texts):
    fresh = volume / f"..{uuid.uuid4()}"
    fresh.mkdir(parents=True)
    for key, text in texts.items():
        (fresh / key).write_bytes(text.encode())
    (link := volume / "..link").symlink_to(fresh.name)
    link.rename(volume / "..data")


class AgentPod:
    """The agent of one pod. A test takes the parts of the controller, the kubelet and the start script."""

    address = ""

    def __init__(self, root, storage_bytes=None, cache=None, cache_bytes=None):
        self.volumes = AgentVolumes(*(root / name for name in ("data", "manifest", "pvcs", "start", "secrets")))
        for folder in vars(self.volumes).values():
            folder.mkdir()
        self.models, self.pvc = self.volumes.data / "models", self.volumes.pvcs / "models"
        self.assignment, self.data, self._storage_bytes = Assignment(), {}, storage_bytes
        self.queries, self._cache, self._cache_bytes = {}, cache, cache_bytes
        self.restart_agent()

    def restart_agent(self):
        disk = DiskBudget(self.volumes.data, self._storage_bytes)
        cache = self._cache and CacheFolder(self._cache, self._cache_bytes, disk)
        self.agent = Agent(TEMPLATE, self.volumes, disk, cache, self.address)

    def until(self, test):
        return eventually(lambda: self.agent.tick() or test(self.agent.status), "the agent", every=0.005)

    def project(self, data):
        own = {ASSIGNMENT_KEY: json.dumps(self.assignment.dump()), QUERIES_KEY: json.dumps(self.queries)}
        swap_in(self.volumes.manifest, data | own)

    def mount_secret(self, credentials, name="keys"):
        swap_in(self.volumes.secrets / name, credentials)
        return {"secretRef": {"name": name}}

    def publish(self, last_good, *others, layouts=(), **manifest):
        revisions = [each for each in (last_good, *others) if each]
        built, texts = build_manifest([*map(layout_of, revisions), *layouts], revisions)
        start = {TEMPLATE: layout_of(last_good).layout.id} if last_good else {}
        self.data = config_map_data(built.replace(start=start, **manifest), texts)
        self.project(self.data)

    def request_start(self):
        boot = str(uuid.uuid4())
        (self.volumes.start / "request").write_text(f"{boot}\n")
        return self.volumes.start / boot

    def start_triton(self):
        """Returns the models that Triton is told to load."""
        answer = self.request_start()
        self.until(lambda _: answer.exists())
        return answer.read_text().split()

    def assign(self, layout):
        self.assignment = Assignment(serial=self.assignment.serial + 1, layout=layout.id, boot=self.agent.status.boot)
        self.project(self.data)

    def lay_out(self, layout):
        self.assign(layout)
        self.until(lambda status: status.serial == self.assignment.serial)

    def write(self, files):
        for name, text in files.items():
            (self.pvc / name).parent.mkdir(parents=True, exist_ok=True)
            (self.pvc / name).write_text(text)

    def request_listing(self, models, last_good=None):
        spec = resource(models).spec
        self.assignment = self.assignment.replace(listing_request=str(uuid.uuid4()))
        self.queries |= queries_of(spec.models.values())
        self.publish(last_good, listing_request=listing_request_of(spec, self.assignment.listing_request))

    def list_sources(self, models, last_good=None):
        """Return the first listing result, except for a first SourceForbidden, which the agent always retries."""

        def found(status):
            result = (
                self.agent.fetcher.listing_result if status.listed_request == self.assignment.listing_request else None
            )
            return result if result and is_final(result.failure) else None

        self.request_listing(models, last_good)
        return self.until(found)

    def resolve(self, models, last_good=None):
        result = self.list_sources(models, last_good)
        assert result.failure is None
        return revision(models, last_good, sources=result.listings)

    def serve(self, models, last_good=None):
        """Resolve the models and lay them out, as the controller would. Returns their revision."""
        candidate = self.resolve(models, last_good)
        self.publish(last_good or candidate, candidate)
        if last_good:
            self.lay_out(layout_of(candidate).layout)
        else:
            self.start_triton()
        return candidate

    def first_failure(self, models):
        """Return the first failure, whether in listing the models' sources or in fetching them."""
        result = self.list_sources(models)
        if result.failure:
            return result.failure
        self.publish(revision(models, sources=result.listings))
        return self.until(lambda status: next(filter(is_final, status.failures.values()), None))

    def files(self, model="m"):
        home = self.models / model
        paths = (path for path in home.rglob("*") if path.is_file() and path != home / "config.pbtxt")
        return {str(path.relative_to(home)): path.read_bytes() for path in paths}

    def close(self):
        """Publish an empty manifest, so that the agent cancels its job and stops its worker."""
        self.assignment = Assignment()
        self.publish(None)
        self.until(lambda _: self.agent.fetcher.idle)

    def inode_times(self, below):
        """Return what Triton looks at to decide whether to reload."""
        paths = [self.models / below, *(self.models / below).rglob("*")]
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}
