"""Runs `tritonctl profile`: checks what can be checked first, measures, then prints and writes the results."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files, output
from triton_operator.cli.output import CommandError
from triton_operator.cli.profile import display
from triton_operator.cli.profile.write import ManifestEditor
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.profiler import ProfileError
from triton_operator.profiler.config import plan as plans
from triton_operator.profiler.config.plan import InvalidPlanError, ProfilePlan
from triton_operator.profiler.reports import export
from triton_operator.profiler.results import Results


@dataclass(frozen=True)
class ProfileOptions:
    """The parsed flags of `tritonctl profile`."""

    file: Path | None
    models: str | None
    overrides: dict[str, str]
    cpu: bool
    dry_run: bool
    fresh: bool
    in_cluster: str | None
    from_profile: str | None
    write: Path | None
    cluster: tuple[str | None, str | None, Path | None]  # --namespace, --context and --kubeconfig


def run(options: ProfileOptions) -> bool:
    """Returns whether the command succeeded."""
    try:
        return _fetch(options.from_profile, options) if options.from_profile else _measure(options)
    except InvalidPlanError as error:
        output.print_diagnostics(error.notes, err=True)
    except DocumentError as error:
        output.print_diagnostics([error.diagnostic], err=True)
    except (CommandError, ProfileError) as error:
        output.error(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        output.error(f"{error.filename} cannot be used: {error.strerror}. Check the path and its permissions.")
    return False


def _fetch(name: str, options: ProfileOptions) -> bool:
    from triton_operator.cli.connection import Connection
    from triton_operator.cli.profile import in_cluster

    spec, results = Connection(name, *options.cluster).run(in_cluster.fetch_results, name)
    plan = plans.read("analyzerConfig", spec.analyzer_config, options.overrides, in_pod=True)
    _check_export_folder(plan)
    editor = ManifestEditor(options.write, spec.model_ref.name) if options.write else None
    if editor:
        editor.check([], cpu=spec.cpu)
    return _report(results, plan, editor)


def _measure(options: ProfileOptions) -> bool:
    label = files.label(options.file) if options.file else "the command line"
    text = modelconfig.decode(files.read(options.file)) if options.file else ""
    if options.models:
        text = plans.narrowed(label, text, options.models)
    plan = plans.read(label, text, options.overrides, cpu=options.cpu, in_pod=bool(options.in_cluster))
    for remark in plans.remarks(plan):
        output.info(remark, err=not options.dry_run)
    if options.dry_run:
        for line in plans.outline(plan):
            output.info(line)
        return True

    editor = ManifestEditor(options.write, options.in_cluster) if options.write else None
    if editor:
        editor.check(list(plan.config.profile_models), cpu=plan.cpu)
    _check_export_folder(plan)
    if options.in_cluster:
        from triton_operator.cli.connection import Connection
        from triton_operator.cli.profile import in_cluster

        spec = in_cluster.profile_spec(options.in_cluster, plan, text)
        return _report(Connection(options.in_cluster, *options.cluster).run(in_cluster.measure, spec), plan, editor)
    from triton_operator.cli.profile import local

    return _report(local.measure(plan, fresh=options.fresh), plan, editor)


def _check_export_folder(plan: ProfilePlan) -> None:
    folder = export.folder(plan.config)
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def _report(results: Results, plan: ProfilePlan, editor: ManifestEditor | None) -> bool:
    for result in results.outcomes:
        display.print_result(result, plan.config)
    if any(result.rows for result in results.outcomes):  # An empty run must not overwrite earlier reports.
        output.info(f"Wrote {', '.join(map(str, export.export(results.outcomes, plan.config)))}")
    if editor:
        changed = editor.write(results.outcomes)
        output.info(f"Changed {editor.path}" if changed else f"{editor.path} was not changed")
    if results.error:
        output.error(results.error)
    return not results.error and all(result.winner for result in results.outcomes)
