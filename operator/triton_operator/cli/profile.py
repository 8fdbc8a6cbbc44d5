"""tritonctl profile."""

from pathlib import Path
from typing import Annotated

import typer

from triton_operator.cli.cluster.options import Context, Kubeconfig, Namespace, label, model_name


def profile(
    file: Annotated[
        Path | None,
        typer.Option(
            "--config-file", "--file", "-f", exists=True, dir_okay=False, allow_dash=True,
            help="A Triton Model Analyzer config; - is standard input.",
        ),
    ] = None,
    model_repository: Annotated[
        str | None, typer.Option("--model-repository", "-m", metavar="FOLDER", help="In place of the file's.")
    ] = None,
    profile_models: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Only these, with the file's settings for them.")
    ] = None,
    export_path: Annotated[
        str | None, typer.Option("--export-path", "-e", metavar="FOLDER", help="In place of the file's.")
    ] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Read KIND_GPU as KIND_CPU.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, from the file alone.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again what an earlier run has measured.")] = False,
    in_cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=model_name, help="Run an InferenceProfile of this InferenceModel."),
    ] = None,
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar="PROFILE", callback=label, help="Wait for this InferenceProfile's results."),
    ] = None,
    write: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", exists=True, dir_okay=False, help="Put the winners in this file."),
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:  # fmt: skip
    """Find the instance count, batch size and queue delay at which a model does best.

    Exits with 1 if a model cannot be profiled, or if no variant of it meets the constraints.
    """
    if from_ and (file or in_cluster or model_repository or profile_models or cpu or dry_run or fresh):
        raise typer.BadParameter(
            "that profile has its own config: add only --export-path or --write", param_hint="--from"
        )
    if not (file or in_cluster or from_ or model_repository):
        raise typer.BadParameter("give a config with -f, or a repository with -m, or --in-cluster NAME")
    from triton_operator.cli.profiling.command import Request, carry_out

    request = Request(
        file=file,
        models=profile_models,
        overrides={k: v for k, v in {"model_repository": model_repository, "export_path": export_path}.items() if v},
        cpu=cpu,
        dry_run=dry_run,
        fresh=fresh,
        in_cluster=in_cluster,
        existing=from_,
        manifest=write,
        cluster=(namespace, context, kubeconfig),
    )
    raise typer.Exit(0 if carry_out(request) else 1)
