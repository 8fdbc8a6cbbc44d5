"""From the controller to the agents: one manifest for all pods, and an assignment for each.

Both reach the agent in one projected volume. The manifest lists every layout that a pod may be asked for;
the assignment, an annotation, picks one. Changing the annotation also makes the kubelet refresh the volume
at once, and not within a minute.
"""

from collections.abc import Mapping
from functools import cached_property

from pydantic import Field

from triton_operator.api.base import Moment, Record, digest
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import SHARED, Recipe
from triton_operator.protocol.places import Place

MANIFEST_KEY = "manifest.json"
ASSIGNMENT_KEY = "assignment.json"
QUERIES_KEY = "queries.json"  # in the Secret: the queries of URLs, by their digests
CONTROL_KEY = "key"  # in the Secret


def secret_digest(key: str, queries: Mapping[str, str]) -> str:
    return digest([key, dict(queries)])


class Folder(Record):
    """One model's folder, and what Triton should say once it has loaded it."""

    name: str
    config: str  # a key in the ConfigMap
    parts: dict[str, str]  # a version's number, or SHARED -> a part's id
    marker: str
    instances: list[int] = Field(default_factory=list)  # each group's count; 0 leaves it to Triton
    stands_for: str = ""  # the model whose candidate this is, if it is on trial under a hidden name

    @property
    def hidden(self) -> bool:
        return bool(self.stands_for)

    @property
    def real_name(self) -> str:
        return self.stands_for or self.name

    @property
    def versions(self) -> list[int]:
        return sorted(int(folder) for folder in self.parts if folder != SHARED)

    @cached_property
    def id(self) -> str:
        return digest([self.config, self.parts])


class Layout(Record):
    """What /models should hold, with every model after those that it calls."""

    folders: list[Folder] = Field(default_factory=list)
    closed: bool = False  # the pod must take no traffic

    @cached_property
    def id(self) -> str:
        return digest([[folder.id for folder in self.folders], self.closed])

    def parts(self) -> list[str]:
        return [part for folder in self.folders for part in folder.parts.values()]

    def folder(self, name: str) -> Folder | None:
        return next((folder for folder in self.folders if folder.name == name), None)


class Part(Record):
    """How to fetch a part."""

    model: str
    folder: str
    recipes: list[str]  # keys in `recipes`: one for each revision that has the part, and any will do


class Survey(Record):
    """A request to list sources, so that the controller can resolve a revision."""

    id: str
    places: list[Place]
    models: list[str]
    versions: dict[str, list[int]] = Field(default_factory=dict)  # by place, where the spec names them


class Manifest(Record):
    format: int = FORMAT
    layouts: dict[str, Layout] = Field(default_factory=dict)
    parts: dict[str, Part] = Field(default_factory=dict)
    recipes: dict[str, Recipe] = Field(default_factory=dict)
    start: dict[str, str] = Field(default_factory=dict)  # pod template -> the layout that Triton starts on
    prefetch: dict[str, str] = Field(default_factory=dict)  # pod template -> a layout to fetch ahead
    survey: Survey | None = None

    def parts_of(self, *layouts: Layout | None) -> list[str]:
        return [part for layout in layouts if layout for part in layout.parts() if part in self.parts]

    def places(self) -> list[Place]:
        places = [place for recipe in self.recipes.values() for place in recipe.places()]
        return [*places, *(self.survey.places if self.survey else ())]


class Assignment(Record):
    format: int = FORMAT
    serial: int = 0  # rises with each new layout, for the agent to confirm
    layout: str = ""
    boot: str = ""  # `layout` is only for this run of Triton: a restart goes back to last good
    attempt: str = ""  # the rollout that picked this pod
    survey: str = ""
    manifest: str = ""  # the digest of the manifest that the pod should see
    nudges: int = 0  # how often this was written again, because the volume was not refreshed
    at: Moment = 0.0
