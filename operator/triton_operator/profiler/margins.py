"""How much worse a metric may be when it is measured again. A winner must meet its constraints with that margin."""

import math
import statistics
from collections.abc import Sequence

from triton_operator.profiler.metrics import LATENCIES, P95, P99, PERCENTILES, THROUGHPUT, Values
from triton_operator.profiler.windows import ClientLoad, Window, pooled

MIN_MARGIN = 0.03  # Throughput and latency drift by this much between runs, however well one run's windows agree.
MIN_TAIL_MARGIN = 0.08  # The slowest requests drift by more, since they are those that the machine has delayed.
TAILS = (P95, P99)
STANDARD_ERRORS = 2
TAIL_SAMPLES = 2  # A percentile needs so many samples that this number of them is expected to be slower than it.


def samples(total: Window) -> float:
    """The number of independent latencies. Requests that are in flight together are often slow together."""
    return total.requests / max(total.client["latency"] / total.seconds, 1)


def chances(total: Window) -> float:
    """How often a slow execution could have shown. It delays its own batch and the queued requests, but no others.

    The counts of an ensemble's members are added up, and so do not tell the size of its batches.
    """
    if len(total.waits) != 1 or not (executions := total.server.get("executions")):
        return samples(total)
    delayed = max(total.requests / executions, 1) + sum(total.waits.values()) / total.seconds
    return max(total.requests / delayed, samples(total))


def samples_needed(tag: str) -> float:
    return TAIL_SAMPLES * 100 / (100 - PERCENTILES[tag]) if tag in PERCENTILES else 0


def hidden_shortfall(windows: Sequence[Window], rounds: int) -> float:
    """The percentage of a request rate that the server falls behind by, judged by how fast its latency grows.

    A rate just above the server's capacity has a low latency for a short while, and each round starts with an empty
    queue. So a latency that grows in every round counts as a shortfall.
    """
    size, growth = len(windows) // rounds, []
    for each in (windows[start : start + size] for start in range(0, len(windows), size)):
        first, last = each[0].percentile(50), each[-1].percentile(50)
        seconds = sum(window.seconds for window in each[1:])
        growth.append(100 * (last - first) / 1000 / seconds if last > first * (1 + MIN_MARGIN) else 0)
    return min(growth)


def drift(windows: Sequence[Window]) -> float:
    """How far the windows are apart, as a share. Their fastest requests show the machine, and not a latency tail."""
    fastest = [window.percentile(10) for window in windows if window.requests]
    return max(fastest, default=1) / min(fastest, default=1) - 1


def with_min_margin(tag: str, value: float, sign: int) -> float:
    margin = MIN_TAIL_MARGIN if tag in TAILS else MIN_MARGIN
    return value * (1 + sign * margin) if tag in (THROUGHPUT, *LATENCIES) else value


def with_tail_margin(values: Values) -> dict[str, float]:
    return {**values, **{tag: with_min_margin(tag, values[tag], 1) for tag in TAILS}}


def with_margin(tag: str, windows: Sequence[Window], load: ClientLoad, sign: int) -> float:
    """The highest plausible value of a metric if `sign` is 1, and the lowest if it is -1.

    A percentile is replaced by the one that is a standard error of its rank higher, which assumes nothing about the
    shape of the tail. Any other metric moves by the standard errors of its windows.
    """
    total = pooled(windows)
    value = total.values(load)[tag]
    if percent := PERCENTILES.get(tag):
        bound = total.percentile(min(percent + math.sqrt(percent * (100 - percent) / samples(total)), 100))
    else:
        each = [window.values(load).get(tag, value) for window in windows if window.requests]
        bound = value + sign * STANDARD_ERRORS * (statistics.stdev(each) / math.sqrt(len(each)) if each[1:] else 0)
    return max(bound, with_min_margin(tag, value, sign), key=lambda each: sign * each)
