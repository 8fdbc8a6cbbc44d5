"""Rules for what a Python model's code does with other models."""

from collections.abc import Collection, Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.rules.view import ModelView

_CONTROL = {
    "unloads": (
        "its code unloads models with unload_model, but the operator keeps every model of an InferenceModel loaded. "
        "An unloaded model fails requests, and makes its pod unready, until the operator has loaded it again. A call "
        "in finalize runs whenever the model is reloaded, so the strategy Auto changes this model on new pods. "
        "Remove the call: the operator loads and unloads the callees in the right order."
    ),
    "overrides": (
        "its code gives load_model a config or files, and the operator replaces such a model with the one in the "
        "spec. Put that config and those files into the spec, and remove the call."
    ),
    "api": (
        "its code loads or unloads models with tritonclient, and the servers of an InferenceModel take such requests "
        "only from the operator. If they go to the model's own server, list those models in spec.models, and remove "
        "the calls."
    ),
}


def check(model: ModelView, models: Collection[str]) -> Iterator[Finding]:
    for way in model.folder.model_control:
        if way in _CONTROL:  # A newer agent may report others.
            yield model.warning("model-control", (), _CONTROL[way])
    if model.context.managed or model.context.complete:
        where = "this InferenceModel" if model.context.managed else "the repository"
        for callee in (name for name in model.folder.callees if name not in models):
            cause = f'its code calls "{callee}", which is not in {where}, and a BLS call reaches only its own server.'
            yield model.warning("bls-callee", (), f"{cause} Add that model, or correct the name.")
