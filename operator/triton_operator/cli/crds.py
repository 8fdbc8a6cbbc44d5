"""`tritonctl crds`."""

import typer


def crds() -> None:
    """Print the CRDs, for `kubectl apply --server-side -f -`."""
    from triton_operator.api import crd

    typer.echo(crd.as_yaml(crd.crds()), nl=False)
