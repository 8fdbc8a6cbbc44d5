"""Load the models that may call others, one at a time, after Triton has started with the rest.

Triton loads the models on its command line all at once, so a warm-up could run before the model that it calls exists.
"""

import logging
import time

from triton_operator.agent.repository import StateFile
from triton_operator.agent.start_script import StartScriptChannel
from triton_operator.api.base import shorten
from triton_operator.triton.health import HealthClient

log = logging.getLogger(__name__)

INTERVAL = 0.2
MAX_ERROR_LENGTH = 1000


class OrderedStart:
    """The loader of the models in the state's `to_load`. The pod is not ready until that is empty."""

    def __init__(self, state_file: StateFile, script: StartScriptChannel, triton: HealthClient) -> None:
        self._state_file, self._script, self._triton = state_file, script, triton

    def run(self) -> None:
        while True:
            time.sleep(INTERVAL)
            try:
                self.load_remaining()
            except OSError as error:
                log.warning("Cannot finish Triton's start yet: %s", error)

    def load_remaining(self) -> None:
        """A model that fails gets another try if others have loaded, since it may call one of those after all."""
        boot, models = self._state_file.state.boot, self._state_file.state.to_load
        if not models or boot != self._script.boot_id() or self._script.is_ending(boot) or not self._triton.live():
            return
        errors = {model: error for model in models if (error := self._triton.load(model))}
        if list(errors) == models:  # Triton also exits if a model on its command line fails.
            self._script.end_triton(boot, shorten(" ".join(errors[models[0]].split()), MAX_ERROR_LENGTH))
            return
        with self._state_file.lock:
            if self._state_file.state.boot == boot:
                self._state_file.save(to_load=list(errors))
