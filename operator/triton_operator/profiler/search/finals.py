"""The best points are measured again, at length and in turn, so that a busy spell falls on them alike."""

from collections.abc import Awaitable, Callable

from triton_operator.profiler.measurements import Lab
from triton_operator.profiler.ranking import SCREENING_NOISE, finalists

MOST_BOUTS = 6
HOPELESS = 0.25  # a point that breaks a limit by more is not measured again


async def decide(lab: Lab, explore: Callable[[], Awaitable[None]]) -> None:
    """A finalist may turn out to break a limit, which makes others worth a look."""
    for _ in range(MOST_BOUTS):
        await explore()
        open_ = [p for p in finalists(lab.points, lab.goal) if not p.final and lab.goal.excess(p.hopeful) < HOPELESS]
        if not open_:
            return
        open_.sort(key=lambda point: not lab.bench.holds(point.variant.patches))
        lab.expect(2 * len(open_) + 2)
        for point in reversed([await lab.confirm(point, 1) for point in open_]):
            if point and lab.goal.excess(point.values) < SCREENING_NOISE:
                await lab.confirm(point, 2)
