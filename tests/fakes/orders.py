"""A fake agent's two inputs, the volume and direct orders. The real code checks the orders and merges the two."""

from io import BytesIO

from tests.fakes.agent import Volume
from triton_operator.agent.orders import OrderRefusedError, verified
from triton_operator.protocol.manifest import AGENT_KEY, ASSIGNMENT_KEY, Assignment
from triton_operator.protocol.orders import Order, number_of


class FakeInputs:
    """Gives a FakeAgent the newer of its volume and its newest order."""

    def __init__(self, agent, pod_uid, *, takes_orders):
        self._agent, self._pod_uid, self._takes_orders = agent, pod_uid, takes_orders
        self.files, self._secret, self._annotation, self._order = {}, {}, "", Order()

    def refresh(self, files, secret, annotation):
        self.files, self._secret, self._annotation = files, secret, annotation
        self._merge()

    def post(self, url, body):
        """Returns the order's assignment, or None if it is refused."""
        assert self._takes_orders, "an older agent was sent an order"
        try:
            self._order = verified(self._secret.get(AGENT_KEY, ""), self._pod_uid, self._order, url, BytesIO(body).read)
        except OrderRefusedError:
            return None
        self._merge()
        return self._order.assignment

    def _merge(self):
        files = self._order.merged_with(self.files | {ASSIGNMENT_KEY: self._annotation})
        assignment = Assignment.model_validate_json(files.pop(ASSIGNMENT_KEY) or "{}")
        assert not 0 < number_of(files) < number_of(self._agent.volume.files), (
            "the agent went back to an older manifest"
        )
        self._agent.order = assignment.number if self._takes_orders else None
        self._agent.read(Volume(files, self._secret, assignment))
