"""What a user asks for, in few words, so that tests can say what is right without asking the operator.

A model's code is one word that says how it behaves in the fake Triton, and a number that tells edits apart.
"""

from dataclasses import dataclass, field, replace

from triton_operator.protocol.contents import ListedFile, Listing

UNLOADABLE = ("fails", "hangs", "crashes", "hogs", "chokes")  # `chokes` raises in its warm-up
IMAGES = ("triton:1", "triton:2")
BAD_IMAGES = ("missing", "exits")
ENSEMBLE = "chain"
MEMBER = "a"

CLAIM = "store"
URI = f"pvc://{CLAIM}/model"
ON_CLAIM = {1: "works 91", 2: "works 92", 3: "fails 93", 4: "wrong 94"}
LISTINGS = {
    URI: Listing(entries={f"{n}/model.py": ListedFile(size=1, file_version=code) for n, code in ON_CLAIM.items()})
}

_TENSOR = {"data_type": "TYPE_FP32", "dims": [1]}
_TENSORS = {"max_batch_size": 8, "input": [_TENSOR | {"name": "IN"}], "output": [_TENSOR | {"name": "OUT"}]}
_WARMUP = {"name": "sample", "batch_size": 1, "inputs": {"IN": _TENSOR | {"zero_data": True}}}
_CHECK = {"name": "answers", "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}


def behaviour(code):
    return code.split()[0]


@dataclass(frozen=True)
class Model:
    version: int = 1
    inline: str | None = "works 0"  # None takes the version from the claim
    instances: int = 1
    checked: bool = False
    warmed: bool = False

    @property
    def code(self):
        return self.inline or ON_CLAIM.get(self.version, "fails because it is not there")

    def spec(self):
        config = _TENSORS | {"backend": "python"}
        config["instance_group"] = [{"kind": "KIND_CPU", "count": self.instances}]
        if self.warmed or behaviour(self.code) == "chokes":
            config["model_warmup"] = [_WARMUP]
        files = {"files": {f"{self.version}/model.py": {"inline": self.inline}}}
        origin = files if self.inline else {"source": {"uri": URI}}
        return origin | {"version": self.version, "config": config, "checks": [_CHECK] * self.checked}


@dataclass(frozen=True)
class Wish:
    models: dict = field(default_factory=lambda: {MEMBER: Model()})
    ensemble: str | None = None  # "pinned" or "floating"
    ensemble_checked: bool = False
    image: str = IMAGES[0]
    replicas: int = 2
    rollout: dict = field(default_factory=dict)
    suspend: bool = False

    def with_model(self, name, **changes):
        return replace(self, models=self.models | {name: replace(self.models.get(name, Model()), **changes)})

    def is_checked(self, name):
        return self.models[name].checked or bool(name == MEMBER and self.ensemble and self.ensemble_checked)

    def flaws(self):
        """Why this must never become last good."""
        found = [self.image] if self.image in BAD_IMAGES else []
        for name, model in self.models.items():
            does = behaviour(model.code)
            if does in UNLOADABLE or (does == "wrong" and self.is_checked(name)):
                found.append(f"{name} {does}")
        return found

    def spec(self):
        models = {name: model.spec() for name, model in self.models.items()}
        if self.ensemble:
            step = {
                "model_name": MEMBER,
                "model_version": self.models[MEMBER].version if self.ensemble == "pinned" else -1,
                "input_map": {"IN": "IN"},
                "output_map": {"OUT": "OUT"},
            }
            config = _TENSORS | {"platform": "ensemble", "ensemble_scheduling": {"step": [step]}}
            models[ENSEMBLE] = {"config": config, "checks": [_CHECK] * self.ensemble_checked}
        return {
            "replicas": self.replicas,
            "models": models,
            "server": {"image": self.image},
            "rollout": {"drain": "2s", "loadTimeout": "10s", "progressDeadline": "40s"} | self.rollout,
            "suspend": self.suspend,
        }
