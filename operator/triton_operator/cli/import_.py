"""tritonctl import."""

from pathlib import Path
from typing import Annotated

import typer


def import_repository(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="REPOSITORY", exists=True, file_okay=False, help="A model repository, or one model's folder."
        ),
    ],
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="Triton's image.")],
    uri: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX",
            help="Where pods find the repository, such as s3://BUCKET/PATH. Without it, the files go inline.",
        ),
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Put all models in one resource.")] = False,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="GPUs in each pod. Default: as many as the configs insist on.")
    ] = None,
) -> None:
    """Print InferenceModels, with typed configs, for the models that you already have.

    Findings go to standard error. Exits with 1 if there are errors, after printing what could be imported.
    """
    from triton_operator.cli import conversion, report, repository
    from triton_operator.documents import yaml_writer
    from triton_operator.documents.diagnostics import DocumentError, printable

    if not image.strip():
        raise typer.BadParameter("name an image, such as the one that serves these models now", param_hint="--image")
    try:
        found = repository.read_folder(path)
    except DocumentError as error:
        found = repository.Repository(notes=[error.diagnostic])
    if found is None:
        raise typer.BadParameter(
            f"{printable(str(path))} holds no model. Name a folder of model folders, each with a "
            "config.pbtxt or a version folder."
        )
    options = conversion.Options(image, uri, path.resolve().name if together else None, gpus)
    manifests, notes = conversion.convert(found, options)
    typer.echo(yaml_writer.dump(manifests), nl=False)
    report.show(report.in_order(notes), err=True)
    raise typer.Exit(1 if report.has_errors(notes) else 0)
