"""tritonctl crds."""

import typer


def crds() -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply --server-side -f -`."""
    from triton_operator.api.crd import crds_yaml

    typer.echo(crds_yaml(), nl=False)
