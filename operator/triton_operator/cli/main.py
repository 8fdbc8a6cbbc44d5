"""The tritonctl command. Each command imports what it needs when it runs, so that none pays for another."""

import io
import os
import shlex
import sys
from contextlib import redirect_stdout, suppress

import typer

from triton_operator.cli import crds, import_, infer, lint, profile, render, rollout, status, wait

app = typer.Typer(
    help="Check, import, render, tune, roll out and look at Triton models on Kubernetes.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("lint")(lint.lint)
app.command("import")(import_.import_repository)
app.command("render")(render.render)
app.command("profile")(profile.profile)
app.command("crds")(crds.crds)
app.command("status")(status.status)
app.command("infer")(infer.infer)
app.command("wait")(wait.wait)
app.add_typer(rollout.app, name="rollout")


def main() -> None:
    # Manifests are UTF-8 in any locale, and no file name may make printing fail.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app()


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-triton WORDS...`, and takes a line for each choice, then a directive."""
    words = ["tritonctl", *(sys.argv[1:] or [""])]
    os.environ.update(_TRITONCTL_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1))
    with redirect_stdout(io.StringIO()) as choices, suppress(SystemExit):
        app([], prog_name="tritonctl")
    found = choices.getvalue().split()
    print(*found, ":4" if found else ":0", sep="\n")  # with 0, the shell offers files
