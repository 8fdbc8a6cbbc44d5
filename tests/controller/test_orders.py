"""The controller's side of direct orders. tests/agent/test_orders.py has the agent's."""

import base64
import json

import pytest

from tests.fakes import pod as fake_pod
from tests.fakes.pod import OLDER_AGENT
from tests.fakes.specs import Model
from triton_operator.api import names
from triton_operator.kube import kinds
from triton_operator.protocol.manifest import AGENT_KEY, CONTROL_KEY, secret_digest
from triton_operator.protocol.orders import NUMBER_KEY, number_of

A_DAY = 86400


def run_as(env, agent_image):
    env.operator.agent_image = agent_image
    env.operator.restart()


def orders_since(env, writes):
    return [write for write in env.writes[writes:] if write.kind == "Agent"]


def edit_assignment(env, pod, text):
    annotations = {key: value for key, value in pod.body["metadata"]["annotations"].items() if key != names.ASSIGNMENT}
    annotations |= {names.ASSIGNMENT: text} if text else {}
    env.api.update(kinds.POD, pod.body | {"metadata": pod.body["metadata"] | {"annotations": annotations}})


def test_a_change_needs_no_kubelet_and_a_restart_without_the_operator_keeps_it(env):
    web = env.serve()
    for pod in web.pods:
        pod.hold_volume(A_DAY, gets_orders=True)
    web.release("works 1")
    assert web.settle() == "Serving"
    env.operator.stop()
    web.pods[0].kill_triton()
    web.pods[1].delete()
    env.run(30)
    assert len(web.pods_serving("works 1")) == web.spec.replicas


def test_the_pod_that_lists_and_the_first_to_load_are_written_before_the_others(env):
    web = env.serve(Model(inline=None), replicas=3)
    web.settle()
    writes = len(env.writes)
    web.update_model(version=2)
    assert web.settle() == "Serving"
    to_pods = [(write.kind, write.name) for write in env.writes[writes:] if write.kind in ("Pod", "Agent", "Triton")]
    assert to_pods[:4] == [(kind, web.pods[0].name) for kind in ("Pod", "Agent")] * 2


def test_nothing_is_written_at_the_moment_when_a_load_begins(env):
    web = env.serve(replicas=3)
    web.settle()
    env.run(30)
    before = len(env.writes)
    web.release("works 1")
    assert web.settle() == "Serving"
    writes = env.writes[before:]
    loads = [index for index, write in enumerate(writes) if write.kind == "Triton"]
    following = [write for index in loads for write in writes[index:] if write.at == writes[index].at]
    assert (len(loads), {write.kind for write in following}) == (3, {"Triton"})


def test_lost_orders_leave_the_change_to_the_volume(env):
    web = env.serve()
    for pod in web.pods:
        pod.lose_orders(A_DAY)
    writes = len(env.writes)
    web.release("works 1")
    assert (web.settle(), orders_since(env, writes)) == ("Serving", [])


def test_a_lost_order_is_sent_again_while_the_volume_is_stale(env):
    web = env.serve(replicas=1)
    web.pods[0].hold_volume(A_DAY, gets_orders=True)
    web.pods[0].lose_orders(3)
    web.release("works 1")
    assert web.settle() == "Serving"


@pytest.mark.parametrize("missed", [1, 2], ids=["its step, with a manifest that it has", "the last good revision"])
def test_an_older_agent_gets_an_annotation_that_its_kubelet_missed(env, monkeypatch, missed):
    """The fake fails the test if such an agent is sent an order."""
    run_as(env, OLDER_AGENT)
    web = env.serve(replicas=2, rollout={"steps": [{"pods": 1, "hold": "5s"}]})  # It gets the manifest in the hold.
    run_as(env, "agent:1")
    monkeypatch.setattr(fake_pod, "SYNC_PERIOD", A_DAY)
    env.run(30)
    pod, assignments = web.pods[1], []

    def miss_one(write):
        if (write.kind, write.name) == ("Pod", pod.name) and "annotations" in write.body["metadata"]:
            assignments.append(pod.assignment)
            if len(assignments) == missed + 1:
                pod.miss_refresh()

    env.operator.write_listeners.append(miss_one)
    web.release("works 1")
    assert web.settle() == "Serving"
    assert assignments[missed + 1].resends == 1


def set_clock_back(env, monkeypatch):
    monkeypatch.setattr("tests.fakes.clock.EPOCH", env.clock.wall_time() - env.now - 3600)


