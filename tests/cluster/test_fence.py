"""A write that a leader began before it froze must wait for the Lease, since losing the Lease cancels it too late."""

import asyncio
import time

from kubernetes.aio.client.configuration import Configuration

from tests.cluster.harness import TIMEOUT
from triton_operator.kube.client import HttpTransport, KubeClient
from triton_operator.kube.kinds import CONFIG_MAP
from triton_operator.kube.lease import Election

LEASE_SECONDS = 5


def test_a_write_waits_until_the_lease_is_ours_again(ns, cluster):
    def hand_to(holder):
        spec = f'{{"spec": {{"holderIdentity": "{holder}", "leaseDurationSeconds": 3000}}}}'
        ns.kubectl("patch", "lease", "lease", "--type=merge", "-p", spec)

    def freeze():
        time.sleep(LEASE_SECONDS)
        hand_to("other")

    async def run(address):
        unfenced, leading = KubeClient(HttpTransport(Configuration(host=address))), asyncio.Event()
        election = Election(unfenced, ns.name, "lease", "ours", LEASE_SECONDS)
        fenced = KubeClient(HttpTransport(Configuration(host=address)), election.fence)

        async def lead():
            leading.set()
            await asyncio.Event().wait()

        running = asyncio.create_task(election.run(lead))
        try:
            await leading.wait()
            freeze()
            write = asyncio.create_task(fenced.create(CONFIG_MAP, {"metadata": {"namespace": ns.name, "name": "late"}}))
            await asyncio.wait([write], timeout=3)
            assert (await fenced.get(CONFIG_MAP, ns.name, "late"), election.leading) == (None, False)
            hand_to("")
            assert (await write)["metadata"]["name"] == "late"
        finally:
            running.cancel()
            await asyncio.wait([running])
            await asyncio.gather(fenced.close(), unfenced.close())

    with cluster.proxy() as address:
        asyncio.run(asyncio.wait_for(run(address), TIMEOUT))
