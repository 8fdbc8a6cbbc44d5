"""Bringing the sandbox up and down. Both are safe to repeat, and to call from several processes at once."""

from contextlib import AbstractContextManager

from triton_sandbox import cache, release
from triton_sandbox.fetch import environments
from triton_sandbox.folders import state_folder
from triton_sandbox.images.catalog import fixed_images
from triton_sandbox.node import launch
from triton_sandbox.node.state import State
from triton_sandbox.origin import Origin
from triton_sandbox.prerequisites import check_prerequisites
from triton_sandbox.sandbox import Sandbox


def up(*, operator: bool = True) -> Sandbox:
    """Start the cluster unless it runs already, then roll the operator to the code as it is now."""
    state = State(state_folder())
    sandbox = Sandbox(state)
    origin = Origin.find() if operator else None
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
        if origin:
            release.install(sandbox, origin)
    return sandbox


def down() -> None:
    """End every process of the cluster and delete its state. The cache stays."""
    state = State(state_folder())
    if not state.folder.exists():
        return
    with _exclusive(state):
        if init := state.running_init():
            init.kill()
        state.delete()


def is_up() -> bool:
    return State(state_folder()).running_init() is not None


def current() -> Sandbox:
    """The sandbox that is already up, or SandboxError."""
    sandbox = Sandbox(State(state_folder()))
    sandbox.require_init()
    return sandbox


def _exclusive(state: State) -> AbstractContextManager[None]:
    return cache.lock(f"cluster-{cache.fingerprint([str(state.folder)])}")
