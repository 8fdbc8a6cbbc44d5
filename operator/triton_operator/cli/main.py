"""The entry points of tritonctl and of its kubectl plugin."""

import io
import os
import shlex
import sys
from contextlib import redirect_stdout, suppress

import typer

from triton_operator.cli.crds import crds
from triton_operator.cli.diff.command import diff
from triton_operator.cli.import_.command import import_repository
from triton_operator.cli.infer.command import infer
from triton_operator.cli.lint.command import lint
from triton_operator.cli.logs.command import logs
from triton_operator.cli.profile.command import profile
from triton_operator.cli.push.command import push
from triton_operator.cli.render import render
from triton_operator.cli.rollout.command import app as rollout
from triton_operator.cli.status.command import status
from triton_operator.cli.wait.command import wait

app = typer.Typer(
    help="Check, import, tune, roll out and inspect Triton models on Kubernetes.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("lint")(lint)
app.command("import")(import_repository)
app.command("push")(push)
app.command("render")(render)
app.command("diff")(diff)
app.command("profile")(profile)
app.command("crds")(crds)
app.command("status")(status)
app.command("logs")(logs)
app.command("infer")(infer)
app.command("wait")(wait)
app.add_typer(rollout, name="rollout")


def main() -> None:
    # Manifests are UTF-8 in any locale, and no file name may make printing fail.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app()


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-triton WORDS...`, and reads a line for each choice, then a directive."""
    words = ["tritonctl", *(sys.argv[1:] or [""])]
    os.environ.update(_TRITONCTL_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1))
    with redirect_stdout(io.StringIO()) as choices, suppress(SystemExit):
        app([], prog_name="tritonctl")
    found = choices.getvalue().split()
    print(*found, ":4" if found else ":0", sep="\n")  # With :0, the shell offers file names.
