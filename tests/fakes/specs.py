"""A short form of an InferenceModel's spec, from which a test can tell what is right without asking the operator.

A model's code is a word that says how it behaves in the fake Triton, and a number that tells edits apart:

    works          answers correctly in 1 ms
    slow, heavy    answers correctly in 5 ms, or in 100 ms
    wrong          gives answers that a check rejects
    raises         passes its checks, and fails every client's request
    errs           answers every client with an error, which is fast and which Triton counts as a success
    nans           answers one client in ten with NaN, which no counter shows
    stuck          loads, and never answers a request
    resets         loads, and drops the connection of every request that the operator sends it
    fails          does not load
    misconfigured  does not load, and only Triton's log says why
    hangs          never finishes loading
    exits          ends its Python process while it loads, so that the load never finishes
    crashes, hogs  kills Triton while it loads, with an error or by running out of memory
    chokes         has a warm-up, and fails in it

A BLS model's code also quotes the name of the model that it calls, and its answers are only as good as that one's.
"""

from dataclasses import dataclass, field, replace

from tests.fakes.patches import merge_patch
from triton_operator.api.models import Source
from triton_operator.protocol.contents import ListedFile, Listing
from triton_operator.protocol.locations import location_of

UNLOADABLE = ("fails", "misconfigured", "hangs", "exits", "crashes", "hogs", "chokes")
IMAGES = ("triton:1", "triton:2")
BAD_IMAGES = ("missing", "exits")
MODEL = "a"
ENSEMBLE = "chain"  # It has one step, which calls MODEL.

PVC = "store"
URI = f"pvc://{PVC}/model"
ON_PVC = {1: "works 91", 2: "works 92", 3: "fails 93", 4: "wrong 94"}  # the code of each version
BUCKET_URI, ARCHIVE_URI = "s3://store/model", "https://store/model.tgz"  # These have the same files.
FILE_URI = "https://store/weights"  # Its listing downloads it, as that of a URL without a Content-Length does.
LATEST_URI = f"pvc://{PVC}/latest"  # Tests upload to this one.
CALLEE = "b"

PAUSE = {"steps": [{"pods": 1, "pause": True}]}

_TENSOR = {"data_type": "TYPE_FP32", "dims": [1]}
_TENSORS = {"max_batch_size": 8, "input": [_TENSOR | {"name": "IN"}], "output": [_TENSOR | {"name": "OUT"}]}
_WARMUP = {"name": "sample", "batch_size": 1, "inputs": {"IN": _TENSOR | {"zero_data": True}}}
_GATE = {"readinessGates": [{"conditionType": "example.com/registered"}]}
_CHECK = {
    "name": "echo",
    "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 1], "data": [1]}],
    "outputs": [{"name": "OUT", "data": [1]}],
}


def behavior_of(code):
    return code.split()[0]


def callee_of(code):
    return CALLEE if f"'{CALLEE}'" in code else None


class FakeStore:
    """The files on the PVC, and in the remote sources. A file's version is its code."""

    def __init__(self):
        keys = [location_of(Source(uri=uri)).key for uri in (URI, BUCKET_URI, ARCHIVE_URI)]
        self.uploads, self.listings = {}, {key: _listing(ON_PVC) for key in keys}
        self.listings[FILE_URI] = Listing(entries={"": ListedFile(size=1, file_version="weights")})
        self.downloads = []  # the code of each version, or each URL, that a pod has begun to download
        self.download_time = 0
        self.outage = None  # A test sets this to a FetchFailure, which a remote source then gives for its files.
        self.is_stuck = False  # Downloads get no further, and do not fail.
        self.can_be_shared = True  # It cannot if there are too many files for a list of checksums.
        self.commits = {}
        self.upload(1)

    def commit(self, name):
        """Makes LATEST_URI behave like a repository, whose present files can be listed again later."""
        self.listings = self.commits[name] = self.listings | {LATEST_URI: _listing(self.uploads).replace(commit=name)}

    def listings_at(self, locations):
        """None if a commit is gone."""
        commit = max((location.commit for location in locations), default="")
        return self.commits.get(commit) if commit else self.listings

    def upload(self, version, code=None):
        """Adds or overwrites a version under LATEST_URI, or with an empty code, deletes it."""
        self.uploads[version] = f"works {8000 + version}" if code is None else code
        self.listings = self.listings | {LATEST_URI: _listing(self.uploads)}


