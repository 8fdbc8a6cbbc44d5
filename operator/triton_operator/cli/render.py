"""`tritonctl render`."""

from pathlib import Path
from typing import Annotated

import typer

_PARTIAL = "In a cluster, these fields are merged over the config.pbtxt in the model's source."


def render(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", exists=True, dir_okay=False, allow_dash=True, help="Manifests; - is standard input."
        ),
    ],
    config: Annotated[str | None, typer.Option(metavar="MODEL", help="Print only this model's config.pbtxt.")] = None,
    agent_image: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="The operator's image, which pods run as a sidecar. Default: the chart's."),
    ] = None,
) -> None:
    """Print the configs and objects that a manifest produces.

    Needs no cluster. Each config.pbtxt is printed as a comment above the Kubernetes objects.
    """
    from importlib.metadata import version

    from triton_operator.cli import files, output
    from triton_operator.cli.lint.manifests import lint_manifests
    from triton_operator.documents import yaml_writer
    from triton_operator.documents.diagnostics import Diagnostic, DocumentError, has_errors, in_file_order, printable
    from triton_operator.revisions.preview import preview

    try:
        resources, diagnostics = lint_manifests(files.label(file), files.read(file))
    except DocumentError as error:
        resources, diagnostics = [], [error.diagnostic]
    if not resources and not has_errors(diagnostics):
        message = "the file has no InferenceModel, so there is nothing to render. Check the path."
        diagnostics.append(Diagnostic.error(files.label(file), None, "empty", message))
    output.print_diagnostics(in_file_order(diagnostics), err=True)
    if has_errors(diagnostics):
        raise typer.Exit(1)

    agent_image = agent_image or f"triton-operator:{version('triton-operator')}"
    previews = [(resource.metadata.name, preview(resource, agent_image)) for resource in resources]
    if config is not None:
        matches = [each for _, each in previews if config in each.configs]
        if len(matches) != 1:
            known = ", ".join(name for _, each in previews for name in each.configs)
            raise typer.BadParameter(f"name a model that is in the file once. It has: {known}", param_hint="--config")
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
