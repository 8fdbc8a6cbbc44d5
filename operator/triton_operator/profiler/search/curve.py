"""How long a batch takes, by its size. The client sends whole batches, so that one variant serves for all sizes."""

from triton_operator.profiler.config.tasks import Span
from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.metrics import LATENCIES, MEDIAN, QUEUE
from triton_operator.profiler.ranking import TIE
from triton_operator.profiler.search.shapes import Knobs, Shape
from triton_operator.profiler.variants import Variant
from triton_operator.profiler.windows import PROBE, Load


async def batch_curve(lab: Lab, knobs: Knobs) -> dict[int, float]:
    """Items -> milliseconds, up to the size that fails, gains nothing more, or is too slow. Empty if none works."""
    task, own = lab.task, max(knobs.completed.max_batch_size, 1)
    budget = min((x.value for x in lab.goal.limits if x.tag in LATENCIES and x.side == "max"), default=float("inf"))
    needed = max(task.batch_span.least, *task.batch_sizes)
    most = max(task.batch_span.most, needed) if knobs.batches else 1
    variant, curve = lab.default, dict[int, float]()
    for size in sorted({*Span(1, most).doublings(), min(own, most)}):
        if size > own and variant is lab.default:
            variant = await _roomier(lab, knobs, most)
        if (window := await lab.probe(variant, Load(1, size), PROBE)) is None:
            break
        values = window.values(Load(1, size))
        curve[size] = max(values[MEDIAN] - values.get(QUEUE, 0), values[MEDIAN] / 10)
        earlier = max((each for each in curve if each * 4 <= size), default=0)
        is_flat = earlier and curve[size] / size > curve[earlier] / earlier * (1 - TIE)
        if size >= needed and (is_flat or curve[size] > budget):
            break
    return curve


async def _roomier(lab: Lab, knobs: Knobs, most: int) -> Variant:
    """A variant with the largest max_batch_size that loads. An engine may have been built for less."""
    while most > knobs.completed.max_batch_size:
        variant = lab.variant({lab.task.model: knobs.patch(Shape(lab.task.instance_span.least, most), most)})
        if await lab.probe(variant, Load(1), PROBE):
            return variant
        most //= 2
    return lab.default