def _listing(codes):
    return Listing(entries={f"{n}/model.py": ListedFile(size=1, file_version=c) for n, c in codes.items() if c})


@dataclass(frozen=True)
class Model:
    """One entry of `spec.models`."""

    version: int = 1
    inline: str | None = "works 0"  # With None, the version comes from `uri`.
    uri: str = URI
    instances: int = 1
    checked: bool = False
    warmed: bool = False
    latest: bool = False  # It takes the highest version under LATEST_URI, in place of `version` and `inline`.
    calls: bool = False  # Its inline code calls CALLEE.
    decoupled: bool = False
    config: dict = field(default_factory=dict)  # a merge patch for the config

    @property
    def code(self):
        if self.latest:
            return "works like any upload"
        if self.inline is None:
            return ON_PVC.get(self.version, "fails because it is not there")
        return f"{self.inline} '{CALLEE}'" if self.calls else self.inline

    def to_json(self):
        config = _TENSORS | {"backend": "python", "instance_group": [{"kind": "KIND_CPU", "count": self.instances}]}
        if self.warmed or behavior_of(self.code) == "chokes":
            config["model_warmup"] = [_WARMUP]
        files = {"files": {f"{self.version}/model.py": {"inline": self.code}}}
        origin = (files if self.inline else {"source": {"uri": self.uri}}) | {"version": self.version}
        if self.decoupled:
            config["model_transaction_policy"] = {"decoupled": True}
        config = merge_patch(config, self.config)
        origin = {"source": {"uri": LATEST_URI}} if self.latest else origin
        return origin | {"config": config, "checks": [_CHECK] * self.checked}


@dataclass(frozen=True)
class Spec:
    """An InferenceModel's spec, with short timeouts."""

    models: dict = field(default_factory=lambda: {MODEL: Model()})
    ensemble: str | None = None  # "pinned" to its member's version, or "floating"
    ensemble_checked: bool = False
    image: str = IMAGES[0]
    replicas: int = 2
    rollout: dict = field(default_factory=dict)
    autoscaling: dict | None = None
    suspend: bool = False
    gated: bool = False  # The pods have a readiness gate that nothing sets.
    patch: dict = field(default_factory=dict)  # a merge patch for any other field of the real spec

    def with_model(self, name, **changes):
        return replace(self, models=self.models | {name: replace(self.models.get(name, Model()), **changes)})

    def is_checked(self, name):
        callers = [other for other, model in self.models.items() if other != name == callee_of(model.code)]
        by_ensemble = name == MODEL and self.ensemble and self.ensemble_checked
        return bool(self.models[name].checked or by_ensemble or any(map(self.is_checked, callers)))

    def failure_reasons(self):
        """The reasons why this spec must never become the last good revision."""
        found = [self.image] if self.image in BAD_IMAGES else []
        found += ["gated"] * self.gated
        for name, model in self.models.items():
            behavior = behavior_of(model.code)
            if callee_of(model.code) not in (None, *self.models):
                found.append(f"{name} calls a model that is gone")
            if behavior in UNLOADABLE or (behavior in ("wrong", "stuck", "resets") and self.is_checked(name)):
                found.append(f"{name} {behavior}")
        return found

    def to_json(self):
        models = {name: model.to_json() for name, model in self.models.items()}
        if self.ensemble:
            step = {
                "model_name": MODEL,
                "model_version": self.models[MODEL].version
                if self.ensemble == "pinned" and not self.models[MODEL].latest
                else -1,
                "input_map": {"IN": "IN"},
                "output_map": {"OUT": "OUT"},
            }
            config = _TENSORS | {"platform": "ensemble", "ensemble_scheduling": {"step": [step]}}
            models[ENSEMBLE] = {"config": config, "checks": [_CHECK] * self.ensemble_checked}
        spec = {
            "replicas": self.replicas,
            "models": models,
            "server": {"image": self.image} | ({"podTemplate": {"spec": _GATE}} if self.gated else {}),
            "rollout": {"drain": "2s", "loadTimeout": "10s", "progressDeadline": "40s"} | self.rollout,
            "suspend": self.suspend,
        }
        return merge_patch(spec, {"autoscaling": self.autoscaling} | self.patch)
