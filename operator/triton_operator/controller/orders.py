"""The controller's side of direct orders: the ConfigMap's number, and bringing a saved assignment to its agent."""

import asyncio
from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.pod_client import PodClient
from triton_operator.kube.cache import Key
from triton_operator.kube.kinds import CONFIG_MAP
from triton_operator.protocol.manifest import Assignment
from triton_operator.protocol.orders import NUMBER_KEY, Order, next_number, number_of
from triton_operator.rollout.actions import AssignLayout

ACKNOWLEDGEMENT_POLLS = [0.015] * 20 + [0.05] * 30  # a kubelet mostly takes a tenth of a second, or else one


class Orders:
    """The orders to one resource's agents."""

    def __init__(self, context: ControllerContext, resource: Key) -> None:
        self._context, self._config_map = context, Key(resource.namespace, names.config_map(resource.name))
        self._data_hash: int | None = None
        self._number = 0

    def _saved(self) -> dict[str, str]:
        return dict((self._context.cache.get(CONFIG_MAP, self._config_map) or {}).get("data", {}))

    def numbered(self, data: Mapping[str, str]) -> dict[str, str]:
        """The ConfigMap's data with its number, which stays the same while the data does, also for a new leader."""
        if (data_hash := hash(frozenset(data.items()))) != self._data_hash:
            number = number_of(saved := self._saved())
            is_saved = self._data_hash is None and number and data.items() <= saved.items()
            self._number = number if is_saved else next_number(self._context.clock(), number, self._number)
            self._data_hash = data_hash
        return {**data, NUMBER_KEY: str(self._number)}

    async def deliver(self, pod: PodClient, action: AssignLayout) -> bool:
        """Return whether the agent has done something about the saved assignment, so that a reconcile is due."""
        if action.pod.takes_orders:
            order = Order(assignment=action.assignment, config_map=self._saved())
            if await pod.send_order(order):
                return True
        return await _await_volume(pod, action.assignment)


async def _await_volume(pod: PodClient, assignment: Assignment) -> bool:
    """Polling an agent costs far less than reconciling."""
    for delay in ACKNOWLEDGEMENT_POLLS:
        await asyncio.sleep(delay)
        if (agent := await pod.agent_status()) is None:
            break
        if agent.has_carried_out(assignment):
            return True
    return False
