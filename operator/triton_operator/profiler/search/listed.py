"""Every variant of a list: the file's own, or in brute mode, every instance count with every batch size."""

from triton_operator.profiler.config.schema import AnalyzerConfig
from triton_operator.profiler.config.tasks import Patches
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.ranking import leaders
from triton_operator.profiler.search import finals, loads
from triton_operator.profiler.search.shapes import Knobs, Shape
from triton_operator.profiler.windows import SCREEN

NEAR = 0.5  # within a doubling of the load, a variant's best may be this much better than what was seen


def grid(lab: Lab) -> list[Patches]:
    """Instances change fastest, since adding one reloads nothing."""
    task = lab.task
    knobs = Knobs.of(task.model, lab.bench.bases, lab.bench.completed)
    sizes = task.batch_span.doublings() if knobs.batches else [1]
    counts = range(task.instance_span.least, task.instance_span.most + 1)
    return [{task.model: knobs.patch(Shape(count, size), size)} for size in sizes for count in counts]


async def search(lab: Lab, listed: list[Patches], config: AnalyzerConfig) -> None:
    task = lab.task
    effort = SCREEN if config.run_config_search_mode in ("quick", "optuna") else lab.steady
    variants = [lab.default, *dict.fromkeys(map(lab.variant, listed))]
    lab.expect(len(variants) * len(task.batch_sizes) * (len(task.loads) or 6) + 2)
    for variant in variants:
        await loads.sweep(lab, variant, effort, early_exit=config.early_exit_enable or not task.loads)

    async def explore() -> None:
        best_first = sorted(leaders(lab.points, lab.goal, NEAR), key=lambda point: -lab.goal.score(point.hopeful))
        for variant in list(dict.fromkeys(point.variant for point in best_first))[: config.num_configs_per_model]:
            await loads.bisect(lab, variant, config.run_config_search_max_binary_search_steps, effort)

    await finals.decide(lab, explore)
