"""The flags of `tritonctl import`, and what it prints."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from triton_operator.cli.options import Kubeconfig, KubeContext, parse_dns_label

if TYPE_CHECKING:
    from triton_operator.api.base import Json
    from triton_operator.documents.diagnostics import Diagnostic

_OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_DEPLOYMENT = re.compile(rf"(?:(?:deploy|deployments?)(?:\.apps)?/)?({_OBJECT_NAME})")
STORES_WITH_SECRETS = ("s3", "gs", "az", "hf", "oci", "https", "http")


@dataclass(frozen=True)
class Options:
    """The flags of `tritonctl import`. Each takes precedence over what the Deployment says."""

    paths: Sequence[Path] = ()
    models: Sequence[str] = ()
    name: str | None = None
    namespace: str | None = None
    image: str | None = None
    gpus: int | None = None
    uri: str | None = None
    secret: str | None = None
    adopt: bool = False
    config_name: str | None = None


def _parse_name(text: str | None) -> str | None:
    if parse_dns_label(text) and not str(text)[0].isalpha():
        raise typer.BadParameter(f"{text!a} also names a Service, so it must start with a letter")
    return text


def _parse_secret(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(_OBJECT_NAME, text):
        raise typer.BadParameter("give the name of a Secret: lower-case letters, digits, '-' and '.'")
    return text


def _parse_image(text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise typer.BadParameter("name an image, such as the one that serves these models now")
    return text


def import_repository(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[REPOSITORY]...",
            exists=True,
            file_okay=False,
            help="A model repository, or one model's folder. With --from-deployment, a local copy of each repository.",
        ),
    ] = None,
    from_deployment: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="A Triton Deployment to convert: its name in the cluster, a manifest file, or - for standard input.",
        ),
    ] = None,
    adopt: Annotated[bool, typer.Option("--adopt", help="Take over the Service that selects its pods.")] = False,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help="Import this model, and those that it calls. It can be repeated."
        ),
    ] = None,
    config_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Take configs/NAME.pbtxt from each model that has it."),
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(
            "--image", metavar="IMAGE", callback=_parse_image, help="Triton's image. Default: the Deployment's."
        ),
    ] = None,
    uri: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX",
            help="Where pods find the repository, such as s3://BUCKET/PATH. Default: where the Deployment finds it, "
            "or else put the files in the manifest.",
        ),
    ] = None,
    secret: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_parse_secret, help="The Secret with the credentials of the store."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", callback=_parse_name, help="The resource's name. It implies --together."
        ),
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Put all models in one InferenceModel.")] = False,
    gpus: Annotated[
        int | None,
        typer.Option(min=0, help="GPUs for each pod. Default: the Deployment's, or as many as the configs require."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", callback=parse_dns_label, help="The manifest's and the Deployment's."
        ),
    ] = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print InferenceModels for a model repository, or for a hand-written Triton Deployment.

    Lint findings, and whatever could not be carried over, go to standard error. Exits with 1 if there are errors,
    after printing what could be imported. It changes nothing in the cluster.
    """
    from triton_operator.cli import output
    from triton_operator.documents import yaml_writer
    from triton_operator.documents.diagnostics import DocumentError, has_errors, in_file_order

    options = Options(paths or (), models or (), name, namespace, image, gpus, uri, secret, adopt, config_name)
    try:
        if from_deployment is None:
            manifests, diagnostics = _from_repository(options, together=together)
        else:
            manifests, diagnostics = _from_deployment(from_deployment, options, context, kubeconfig)
    except DocumentError as error:
        manifests, diagnostics = [], [error.diagnostic]
    typer.echo(yaml_writer.dump(manifests), nl=False)
    output.print_diagnostics(in_file_order(diagnostics), err=True)
    raise typer.Exit(1 if has_errors(diagnostics) else 0)


def _from_repository(options: Options, *, together: bool) -> "tuple[list[Json], list[Diagnostic]]":
    from triton_operator.cli.import_.convert import convert
    from triton_operator.cli.import_.models import add_secrets, read_repository

    if len(options.paths) != 1:
        raise typer.BadParameter("give one REPOSITORY, or --from-deployment")
    if options.image is None:
        raise typer.BadParameter("name an image, such as the one that serves these models now", param_hint="--image")
    if options.adopt:
        raise typer.BadParameter("it needs --from-deployment, which finds the Service", param_hint="--adopt")
    if options.secret and str(options.uri).partition("://")[0] not in STORES_WITH_SECRETS:
        raise typer.BadParameter("it needs a --uri that takes credentials, such as s3://", param_hint="--secret")
    (path,) = options.paths
    single_name = options.name or (path.resolve().name if together else None)
    repository = read_repository(path, options.config_name)
    manifests, diagnostics = convert(
        repository, options.image, options.uri, options.gpus, single_name, only=options.models or None
    )
    for manifest in manifests:
        if options.name:
            manifest["metadata"]["name"] = options.name
        if options.namespace:
            manifest["metadata"]["namespace"] = options.namespace
        if options.secret:
            add_secrets(manifest["spec"]["models"], dict.fromkeys(STORES_WITH_SECRETS, options.secret))
    return manifests, diagnostics


def _from_deployment(
    given: str, options: Options, context: str | None, kubeconfig: Path | None
) -> "tuple[list[Json], list[Diagnostic]]":
    """A file of that name takes precedence over the cluster. A folder does not, as a chart's often has the same."""
    from triton_operator.cli.import_.deployment import convert_deployment

    in_cluster = _DEPLOYMENT.fullmatch(given)
    if in_cluster and not (Path(given).is_file() or given.endswith((".yaml", ".yml", ".json"))):
        from triton_operator.cli.connection import Connection
        from triton_operator.cli.import_ import cluster

        workload, loaded = Connection(in_cluster[1], options.namespace, context, kubeconfig).run(cluster.read_workload)
    else:
        from triton_operator.cli.import_ import manifest_file

        chosen = re.fullmatch(rf"(.+)#({_OBJECT_NAME})", given)
        path, name = (chosen[1], chosen[2]) if chosen else (given, None)
        workload, loaded = manifest_file.read_workload(Path(path), name), None
    return convert_deployment(workload, loaded, options), workload.diagnostics
