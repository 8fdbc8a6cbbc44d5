"""Starts and stops the sandbox. Both are safe to repeat, and to call from several processes at once."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from triton_sandbox import cache, release
from triton_sandbox.errors import SandboxError
from triton_sandbox.fetch import environments
from triton_sandbox.folders import state_folder
from triton_sandbox.images.catalog import fixed_images, old_triton_image
from triton_sandbox.node import launch
from triton_sandbox.node.state import StateFolder
from triton_sandbox.prerequisites import check_prerequisites
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.shape import Shape
from triton_sandbox.source import OperatorSource


def up(
    *,
    operator: bool = True,
    nodes: int | None = None,
    ipv6: bool | None = None,
    kubernetes: str | None = None,
    old_tritons: Sequence[str] = (),
) -> Sandbox:
    """Start the cluster unless it runs already, then deploy the operator from its current code.

    What is not given of `nodes`, `ipv6` and `kubernetes` is as in the running cluster, or else the default.
    """
    state = StateFolder(state_folder())
    sandbox = Sandbox(state)
    asked: dict[str, Any] = {"nodes": nodes, "ipv6": ipv6, "kubernetes": kubernetes}
    asked = {name: value for name, value in asked.items() if value is not None}
    shape = Shape(**asked)
    source = OperatorSource.find() if operator else None
    if not is_up():
        check_prerequisites(ipv6=shape.ipv6)
    environments.clients()
    images = fixed_images() | dict(map(old_triton_image, old_tritons))
    with _exclusive(state):
        if not is_up():
            launch.start(state, shape)
        elif (wanted := replace(state.shape, **asked)) != state.shape:
            raise SandboxError(
                f"The sandbox is up with {state.shape}, and cannot change to {wanted} while it runs. "
                "Run `triton-sandbox down` first, which deletes everything in it."
            )
        for node in state.shape.all_nodes:
            launch.ensure_running(sandbox, node)
        for name, image in images.items():
            launch.import_image(sandbox, image.archive(name))
        if source:
            release.install(sandbox, source)
    return sandbox


def add_old_triton(sandbox: Sandbox, version: str) -> str:
    """Give a running cluster the image of an older Triton, and return its name. The first call fetches it."""
    name, image = old_triton_image(version)
    launch.import_image(sandbox, image.archive(name))
    return name


def down() -> None:
    """End every process of the cluster and delete its state. The cache stays."""
    state = StateFolder(state_folder())
    if not state.folder.exists():
        return
    with _exclusive(state):
        if init := state.running_init():
            init.kill()
        state.delete()


def is_up() -> bool:
    return StateFolder(state_folder()).running_init() is not None


def current() -> Sandbox:
    """Return the sandbox that is already up, or raise SandboxError."""
    sandbox = Sandbox(StateFolder(state_folder()))
    sandbox.require_init()
    return sandbox


def _exclusive(state: StateFolder) -> AbstractContextManager[None]:
    return cache.lock(f"cluster-{cache.fingerprint([str(state.folder)])}")
