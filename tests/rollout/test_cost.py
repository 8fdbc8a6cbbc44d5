"""A decision's work is polynomial in the spec. It is counted in function calls, so no test depends on a clock."""

import sys
from random import Random

import pytest

from tests.revisions.building import AGENT, resource, revision
from triton_operator.api.models import MAX_MODELS
from triton_operator.api.status import Status
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout.decide import decide
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.pods import Pod

TENSOR = {"data_type": "TYPE_FP32", "dims": [1]}
CHECK = {"name": "c", "inputs": [{"name": "IN", "datatype": "FP32", "shape": [1], "data": [1]}]}

# For each model's number, the numbers of those that it calls.
SHAPES = {
    "diamonds": lambda n, _: [m for m in (n // 2 * 2 - 2, n // 2 * 2 - 1) if m >= 0],
    "chain": lambda n, _: [n - 1] * (n > 0),
    "random": lambda n, random: random.sample(range(n), min(n, random.randint(0, 3))),
}


def model_of(callees, is_ensemble, text):
    interface = {"input": [TENSOR | {"name": "IN"}], "output": [TENSOR | {"name": "OUT"}]}
    if not (is_ensemble and callees):
        code = f"{text} {[f'm{callee}' for callee in callees]}"
        return {"config": interface | {"backend": "python"}, "files": {"1/model.py": {"inline": code}}}
    tensors = ["IN", *(f"t{n}" for n in range(len(callees) - 1)), "OUT"]
    steps = [
        {"model_name": f"m{callee}", "model_version": -1, "input_map": {"IN": a}, "output_map": {"OUT": b}}
        for callee, a, b in zip(callees, tensors, tensors[1:], strict=False)
    ]
    return {"config": interface | {"platform": "ensemble", "ensemble_scheduling": {"step": steps}}}


class TooMuchWorkError(BaseException):
    pass


@pytest.mark.parametrize(
    ("shape", "ensembles", "seed"),
    [
        ("diamonds", 1, 0),
        ("diamonds", 0, 0),
        ("chain", 1, 0),
        *(("random", share, n) for n, share in enumerate([0, 0.5, 1])),
    ],
)
def test_a_change_at_the_bottom_of_any_graph_of_calls_is_decided_in_bounded_work(shape, ensembles, seed):
    random = Random(seed)
    graph = [(SHAPES[shape](n, random), random.random() < ensembles) for n in range(MAX_MODELS)]
    if not ensembles:
        graph[0] = [MAX_MODELS - 1], False  # Guessed calls can form a cycle.

    def models(text):
        written = {f"m{n}": model_of(*each, text if n == 0 else "") for n, each in enumerate(graph)}
        return written | {"m1": written["m1"] | {"checks": [CHECK]}}

    good = revision(models("before"))
    changed = resource(models("after")).replace(status=Status(current_revision=good.id))
    pods = [Pod("pod", good.template.id, ready=True)]
    observed = ObservedState(changed, 0, AGENT, {good.id: StoredRevision(good, 1, {})}, pods)
    left = 150 * MAX_MODELS * (MAX_MODELS + sum(len(callees) for callees, _ in graph))

    def count(*_):
        nonlocal left
        if (left := left - 1) < 0:
            raise TooMuchWorkError

    sys.settrace(count)  # It is called for each Python function that starts or resumes.
    try:
        plan = decide(observed)
    finally:
        sys.settrace(None)
    assert plan.status.rollout.attempt.resolved
