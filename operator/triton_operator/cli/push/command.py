"""The flags of `tritonctl push`."""

from pathlib import Path
from typing import Annotated

import typer


def push(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", exists=True, file_okay=False, help="A model's folder, or a model repository."),
    ],
    uri: Annotated[str, typer.Argument(metavar="URI", help="Where to push it: oci://REGISTRY/REPO:TAG.")],
    force: Annotated[bool, typer.Option("--force", help="Push a folder that has no model, such as weights.")] = False,
    registry_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Credentials. Default: docker's config.json."),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Also trust this CA, in PEM.")
    ] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Use no TLS, also for the credentials.")] = False,
) -> None:
    """Push a model to an OCI registry, and print its URI with its digest.

    Only the files that the repository lacks are uploaded. Log in first with `docker login` or `oras login`.
    """
    from triton_operator.cli import output
    from triton_operator.cli.push import layers, upload
    from triton_operator.documents.diagnostics import DocumentError

    try:
        target = upload.Target.of(uri, registry_config, ca_file, plain_http=plain_http)
        output.info(str(target.push(folder, layers.list_files(folder, force=force))))
    except DocumentError as error:
        output.print_diagnostics([error.diagnostic], err=True)
        raise typer.Exit(1) from None
    except output.CommandError as error:
        output.error(str(error))
        raise typer.Exit(1) from None
