"""The arguments that kubectl's users expect. Every tritonctl command loads this, so it imports little."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from triton_operator.api import names

_KINDS = ("im", names.KIND.lower(), names.PLURAL)
_GROUPS = ("", names.GROUP, f"{names.VERSION}.{names.GROUP}")
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def label(text: str | None) -> str | None:
    if text is not None and not _LABEL.fullmatch(text):
        raise typer.BadParameter(f"{text!a} is not a name: use at most 63 lower-case letters, digits and '-'")
    return text


def model_name(text: str | None) -> str | None:
    if text is None:
        return None
    prefix, slash, name = text.rpartition("/")
    kind, _, group = prefix.lower().partition(".")
    if slash and not (kind in _KINDS and group in _GROUPS):
        raise typer.BadParameter(f"{prefix!a} is not {names.KIND}: write NAME or im/NAME")
    return label(name)


def duration(text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from triton_operator.api.base import Duration, seconds

    try:
        return 0 if text == "0" else seconds(TypeAdapter(Duration).validate_python(text))
    except ValidationError:
        message = f"{text!a} is not a duration: write it with units, such as 90s or 1h30m"
        raise typer.BadParameter(message, param_hint="--timeout") from None


def _resources(ctx: typer.Context, incomplete: str) -> list[str]:
    from triton_operator.cli.cluster.completion import resources

    return [name for each in resources(ctx.params) if (name := each["metadata"]["name"]).startswith(incomplete)]


def _models(ctx: typer.Context, incomplete: str) -> list[str]:
    from triton_operator.cli.cluster.completion import resources

    named = (each for each in resources(ctx.params) if each["metadata"]["name"] == ctx.params.get("name"))
    return [model for each in named for model in each["spec"]["models"] if model.startswith(incomplete)]


_NAME = typer.Argument(
    metavar="NAME", callback=model_name, autocompletion=_resources, help="An InferenceModel: NAME or im/NAME."
)
Name = Annotated[str, _NAME]
OptionalName = Annotated[str | None, _NAME]
Model = Annotated[str, typer.Argument(metavar="MODEL", autocompletion=_models, help="One of its models.")]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", callback=label, help="Default: the context's namespace."),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="Default: the kubeconfig's current context.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", exists=True, dir_okay=False, help="Default: $KUBECONFIG, or ~/.kube/config."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output holds only JSON.")]
