"""A real agent on real folders, with a fake kubelet that swaps the projected volume."""

import json
import uuid

from tests.cluster.harness import eventually
from tests.revisions.building import resource, revision
from triton_operator.agent.loop import Agent, Folders
from triton_operator.agent.room import Room
from triton_operator.protocol.locations import queries_of
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, QUERIES_KEY, Assignment
from triton_operator.revisions.layouts import catalogue, config_map_data, stage_of
from triton_operator.rollout.fetching import listing_request_of

TEMPLATE = "template"


def is_settled(failure):
    return failure is None or failure.permanent or failure.reason != "SourceForbidden"


def swap_in(volume, texts):
    fresh = volume / f"..{uuid.uuid4()}"
    fresh.mkdir(parents=True)
    for key, text in texts.items():
        (fresh / key).write_bytes(text.encode())
    (link := volume / "..link").symlink_to(fresh.name)
    link.rename(volume / "..data")


class Pod:
    def __init__(self, root, storage_bytes=None):
        self.folders = Folders(*(root / name for name in ("data", "manifest", "claims", "start", "secrets")))
        for folder in vars(self.folders).values():
            folder.mkdir()
        self.models, self.claim = self.folders.data / "models", self.folders.claims / "claim"
        self.assignment, self.data, self._storage_bytes = Assignment(), {}, storage_bytes
        self.queries = {}
        self.restart_agent()

    def restart_agent(self):
        self.agent = Agent(TEMPLATE, self.folders, Room(self.folders.data, self._storage_bytes))

    def until(self, test):
        return eventually(lambda: self.agent.tick() or test(self.agent.page), "the agent", every=0.005)

    def project(self, data):
        own = {ASSIGNMENT_KEY: json.dumps(self.assignment.dump()), QUERIES_KEY: json.dumps(self.queries)}
        swap_in(self.folders.manifest, data | own)

    def mount_secret(self, keys, name="keys"):
        swap_in(self.folders.secrets / name, keys)
        return {"secretRef": {"name": name}}

    def publish(self, good, *others, stages=(), **manifest):
        revisions = [each for each in (good, *others) if each]
        built, texts = catalogue([*map(stage_of, revisions), *stages], revisions)
        start = {TEMPLATE: stage_of(good).layout.id} if good else {}
        self.data = config_map_data(built.replace(start=start, **manifest), texts)
        self.project(self.data)

    def ask_to_start(self):
        boot = str(uuid.uuid4())
        (self.folders.start / "request").write_text(f"{boot}\n")
        return self.folders.start / boot

    def start_triton(self):
        """Returns the models that Triton is told to load."""
        answer = self.ask_to_start()
        self.until(lambda _: answer.exists())
        return answer.read_text().split()

    def assign(self, layout):
        self.assignment = Assignment(serial=self.assignment.serial + 1, layout=layout.id, boot=self.agent.page.boot)
        self.project(self.data)

    def lay_out(self, layout):
        self.assign(layout)
        self.until(lambda page: page.serial == self.assignment.serial)

    def write(self, files):
        for name, text in files.items():
            (self.claim / name).parent.mkdir(parents=True, exist_ok=True)
            (self.claim / name).write_text(text)

    def ask_for_survey(self, models, good=None):
        spec = resource(models).spec
        self.assignment = self.assignment.replace(listing_request=str(uuid.uuid4()))
        self.queries |= queries_of(spec.models.values())
        self.publish(good, listing_request=listing_request_of(spec, self.assignment.listing_request))

    def listing_request(self, models, good=None):
        """The first findings, apart from a first refusal, which is always tried once more."""

        def found(page):
            findings = self.agent.fetcher.findings if page.listed_request == self.assignment.listing_request else None
            return findings if findings and is_settled(findings.failure) else None

        self.ask_for_survey(models, good)
        return self.until(found)

    def resolve(self, models, good=None):
        findings = self.listing_request(models, good)
        assert findings.failure is None
        return revision(models, good, sources=findings.listings)

    def serve(self, models, good=None):
        """Resolve the models and lay them out, as the controller would. Returns their revision."""
        candidate = self.resolve(models, good)
        self.publish(good or candidate, candidate)
        if good:
            self.lay_out(stage_of(candidate).layout)
        else:
            self.start_triton()
        return candidate

    def problem_with(self, models):
        """The first problem, whether in listing the models' sources or in fetching them."""
        findings = self.listing_request(models)
        if findings.failure:
            return findings.failure
        self.publish(revision(models, sources=findings.listings))
        return self.until(lambda page: next(filter(is_settled, page.failures.values()), None))

    def files(self, model="m"):
        home = self.models / model
        paths = (path for path in home.rglob("*") if path.is_file() and path != home / "config.pbtxt")
        return {str(path.relative_to(home)): path.read_bytes() for path in paths}

    def close(self):
        """With no orders left, the agent ends its jobs and its worker."""
        self.assignment = Assignment()
        self.publish(None)
        self.until(lambda _: self.agent.fetcher.idle)

    def file_versions(self, below):
        """What Triton looks at to decide whether to reload."""
        paths = [self.models / below, *(self.models / below).rglob("*")]
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}
