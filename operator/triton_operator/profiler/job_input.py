"""How the controller and a profiling Job communicate, since the Job has no Kubernetes credentials.

The Job reads its input from a ConfigMap. It logs a line for each step, and its results as the last line.
"""

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.api.profile import ProfileSpec
from triton_operator.profiler.config import plan

FORMAT = 1
STEP_LINE = "step: "
RESULTS_LINE = "results: "


class JobInput(Record):
    """Everything that a profiling Job needs to know, as it is stored in the Job's ConfigMap."""

    format: int = FORMAT
    spec: ProfileSpec
    revision: str
    cpu: bool
    fetch_timeout: float = Field(alias="patience")  # seconds that the download may go without progress
    examples: dict[str, str] = Field(default_factory=dict)  # by model: the inputs of its first check, in JSON

    def plan(self) -> plan.ProfilePlan:
        return plan.read("analyzerConfig", self.spec.analyzer_config, cpu=self.cpu, in_pod=True)


def last_line(log: str, start: str) -> str | None:
    return next((line.removeprefix(start) for line in reversed(log.split("\n")) if line.startswith(start)), None)
