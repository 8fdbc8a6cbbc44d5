"""tritonctl render."""

from pathlib import Path
from typing import Annotated

import typer

_PARTIAL = "In a cluster, this is laid over the source's own config.pbtxt."


def render(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", exists=True, dir_okay=False, allow_dash=True, help="Manifests; - is standard input."
        ),
    ],
    config: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Print only this model's config.pbtxt, as it is.")
    ] = None,
    agent_image: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="The operator's image, which pods run as a sidecar. Default: the chart's."),
    ] = None,
) -> None:
    """Print the config.pbtxt files and the Kubernetes objects that a manifest gives. Needs no cluster."""
    from importlib.metadata import version

    from triton_operator.cli import files, report, resources
    from triton_operator.documents import yaml_writer
    from triton_operator.documents.diagnostics import Diagnostic, DocumentError, printable
    from triton_operator.revisions.preview import preview

    try:
        found = resources.read(files.label(file), files.read(file))
    except DocumentError as error:
        found = resources.Manifests(notes=[error.diagnostic])
    if not found.resources and not report.has_errors(found.notes):
        message = "it has no InferenceModel, so there is nothing to render. Check the path."
        found.notes.append(Diagnostic.error(files.label(file), None, "empty", message))
    report.show(report.in_order(found.notes), err=True)
    if report.has_errors(found.notes):
        raise typer.Exit(1)

    agent_image = agent_image or f"triton-operator:{version('triton-operator')}"
    previews = [(resource.metadata.name, preview(resource, agent_image)) for resource in found.resources]
    if config is not None:
        matches = [each for _, each in previews if config in each.configs]
        if len(matches) != 1:
            known = ", ".join(name for _, each in previews for name in each.configs)
            raise typer.BadParameter(f"name a model that is there once, among: {known}", param_hint="--config")
        if config in matches[0].partial:
            typer.echo(f"# {_PARTIAL}")
        typer.echo(matches[0].configs[config], nl=False)
        return
    for name, each in previews:
        for model, text in each.configs.items():
            heading = [f"{name}: /models/{model}/config.pbtxt", *([_PARTIAL] if model in each.partial else [])]
            lines = [*heading, *(f"  {line}" for line in text.split("\n") if line)]
            typer.echo("".join(f"# {printable(line)}\n" for line in lines))
        typer.echo(yaml_writer.dump(each.objects), nl=False)