@pytest.mark.parametrize("text", ["", '{"number": 1}', json.dumps({"number": 10**30})], ids=["gone", "low", "high"])
def test_numbers_go_on_rising_after_an_edit_of_the_annotation_and_a_clock_that_is_set_back(env, monkeypatch, text):
    web = env.serve(replicas=1)
    web.release("works 1")
    web.settle()
    (pod,), writes = web.pods, len(env.writes)
    before = pod.assignment.number
    pod.hold_volume(A_DAY, gets_orders=True)
    edit_assignment(env, pod, text)
    set_clock_back(env, monkeypatch)
    env.operator.restart()
    assert web.settle() == "Serving"
    web.release("works 2")
    assert (web.settle(), web.pods_serving("works 2")) == ("Serving", [pod])
    assert orders_since(env, writes)[0].body.number > before


def edit_number(env, number):
    config_map = env.api.get(kinds.CONFIG_MAP, "web-config")
    env.api.update(kinds.CONFIG_MAP, config_map | {"data": config_map["data"] | {NUMBER_KEY: str(number)}})


@pytest.mark.parametrize("fault", ["lose_orders", "hold_volume"])
@pytest.mark.parametrize("number", [None, 10**15, 10**19 - 1], ids=["a slow clock", "high", "nines"])
def test_a_config_map_made_anew_is_numbered_above_every_copy(env, monkeypatch, number, fault):
    web = env.serve(replicas=1)
    (pod,) = web.pods
    if number:
        env.operator.restart(downtime=5)
        edit_number(env, number)
        env.run(100)
    web.release("works 1")
    assert web.settle() == "Serving"
    env.run(100)
    pod.lose_orders(A_DAY) if fault == "lose_orders" else pod.hold_volume(A_DAY, gets_orders=True)
    env.operator.restart(downtime=1)
    env.api.delete(kinds.CONFIG_MAP, "web-config")
    set_clock_back(env, monkeypatch)
    web.settle()
    web.release("works 2")
    assert (web.settle(), web.pods_serving("works 2")) == ("Serving", [pod])


def test_orders_reach_the_pods_that_a_new_seed_brings(env):
    web = env.serve()
    old, seed = web.pods, env.api.get(kinds.SECRET, names.SEED)
    env.api.update(kinds.SECRET, seed | {"data": {CONTROL_KEY: base64.b64encode(b"0" * 64).decode()}})
    env.run(200)
    assert (web.settle(), set(old) & set(web.pods)) == ("Serving", set())
    for pod in web.pods:
        pod.hold_volume(A_DAY, gets_orders=True)
    web.release("works 1")
    assert (web.settle(), web.pods_serving("works 1")) == ("Serving", web.pods)


def test_the_config_maps_number_changes_only_with_its_data_and_outlasts_its_deletion(env):
    def number():
        return number_of(env.api.get(kinds.CONFIG_MAP, "web-config")["data"])

    web = env.serve()
    web.settle()
    first, writes = number(), len(env.writes)
    env.operator.restart()
    assert (web.settle(), number(), env.writes[writes:]) == ("Serving", first, [])
    env.operator.restart(downtime=1)
    env.api.delete(kinds.CONFIG_MAP, "web-config")
    assert (web.settle(), number() > first) == ("Serving", True)


@pytest.mark.parametrize("agent_image", [OLDER_AGENT, "agent:1"], ids=["upgrade", "edit"])
def test_a_secret_without_the_agent_key_gets_it_once_and_no_pod_is_replaced(env, agent_image):
    run_as(env, agent_image)
    web = env.serve()
    web.settle()
    pods, secret, writes = web.pods, env.api.get(kinds.SECRET, "web-control"), len(env.writes)
    env.api.update(kinds.SECRET, secret | {"data": {CONTROL_KEY: secret["data"][CONTROL_KEY]}})
    if agent_image == OLDER_AGENT:
        config_map = json.loads(json.dumps(env.api.get(kinds.CONFIG_MAP, "web-config")))
        del config_map["data"][NUMBER_KEY]
        key = base64.b64decode(secret["data"][CONTROL_KEY]).decode()
        config_map["metadata"]["annotations"][names.SECRET_ID] = secret_digest(key, {})
        env.api.update(kinds.CONFIG_MAP, config_map)
        run_as(env, "agent:1")
    env.run(200)
    assert env.api.get(kinds.SECRET, "web-control")["data"] == secret["data"]
    assert secret["data"][AGENT_KEY] != secret["data"][CONTROL_KEY]
    assert (web.settle(), web.pods, [write.kind for write in env.writes[writes:]].count("Secret")) == (
        "Serving",
        pods,
        1,
    )
