"""The flags of `tritonctl profile`."""

from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli.options import Kubeconfig, KubeContext, Namespace, parse_dns_label, parse_resource_name


def profile(
    file: Annotated[
        Path | None,
        typer.Option(
            "--config-file", "--file", "-f", exists=True, dir_okay=False, allow_dash=True,
            help="A Triton Model Analyzer config; - is standard input.",
        ),
    ] = None,
    model_repository: Annotated[
        str | None,
        typer.Option("--model-repository", "-m", metavar="FOLDER", help="The models' folder. Overrides the config."),
    ] = None,
    profile_models: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Profile only these models, with the config's settings.")
    ] = None,
    export_path: Annotated[
        str | None,
        typer.Option("--export-path", "-e", metavar="FOLDER", help="Where to write reports. Overrides the config."),
    ] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Run on the CPU: treat KIND_GPU as KIND_CPU.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be measured, and stop.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not reuse the measurements of earlier runs.")] = False,
    in_cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=parse_resource_name, help="Profile this InferenceModel in the cluster."),
    ] = None,
    from_profile: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="PROFILE", callback=parse_dns_label,
            help="Wait for this InferenceProfile, and fetch its results.",
        ),
    ] = None,
    write: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", exists=True, dir_okay=False, help="Write the best settings into this file."),
    ] = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:  # fmt: skip
    """Find the best instance count, batch size and queue delay.

    Exits with 1 if a model cannot be profiled, or if no variant of it meets the constraints.
    """
    if from_profile and (file or in_cluster or model_repository or profile_models or cpu or dry_run or fresh):
        message = "an InferenceProfile has its own config: add only --export-path or --write"
        raise typer.BadParameter(message, param_hint="--from")
    if not (file or in_cluster or from_profile or model_repository):
        raise typer.BadParameter("say what to profile: -f CONFIG, -m REPOSITORY or --in-cluster NAME")
    from triton_operator.cli.profile.run import ProfileOptions, run

    overrides = {k: v for k, v in {"model_repository": model_repository, "export_path": export_path}.items() if v}
    cluster = namespace, context, kubeconfig
    options = ProfileOptions(
        file, profile_models, overrides, cpu, dry_run, fresh, in_cluster, from_profile, write, cluster
    )
    raise typer.Exit(0 if run(options) else 1)
