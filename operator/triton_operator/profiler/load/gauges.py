"""Memory and GPU use, from the server's metrics page."""

import asyncio
import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPException

from prometheus_client.parser import text_string_to_metric_families

MEGABYTE = 10**6


@dataclass(frozen=True)
class Gauges:
    values: dict[str, float] = field(default_factory=dict)
    gpus: list[str] = field(default_factory=list)


def parse(text: str) -> Gauges:
    """Memory and power are added up over the GPUs, and their use is averaged."""
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(("nv_gpu_", "nv_cpu_memory_")))
    samples = [sample for family in text_string_to_metric_families(wanted) for sample in family.samples]
    gpus = sorted({sample.labels["gpu_uuid"] for sample in samples if "gpu_uuid" in sample.labels})
    sums: dict[str, float] = {}
    for sample in samples:
        sums[sample.name] = sums.get(sample.name, 0) + sample.value
    values = {}
    for device, used, free in (
        ("gpu", "gpu_used_memory", "gpu_free_memory"),
        ("cpu", "cpu_used_ram", "cpu_available_ram"),
    ):
        if (total := sums.get(f"nv_{device}_memory_total_bytes")) and f"nv_{device}_memory_used_bytes" in sums:
            values[used] = sums[f"nv_{device}_memory_used_bytes"] / MEGABYTE
            values[free] = total / MEGABYTE - values[used]
    for tag, name, factor in (
        ("gpu_total_memory", "nv_gpu_memory_total_bytes", 1 / MEGABYTE),
        ("gpu_utilization", "nv_gpu_utilization", 100 / max(len(gpus), 1)),
        ("gpu_power_usage", "nv_gpu_power_usage", 1),
    ):
        if name in sums:
            values[tag] = sums[name] * factor
    return Gauges(values, gpus)


async def read(url: str | None) -> Gauges:
    """Nothing, if the server has no such page."""

    def fetch(url: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2) as response:
            return str(response.read(2**24).decode(errors="replace"))

    try:
        return parse(await asyncio.to_thread(fetch, url)) if url else Gauges()
    except (OSError, ValueError, HTTPException):
        return Gauges()
