"""Keep request cancellation working under the rate limiter, which the operator turns on.

With the limiter, the dynamic batcher hands its queue over at once, and a request can then no longer be cancelled.
It keeps the queue if a request may expire there. Letting requests set their own timeout is the least that does so.
"""

from copy import deepcopy

from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.server_state import keeps_its_queue


def with_cancellation(config: ModelConfig, *, code_sets_batching: bool = False) -> ModelConfig:
    scheduler = config.WhichOneof("scheduling_choice")
    has_batcher = scheduler == "dynamic_batching" or (code_sets_batching and not scheduler)
    if not has_batcher or keeps_its_queue(config):
        return config
    changed = deepcopy(config)
    changed.dynamic_batching.default_queue_policy.allow_timeout_override = True
    return changed
