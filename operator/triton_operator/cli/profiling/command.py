"""The command's course: refuse what can be refused, measure here or in a cluster, and hand over the results."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files, report
from triton_operator.cli.cluster import terminal
from triton_operator.cli.profiling import display
from triton_operator.cli.profiling.manifest import Manifest
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config import plan as plans
from triton_operator.profiler.config import summary
from triton_operator.profiler.config.plan import InvalidPlanError, ProfilePlan
from triton_operator.profiler.reports import export
from triton_operator.profiler.results import Results


@dataclass(frozen=True)
class Request:
    file: Path | None
    models: str | None
    overrides: dict[str, str]
    cpu: bool
    dry_run: bool
    fresh: bool
    in_cluster: str | None
    existing: str | None
    manifest: Path | None
    cluster: tuple[str | None, str | None, Path | None]  # namespace, context and kubeconfig


def carry_out(request: Request) -> bool:
    try:
        return _carry_out(request)
    except InvalidPlanError as error:
        report.show(error.notes, err=True)
    except DocumentError as error:
        report.show([error.diagnostic], err=True)
    except ProfileError as error:
        terminal.complain(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        terminal.complain(f"{error.filename} cannot be used: {error.strerror}. Check the path, and its permissions.")
    return False


def _carry_out(request: Request) -> bool:
    if request.existing:
        from triton_operator.cli.profiling import cluster

        spec, results = cluster.fetch(request.existing, *request.cluster)
        plan = plans.read("analyzerConfig", spec.analyzer_config, request.overrides, in_pod=True)
        _make_room(plan)
        manifest = Manifest(request.manifest, spec.model_ref.name) if request.manifest else None
        if manifest:
            manifest.check([], cpu=spec.cpu)
        return _hand_over(results, plan, manifest)

    label = files.label(request.file) if request.file else "the command line"
    text = modelconfig.decode(files.read(request.file)) if request.file else ""
    if request.models:
        text = plans.narrowed(label, text, request.models)
    plan = plans.read(label, text, request.overrides, cpu=request.cpu, in_pod=bool(request.in_cluster))
    for remark in summary.remarks(plan):
        terminal.say(remark, err=not request.dry_run)
    if request.dry_run:
        for line in summary.outline(plan):
            terminal.say(line)
        return True

    manifest = Manifest(request.manifest, request.in_cluster) if request.manifest else None
    if manifest:
        manifest.check(list(plan.config.profile_models), cpu=plan.cpu)
    _make_room(plan)
    if request.in_cluster:
        from triton_operator.cli.profiling import cluster

        return _hand_over(cluster.measure(plan, text, request.in_cluster, *request.cluster), plan, manifest)
    from triton_operator.cli.profiling import here

    return _hand_over(here.measure(plan, fresh=request.fresh), plan, manifest)


def _make_room(plan: ProfilePlan) -> None:
    folder = export.folder(plan.config)
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def _hand_over(results: Results, plan: ProfilePlan, manifest: Manifest | None) -> bool:
    for outcome in results.outcomes:
        display.show(outcome, plan.config)
    if any(outcome.rows for outcome in results.outcomes):  # or earlier results would be lost for nothing
        terminal.say(f"Wrote {', '.join(map(str, export.export(results.outcomes, plan.config)))}")
    if manifest:
        terminal.say(manifest.write(results.outcomes))
    if results.error:
        terminal.complain(results.error)
    return not results.error and all(outcome.winner for outcome in results.outcomes)
