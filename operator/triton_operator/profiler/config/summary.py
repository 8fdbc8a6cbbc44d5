"""Describes a plan in words, for `--dry-run` and for the start of a run."""

from collections.abc import Iterator

from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.config.tasks import ProfileTask, SearchMode
from triton_operator.profiler.variants import describe, patches_on_cpu, variant_name


def remarks(plan: ProfilePlan) -> Iterator[str]:
    """One line for each part of the config that will not be used as it is written."""
    mode = plan.config.triton_launch_mode
    if mode in ("docker", "c_api") and "triton_launch_mode" not in plan.ignored:
        yield f"triton_launch_mode {mode} runs as local, with {plan.config.triton_server_path}"
    by_reason: dict[str, list[str]] = {}
    for key, reason in plan.ignored.items():
        by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        yield f"ignored {', '.join(keys)}: {reason}"


def outline(plan: ProfilePlan) -> Iterator[str]:
    for model in plan.config.profile_models or ["MODEL"]:
        yield f"{model}:" if plan.config.profile_models else "Each MODEL that no other model calls:"
        yield from (f"  {line}" for line in _outline(plan.task(model)))


def _outline(task: ProfileTask) -> Iterator[str]:
    yield f"goal: {task.goal}"
    loads = ", ".join(f"{load:g}" for load in task.loads) or f"searched from {task.load_range}"
    yield f"{'request rate' if task.by_rate else 'concurrency'}: {loads}"
    yield f"items in a request: {', '.join(map(str, task.batch_sizes))}"
    if task.search is not SearchMode.LISTED and not task.swept:
        yield f"{task.search} search: {task.instance_range} instances, batches of {task.batch_range}"
        return
    yield f"{variant_name(task.model, None)}: the current config"
    for number, patches in enumerate(task.variants(list(task.swept))):
        yield f"{variant_name(task.model, number)}: {describe(task.model, patches_on_cpu(patches, task.on_cpu))}"
