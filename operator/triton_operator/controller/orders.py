"""The controller's side of direct orders: the ConfigMap's number, and bringing a saved assignment to its agent."""

import asyncio
from collections.abc import Iterable, Mapping

from triton_operator.api import names
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.pod_client import PodClient
from triton_operator.kube.cache import Key
from triton_operator.kube.kinds import CONFIG_MAP
from triton_operator.protocol.orders import NUMBER_KEY, Order, next_number, number_of
from triton_operator.rollout.pods import Pod

ACKNOWLEDGEMENT_POLLS = [0.015] * 20 + [0.05] * 30  # a kubelet mostly takes a tenth of a second, or else one


class NumberedConfigMap:
    """The data of a resource's ConfigMap, with the number by which an agent finds the newer of two copies."""

    def __init__(self, context: ControllerContext, resource: Key) -> None:
        self._context, self._config_map = context, Key(resource.namespace, names.config_map(resource.name))
        self._data_hash: int | None = None
        self._number = 0

    def saved(self) -> dict[str, str]:
        return dict((self._context.cache.get(CONFIG_MAP, self._config_map) or {}).get("data", {}))

    def numbered(self, data: Mapping[str, str], pods: Iterable[Pod]) -> dict[str, str]:
        """The data to write. Its number stays the same while the data does, also for a new leader."""
        if (data_hash := hash(frozenset(data.items()))) != self._data_hash:
            number = number_of(saved := self.saved())
            is_saved = self._data_hash is None and number and data.items() <= saved.items()
            earlier = number, self._number, *(pod.assignment.number for pod in pods)
            self._number = number if is_saved else next_number(self._context.clock(), *earlier)
            self._data_hash = data_hash
        return {**data, NUMBER_KEY: str(self._number)}


async def deliver(pod: PodClient, order: Order, *, takes_orders: bool) -> bool:
    """Return whether the agent has acted on what was saved for it, so that a reconcile is due."""
    if takes_orders and await pod.send_order(order):
        return True
    for delay in ACKNOWLEDGEMENT_POLLS:  # Polling an agent costs far less than reconciling.
        await asyncio.sleep(delay)
        if (agent := await pod.agent_status()) is None:
            break
        if agent.has_carried_out(order.assignment):
            return True
    return False
