"""The arguments and flags that commands share. Every run of tritonctl loads this module, so it imports little."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from triton_operator.api import names

_KINDS = ("im", names.KIND.lower(), names.PLURAL)
_GROUPS = ("", names.GROUP, f"{names.VERSION}.{names.GROUP}")
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Format(StrEnum):
    """A value of --output."""

    TEXT = "text"
    JSON = "json"


def parse_dns_label(text: str | None) -> str | None:
    if text is not None and not DNS_LABEL.fullmatch(text):
        raise typer.BadParameter(f"{text!a} is not a valid name: use at most 63 lower-case letters, digits and '-'")
    return text


def parse_resource_name(text: str | None) -> str | None:
    if text is None:
        return None
    prefix, slash, name = text.rpartition("/")
    kind, _, group = prefix.lower().partition(".")
    if slash and not (kind in _KINDS and group in _GROUPS):
        raise typer.BadParameter(f"the kind must be {names.KIND}, not {prefix!a}: write NAME or im/NAME")
    return parse_dns_label(name)


def parse_timeout(text: str, flag: str = "--timeout") -> float:
    from pydantic import TypeAdapter, ValidationError

    from triton_operator.api.base import Duration, seconds

    try:
        return 0 if text == "0" else seconds(TypeAdapter(Duration).validate_python(text))
    except ValidationError:
        message = f"{text!a} is not a duration: write it with units, such as 90s or 1h30m"
        raise typer.BadParameter(message, param_hint=flag) from None


def _listed(ctx: typer.Context, *, pods_of: str = "") -> list[dict[str, Any]]:
    from triton_operator.cli.connection import Connection
    from triton_operator.kube.kinds import INFERENCE_MODEL, POD

    kubeconfig = Path(path) if (path := ctx.params.get("kubeconfig")) else None
    connection = Connection("", ctx.params.get("namespace"), ctx.params.get("context"), kubeconfig)
    if pods_of:
        return connection.list_for_completion(POD, f"{names.NAME}={pods_of},!{names.SHADOW}")
    return connection.list_for_completion(INFERENCE_MODEL)


def _models_by_resource(ctx: typer.Context) -> dict[str, list[str]]:
    return {body["metadata"]["name"]: list(body["spec"]["models"]) for body in _listed(ctx)}


def _typed_name(ctx: typer.Context) -> str:
    """While an option lacks its value, the parser stops before it has assigned the arguments."""
    return str(ctx.params.get("name") or next(iter(ctx.args), "")).rpartition("/")[2]


def _complete_resource(ctx: typer.Context, incomplete: str) -> list[str]:
    return [name for name in _models_by_resource(ctx) if name.startswith(incomplete)]


def complete_model(ctx: typer.Context, incomplete: str) -> list[str]:
    return [name for name in _models_by_resource(ctx).get(_typed_name(ctx), []) if name.startswith(incomplete)]


def complete_pod(ctx: typer.Context, incomplete: str) -> list[str]:
    pods = _listed(ctx, pods_of=name) if (name := _typed_name(ctx)) else []
    return [pod["metadata"]["name"] for pod in pods if pod["metadata"]["name"].startswith(incomplete)]


_NAME = typer.Argument(
    metavar="NAME",
    callback=parse_resource_name,
    autocompletion=_complete_resource,
    help="An InferenceModel, as NAME or im/NAME.",
)
Name = Annotated[str, _NAME]
OptionalName = Annotated[str | None, _NAME]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", autocompletion=complete_model, help="One of its models.")]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", callback=parse_dns_label, help="The namespace. Default: the context's."
    ),
]
KubeContext = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context. Default: the current one.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="The kubeconfig file. Default: $KUBECONFIG, or ~/.kube/config."),
]
OutputFormat = Annotated[
    Format, typer.Option("--output", "-o", help="The output format. With json, standard output has only JSON.")
]
