"""A real agent on real folders, with a fake kubelet that swaps the projected volume."""

import json
import uuid

from tests.cluster.harness import eventually
from triton_operator.agent.loop import Agent, Folders
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, Assignment, Survey
from triton_operator.revisions.layouts import catalogue, config_map_data, stage_of

TEMPLATE = "template"


class Pod:
    def __init__(self, root, storage_bytes=None):
        self.folders = Folders(*(root / name for name in ("data", "manifest", "claims", "start")))
        for folder in vars(self.folders).values():
            folder.mkdir()
        self.models, self.claim = self.folders.data / "models", self.folders.claims / "claim"
        self.assignment, self.data, self._storage_bytes = Assignment(), {}, storage_bytes
        self.restart_agent()

    def restart_agent(self):
        self.agent = Agent(TEMPLATE, self.folders, self._storage_bytes)

    def until(self, test):
        return eventually(lambda: self.agent.tick() or test(self.agent.page), "the agent", every=0.005)

    def project(self, data):
        fresh = self.folders.manifest / f"..{uuid.uuid4()}"
        fresh.mkdir()
        for key, text in {**data, ASSIGNMENT_KEY: json.dumps(self.assignment.dump())}.items():
            (fresh / key).write_bytes(text.encode())
        (link := self.folders.manifest / "..link").symlink_to(fresh.name)
        link.rename(self.folders.manifest / "..data")

    def publish(self, good, *others, stages=(), **manifest):
        revisions = [each for each in (good, *others) if each]
        built, texts = catalogue([*map(stage_of, revisions), *stages], revisions)
        start = {TEMPLATE: stage_of(good).layout.id} if good else {}
        self.data = config_map_data(built.but(start=start, **manifest), texts)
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

    def survey(self, *uris, models=("m",)):
        self.assignment = self.assignment.but(survey=str(uuid.uuid4()))
        self.publish(None, survey=Survey(id=self.assignment.survey, uris=uris, models=models))
        self.until(lambda page: page.surveyed == self.assignment.survey)
        return self.agent.fetcher.findings

    def stamps(self, below):
        """What Triton looks at to decide whether to reload."""
        paths = [self.models / below, *(self.models / below).rglob("*")]
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}
