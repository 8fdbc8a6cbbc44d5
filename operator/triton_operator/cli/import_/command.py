"""The flags of `tritonctl import`, and what it prints."""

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
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="The Triton image that serves the models.")],
    uri: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX",
            help="Where pods find the repository, such as s3://BUCKET/PATH. Default: put the files in the manifest.",
        ),
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Put all models in one InferenceModel.")] = False,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="GPUs for each pod. Default: as many as the configs require.")
    ] = None,
) -> None:
    """Print InferenceModels for an existing model repository.

    Lint findings go to standard error. Exits with 1 if there are errors, after printing what could be imported.
    """
    from triton_operator.cli import output
    from triton_operator.cli.import_.convert import convert
    from triton_operator.cli.lint.repository import DiskRepository, read_folder
    from triton_operator.documents import yaml_writer
    from triton_operator.documents.diagnostics import DocumentError, has_errors, in_file_order, printable

    if not image.strip():
        raise typer.BadParameter("name an image, such as the one that serves these models now", param_hint="--image")
    try:
        repository = read_folder(path)
    except DocumentError as error:
        repository = DiskRepository(diagnostics=[error.diagnostic])
    if repository is None:
        raise typer.BadParameter(
            f"{printable(str(path))} contains no model. Give a folder of model folders, each with a "
            "config.pbtxt or a version folder."
        )
    manifests, diagnostics = convert(repository, image, uri, gpus, path.resolve().name if together else None)
    typer.echo(yaml_writer.dump(manifests), nl=False)
    output.print_diagnostics(in_file_order(diagnostics), err=True)
    raise typer.Exit(1 if has_errors(diagnostics) else 0)
