import pytest

from tests.cluster.models import check, code, config, ensemble, instances, model, tensor
from tests.revisions.building import revision
from triton_operator.workloads.defaults import PodDefaults

IN_PLACE = None
SEQUENCE, CACHED = config(sequence_batching={}), config(response_cache={"enable": True})
STREAMS = config(model_transaction_policy={"decoupled": True})
LLM = config(backend="vllm")
ENGINE_PATH = config(parameters={"gpt_model_path": {"string_value": "/models/m/1"}})
COMPLETES = code(2) + "    def auto_complete_config(config): ..."
CALLER = code(2, on_request="name = 'b'")
UNLOADS = code(2, on_load="pb.unload_model('b')")


def m(*versions, **fields):
    return {"m": model(*versions, **fields)}


def two_levels(factor):
    return {"top": model(code(2, on_request="'a'"), checks=[check(2)]), "a": model(CALLER), "b": model(factor)}


def piped(member, *steps):
    return {"all": ensemble(*steps or ["a"]), "a": member}


@pytest.mark.parametrize(
    ("old", "new", "settings", "why"),
    [
        (m(2), m(2, 3), {}, IN_PLACE),
        (m(2), m(3), {"replicas": 5, "agent": PodDefaults("operator:2")}, IN_PLACE),
        (m(2), m(3), {"server": {"logging": {"log_info": False}}}, IN_PLACE),
        (m(2), m(3), {"server": {"shmSize": "2Gi"}}, "template changed (server.shmSize)"),
        (m(2), m(3), {"rollout": {"drain": "9s"}}, "template changed (rollout.drain)"),
        (m(2), m(2), {"server": {"env": [{"name": "KEY", "value": "x"}]}}, "changed (server.env.KEY)"),
        (m(2), m(2), {"server": {"resources": {"limits": {"cpu": 2}}}}, "changed (server.resources.limits.cpu)"),
        (m(2), m(2), {"server": {"podTemplate": {"spec": dict.fromkeys("abcde", 1)}}}, "spec.c and 2 more)"),
        (m(2), m(3), {"rollout": {"strategy": "InPlace"}, "server": {"args": ["-x"]}}, "template changed"),
        (m(2), m(3), {"rollout": {"strategy": "RollingUpdate"}}, "strategy"),
        (m(2), m(3), {"serving": False}, "no pod is serving"),
        (m(2), m(2, config=CACHED), {}, "--cache-config"),
        (m(2, config=CACHED), m(2), {}, IN_PLACE),
        (m(2, config=CACHED), m(2, 3, config=CACHED), {}, IN_PLACE),
        (m(2, config=CACHED), m(3, config=CACHED), {}, "response cache"),
        (m(2, config=SEQUENCE), m(2, config=SEQUENCE | instances(3)), {}, IN_PLACE),
        (m(2, config=SEQUENCE), m(2, 3, config=SEQUENCE), {}, "sequences"),
        (m(2, config=STREAMS | instances(2)), m(2, config=STREAMS), {}, IN_PLACE),
        (m(2, config=STREAMS | SEQUENCE | instances(2)), m(2, config=STREAMS | SEQUENCE | instances(1)), {}, "streams"),
        (
            m(2, config=STREAMS | SEQUENCE | instances(1)),
            m(2, config=STREAMS | SEQUENCE | instances(2)),
            {},
            "rollback",
        ),
        (m(2, config=LLM | instances(2)), m(2, config=LLM | instances(1)), {}, "streams"),
        (m(2), m(3), {"server": {"watchdog": {"stuckAfter": "1m"}}}, IN_PLACE),
        (m(UNLOADS) | {"b": model(2)}, m(UNLOADS) | {"b": model(3)}, {}, IN_PLACE),
        (m(UNLOADS) | {"b": model(2)}, m(UNLOADS + "#") | {"b": model(2)}, {}, "m unloads other models"),
        (m(UNLOADS) | {"b": model(2)}, {"b": model(2)}, {}, "m unloads other models"),
        ({"b": model(2)}, m(UNLOADS) | {"b": model(2)}, {}, "m unloads other models"),
        (m(UNLOADS), m(UNLOADS, config=config(**instances(2))), {}, "m unloads other models"),
        (two_levels(2), two_levels(3), {}, "a calls b"),
        (m(2, config=SEQUENCE), m(2, 3, config=SEQUENCE), {"rollout": {"keepOldVersion": "1m"}}, IN_PLACE),
        (m(2, config=SEQUENCE), m(3, config=SEQUENCE), {"rollout": {"keepOldVersion": "1m"}}, "sequences"),
        (m(2, config=SEQUENCE), m(3, config=SEQUENCE), {"rollout": {"strategy": "InPlace"}}, IN_PLACE),
        (m(2, config=LLM), m(2, 3, config=LLM), {}, "GPU memory"),
        (m(2), m(2) | {"chat": model(2, config=LLM)}, {}, "chat runs on vllm"),
        (m(2, config=LLM), {"renamed": model(2, config=LLM)}, {}, "renamed runs on vllm"),
        (m(2, config=LLM), {"small": model(2)}, {}, "m runs on vllm"),
        (m(2, config=LLM), m(2), {}, "m runs on vllm"),
        (m(2, config=LLM) | {"b": model(2)}, m(2, config=LLM) | {"b": model(3)}, {}, IN_PLACE),
        (m(2, config=LLM) | {"b": model(2)}, {"b": model(2)}, {}, IN_PLACE),
        (m(2, config=ENGINE_PATH), m(2, 3, config=ENGINE_PATH), {}, "m runs on tensorrtllm"),
        (m(2), m(2, f"from vllm.engine import arg_utils\n{code(2)}"), {}, "m runs on vllm"),
        (m(2), m(2, code(2, on_load="import tensorrt_llm.bindings.executor")), {}, "m runs on tensorrtllm"),
        (m(2), m(2, f"import vllm_tools  # and not: import vllm\n{code(2)}"), {}, IN_PLACE),
        (m("import vllm", 2), m("import vllm", 2, 3), {}, IN_PLACE),
        (piped(model(2)), piped(model(2, 3), ("a", 2)), {}, IN_PLACE),
        (piped(model(2)), piped(model(2, config=config(max_batch_size=16))), {}, IN_PLACE),
        (piped(model(2)), piped(model(2, config=config(output=[tensor("OUT")]))), {}, "could not work"),
        (piped(model(COMPLETES, config={})), piped(model(COMPLETES + "#", config={})), {}, IN_PLACE),
        (
            piped(model(COMPLETES, config={})),
            piped(model(COMPLETES + "#", config={}), "a", "a"),
            {},
            "declares no inputs",
        ),
        (m(CALLER) | {"b": model(2)}, m(CALLER + "#") | {"b": model(3)}, {}, IN_PLACE),
        (m(CALLER) | {"b": model(2)}, m(CALLER + "#", checks=[check(2)]) | {"b": model(3)}, {}, "m calls b"),
    ],
)
def test_in_place_or_new_pods(old, new, settings, why):
    good = revision(old)
    candidate = revision(new, good, **settings)
    assert (candidate.template == good.template) == (why is IN_PLACE), candidate.why
    assert (candidate.template.id == good.template.id) == (why is IN_PLACE)
    assert why is IN_PLACE or why in candidate.why


def test_going_back_by_new_pods_needs_new_pods_too():
    rolling = {"rollout": {"strategy": "RollingUpdate"}}
    first = revision(m(2), revision(m(9)), **rolling)
    second = revision(m(3), first)
    assert revision(m(2), second, **rolling).template.id != second.template.id
