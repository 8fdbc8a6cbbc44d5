"""Starts and stops the sandbox. Both are safe to repeat, and to call from several processes at once."""

from contextlib import AbstractContextManager

from triton_sandbox import cache, release
from triton_sandbox.fetch import environments
from triton_sandbox.folders import state_folder
from triton_sandbox.images.catalog import fixed_images
from triton_sandbox.node import launch
from triton_sandbox.node.state import StateFolder
from triton_sandbox.prerequisites import check_prerequisites
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.source import OperatorSource


def up(*, operator: bool = True) -> Sandbox:
    """Start the cluster unless it runs already, then deploy the operator from its current code."""
    state = StateFolder(state_folder())
    sandbox = Sandbox(state)
    source = OperatorSource.find() if operator else None
    if not is_up():
        check_prerequisites()
    environments.clients()
    images = fixed_images()
    with _exclusive(state):
        if not is_up():
            launch.start(state)
        launch.await_schedulable(sandbox)
        for name, image in images.items():
            launch.import_image(sandbox, image.archive(name))
        if source:
            release.install(sandbox, source)
    return sandbox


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
