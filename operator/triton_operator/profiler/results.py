"""The results of a run. Every report is made from them, whether the run was local or in a cluster."""

import base64
import zlib

from pydantic import Field

from triton_operator import modelconfig
from triton_operator.api.base import Json, Record
from triton_operator.modelconfig import ModelConfig
from triton_operator.profiler.metrics import METRICS, P99, THROUGHPUT
from triton_operator.profiler.ranking import Goal
from triton_operator.profiler.variants import LoadedVariant, describe
from triton_operator.profiler.windows import ClientLoad

FORMAT = 1
MAX_PACKED_BYTES = 700_000  # A ConfigMap is limited to 1 MiB.
_MAX_UNPACKED_BYTES = 2**27


class ResultRow(Record):
    """The metrics of one variant under one load."""

    variant: str
    level: float
    items: int
    by_rate: bool
    values: dict[str, float]
    passes: bool  # If no row could be confirmed, none passes.
    confirmed: bool = Field(alias="final")
    bounds: dict[str, float] = Field(default_factory=dict)  # the constrained metrics, with their margins for noise

    @property
    def load(self) -> ClientLoad:
        return ClientLoad(self.level, self.items, self.by_rate)

    def __str__(self) -> str:
        return f"{self.values[THROUGHPUT]:.1f} infer/sec with a p99 of {self.values[P99]:.1f} ms, at {self.load}"

    def margin(self) -> list[str]:
        """A sentence with the figures that were compared with the constraints, if there are any."""
        figures = [f"{METRICS[tag].name} is {value:.1f} {METRICS[tag].unit}" for tag, value in self.bounds.items()]
        return [f"With a margin for noise, its {' and its '.join(figures)}."] if figures else []


class VariantResult(Record):
    """A variant that was tried, with what Triton loaded for it or why it failed."""

    patches: dict[str, Json]
    loaded: LoadedVariant | None = None
    failure: str = ""


class ModelResult(Record):
    """All the measurements of one model, and the config change that won."""

    model: str
    goal: Goal
    error: str = ""
    bases: dict[str, str] = Field(default_factory=dict)  # the config.pbtxt of the model and of each member
    variants: dict[str, VariantResult] = Field(default_factory=dict)
    rows: list[ResultRow] = Field(default_factory=list)  # by variant, the best first
    ties: list[str] = Field(default_factory=list)  # variants that differ from the winner only by noise
    overlays: dict[str, Json] = Field(default_factory=dict)  # by model: the winner's change, for the manifest
    notes: list[str] = Field(default_factory=list)
    gpus: list[str] = Field(default_factory=list)
    seconds: float = 0

    @property
    def winner(self) -> ResultRow | None:
        return self.rows[0] if self.rows and self.rows[0].passes else None

    @property
    def is_unchanged(self) -> bool:
        return self.winner is not None and not self.variants[self.winner.variant].patches

    def best_rows(self) -> dict[str, ResultRow]:
        best: dict[str, ResultRow] = {}
        for row in self.rows:
            best.setdefault(row.variant, row)
        return best

    def settings(self, variant: str) -> str:
        return describe(self.model, self.variants[variant].patches)

    def configs(self, variant: str) -> dict[str, ModelConfig]:
        patches = self.variants[variant].patches
        return {m: modelconfig.overlay(modelconfig.parse(text), patches.get(m, {})) for m, text in self.bases.items()}

    def verdict(self) -> list[str]:
        """The conclusion in sentences, with the most important one first."""
        if not self.rows:
            return [self.error]
        first, default = self.rows[0], self.best_rows().get(next(iter(self.variants)))
        named = f"{first.variant} ({self.settings(first.variant)})"
        if violated := " and ".join(map(str, self.goal.violated(first.values))):
            return [f"No variant meets the constraints. The nearest is {named}: {first}. It does not meet: {violated}."]
        if not first.passes:
            nearest = f"No variant could be confirmed to meet the constraints. The nearest is {named}: {first}."
            return [" ".join([nearest, *first.margin(), "Loosen the constraints, or measure on a quieter machine."])]
        best = "the current config" if self.is_unchanged else named
        sentences = [f"The best is {best}: {first}.", *first.margin()]
        if self.ties:
            sentences.append(f"It ties with {', '.join(self.ties[:5])}, and is the cheapest of them.")
        if default and not self.is_unchanged:
            violation = "violates" if self.goal.violated(default.values) else "is too close to"
            remark = "" if default.passes else f", and {violation} the constraints"
            sentences.append(f"The current config gives {default}{remark}.")
        return sentences


class Results(Record):
    """The results of all the models of one run."""

    format: int = FORMAT
    outcomes: list[ModelResult] = Field(default_factory=list)
    error: str = ""  # why no model could be profiled

    def packed(self) -> str:
        """Compresses them to fit in a log line and a ConfigMap, and drops the worst rows if that is not enough."""
        results, rows = self, max((len(result.rows) for result in self.outcomes), default=0)
        while True:
            text = base64.b64encode(zlib.compress(results.model_dump_json(by_alias=True).encode()))
            if len(text) <= MAX_PACKED_BYTES:
                return text.decode()
            if (rows := rows // 2) == 0:
                return Results(error="the results are too large to store. Profile fewer models at once.").packed()
            note = f"Only the best {rows} measurements are kept."
            kept = [each.replace(rows=each.rows[:rows], notes=[*each.notes, note]) for each in self.outcomes]
            results = self.replace(outcomes=kept)

    @staticmethod
    def unpacked(text: str) -> "Results":
        """Raises ValueError if the text is damaged, or has another format."""
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        results = Results.model_validate_json(data)
        if results.format != FORMAT:
            raise ValueError(f"they have format {results.format}, and this release reads format {FORMAT}")
        return results
