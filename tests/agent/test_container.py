"""The agent's real processes in namespaces of their own, set up as some clusters set up its container."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.process import AgentProcess
from tests.agent.test_onnx import DATA, STAND_IN, Rollouts, Sources, two_versions, weights
from tests.cluster.models import config

UID = 1000710000
# Only the pod's volumes stay writable. The umask is the strictest that a container runtime may be set to.
READ_ONLY_ROOT = """
mount --bind "$0" "$0" || exit
findmnt --raw --noheadings --output=TARGET | grep -v -e "^$0" -e ^/proc | while read -r folder; do
  mount -o remount,bind,ro "$folder" 2>/dev/null
done
for folder in / /tmp /var/tmp /dev/shm; do [ ! -w "$folder" ] || exit; done
umask 077
exec setpriv --ambient-caps=-all --inh-caps=-all --no-new-privs "$@"
"""
IN_AN_IPV6_POD = """
import pathlib, sys
from tests.agent.process import AgentProcess
with AgentProcess(pathlib.Path(sys.argv[1])) as pod:
    pod.host = "[fd00::5]"
    pod.publish(None)
    pod.until(lambda status: status.manifest)
"""

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["hub", "archive", pytest.param("bucket", marks=pytest.mark.download), "pvc"])
def test_an_arbitrary_user_with_no_home_and_a_read_only_root(tmp_path, request, kind):
    user = ["unshare", f"--map-user={UID}", "--map-group=0", "--keep-caps", "--mount"]
    prefix = [*user, "sh", "-c", READ_ONLY_ROOT, tmp_path]
    with AgentProcess(tmp_path, prefix, env={"PATH": os.defpath}, cwd="/") as pod, Sources(pod, request) as sources:
        rollouts = Rollouts(pod, getattr(sources, kind)(two_versions(STAND_IN) | {"labels/a": b"a"}))
        pod.restart_agent = lambda: None
        hidden = rollouts.begin(version=1, config=config(max_batch_size=4))
        assert (pod.models / hidden / "1" / DATA).read_bytes() == weights(2)

        assert Path(f"/proc/{pod.process.pid}/uid_map").read_text().split()[0] == str(UID)
        answer = pod.volumes.start / pod.status.boot
        for path in (answer, pod.models, *pod.models.rglob("*"), *(pod.volumes.data / "model-store").rglob("*")):
            needed = stat.S_IROTH | (stat.S_IXOTH if path.is_dir() else 0)
            assert path.stat().st_mode & needed == needed, f"Triton cannot read {path} as another user"


def test_the_status_is_served_on_an_ipv6_address(tmp_path):
    network = 'ip link set lo up && ip address add fd00::5/128 dev lo && exec "$@"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", network, "sh", sys.executable, "-c", IN_AN_IPV6_POD]
    subprocess.run([*command, tmp_path], check=True, cwd=Path(__file__).parents[2])
