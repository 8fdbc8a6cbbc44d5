"""Fetches the files that a check names. Only pods can read a model's sources, so they come from the pod's agent."""

from triton_operator.api.checks import Check
from triton_operator.controller.context import NotFoundError
from triton_operator.controller.pod_client import PodClient
from triton_operator.protocol.model_files import MAX_BYTES
from triton_operator.revisions.checks import file_errors
from triton_operator.triton.tensor_files import TensorFileError

_OLD_AGENT = (
    "it reads a file, and the pod's agent is too old to provide one. Take the change back with `tritonctl rollout"
    " undo`, get new agents with `tritonctl rollout restart`, and apply it again"
)


async def fetch(pod: PodClient, model: str, check: Check) -> dict[str, bytes]:
    """Returns the files by path, or raises TensorFileError. `model` is the name that it is loaded under."""
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    for path in check.files():
        try:
            files[path] = await pod.model_file(model, path, room)
        except NotFoundError:
            if not await pod.provides_model_files():
                raise TensorFileError(_OLD_AGENT) from None
            break
        if (room := room - len(files[path])) == 0:
            break
    if error := next(file_errors(check, {path: len(data) for path, data in files.items()}), None):
        raise TensorFileError(error)
    return files
