"""The tritonctl command. Each command imports what it needs when it runs, so that none pays for another."""

import io
import sys

import typer

from triton_operator.cli import crds, import_, lint, profile, render, rollout, wait

app = typer.Typer(
    help="Check, import, render, tune and roll out Triton models for Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("lint")(lint.lint)
app.command("import")(import_.import_repository)
app.command("render")(render.render)
app.command("profile")(profile.profile)
app.command("crds")(crds.crds)
app.command("wait")(wait.wait)
app.add_typer(rollout.app, name="rollout")


def main() -> None:
    # Manifests are UTF-8 in any locale, and no file name may make printing fail.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app()
