"""Which models must share a resource, and what to call it."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from triton_operator.modelconfig import Model
from triton_operator.protocol.contents import mentioned


def groups(models: Mapping[str, Model]) -> list[list[str]]:
    """Models that call each other, directly or not, with the one that nothing calls first."""
    calls = {name: _callees(name, model, list(models)) for name, model in models.items()}
    group_of = {name: {name} for name in models}
    for caller, callees in calls.items():
        joined = group_of[caller].union(*(group_of[callee] for callee in callees))
        group_of |= dict.fromkeys(joined, joined)
    called = set().union(*calls.values())
    ordered = {tuple(sorted(group, key=lambda name: (name in called, name))) for group in group_of.values()}
    return sorted(map(list, ordered))


def _callees(name: str, model: Model, names: list[str]) -> set[str]:
    """An ensemble's members, and the models that Python code names itself or through a parameter."""
    callees = {step.model_name for step in model.config.ensemble_scheduling.step}
    if model.code and "InferenceRequest" in model.code:
        callees.update(mentioned(model.code, names))
        callees.update(parameter.string_value for parameter in model.config.parameters.values())
    return callees.intersection(names) - {name}


def resource_name(wanted: str, taken: Collection[str]) -> str:
    """The nearest name that a Service may have."""
    plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")
    if not stem[:1].isalpha():
        stem = f"model-{stem}"
    name, number = stem[:63].rstrip("-"), 1
    while name in taken:
        number += 1
        name = f"{stem[: 62 - len(str(number))].rstrip('-')}-{number}"
    return name
