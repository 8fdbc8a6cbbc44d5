"""Builds an InferenceProfile's status, with the conditions that Flux, Helm and Argo CD understand. It does no I/O."""

from typing import Literal

from triton_operator.api.profile import InferenceProfile, ProfileStatus, TunedModel
from triton_operator.profiler.metrics import P99, THROUGHPUT
from triton_operator.profiler.results import Results

MAX_MESSAGE_LENGTH = 4096

ProfileState = Literal["Ready", "Reconciling", "Stalled"]


def in_state(profile: InferenceProfile, state: ProfileState, reason: str, message: str, now: float) -> ProfileStatus:
    old, generation, message = profile.status, profile.metadata.generation, message[:MAX_MESSAGE_LENGTH]
    kinds = dict.fromkeys(("Ready", state))
    conditions = [old.next_condition(kind, kind == state, reason, message, generation, now) for kind in kinds]
    return old.replace(observed_generation=generation, conditions=conditions)


def finished(profile: InferenceProfile, results: Results, now: float) -> ProfileStatus:
    """Every winner gets its overlay, even if another model has none. Its notes say under which terms it won."""
    models = {
        model: TunedModel(
            config=overlay,
            variant=row.variant,
            concurrency=None if row.by_rate else int(row.level),
            request_rate=row.level if row.by_rate else None,
            throughput=round(row.values[THROUGHPUT], 1),
            latency_p99_ms=round(row.values[P99], 2),
        )
        for result in results.outcomes
        if (row := result.winner)
        for model, overlay in result.overlays.items()
    }
    without_winner = [result for result in results.outcomes if not result.winner]
    verdicts = (f"{result.model}: {result.verdict()[0]}" for result in without_winner or results.outcomes)
    notes = (f"{result.model}: {note}" for result in results.outcomes if result.winner for note in result.notes)
    message = " ".join([results.error, *verdicts, *notes]).strip()
    if results.error or any(result.error for result in without_winner):
        status = in_state(profile, "Stalled", "ProfileFailed", message, now)
    elif without_winner:
        status = in_state(profile, "Stalled", "ConstraintsNotMet", message, now)
    else:
        status = in_state(profile, "Ready", "Profiled", message, now)
    return status.replace(models=models)
