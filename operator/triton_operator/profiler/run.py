"""Profile each model of a plan in turn. One that cannot be profiled costs the others nothing."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator.profiler import ProfileError
from triton_operator.profiler.checkpoint import Checkpoint
from triton_operator.profiler.conclusion import conclude
from triton_operator.profiler.config.plan import ProfilePlan
from triton_operator.profiler.config.tasks import Search, Task
from triton_operator.profiler.hosts.base import Host
from triton_operator.profiler.hosts.repository import members_of
from triton_operator.profiler.load.crew import Crew
from triton_operator.profiler.measurements import Lab, ProfileProgress
from triton_operator.profiler.results import ModelResult
from triton_operator.profiler.rig import Rig, family_of
from triton_operator.profiler.search import guided, listed, members
from triton_operator.triton.client import TritonError


@dataclass(frozen=True)
class ProfileRun:
    plan: ProfilePlan
    host: Host
    checkpoints: Path
    watch: Callable[[ProfileProgress], None]
    fresh: bool = False
    files: Mapping[str, str] = field(default_factory=dict)  # input-data that came as text
    examples: Mapping[str, str] = field(default_factory=dict)  # by model: a request that it is known to answer

    async def outcomes(self) -> AsyncIterator[ModelResult]:
        models = list(self.plan.config.profile_models) or self.host.uncalled_models()
        if not models:
            raise ProfileError("the repository has no models. Name a folder of model folders.")
        crew = Crew()
        try:
            await crew.hire(1)  # it starts while the server does
            for model in models:
                began = time.monotonic()
                yield (await self._guarded(self.plan.task(model), crew)).replace(seconds=time.monotonic() - began)
        finally:
            await crew.dismiss()

    async def _guarded(self, task: Task, crew: Crew) -> ModelResult:
        self.watch(ProfileProgress(task.model, "loading its own config"))
        try:
            return await self._profile(task, crew)
        except BaseException as error:
            await crew.dismiss()  # its requests would keep the model from being put back
            if isinstance(error, OSError):
                return ModelResult(
                    model=task.model, goal=task.goal, error=f"{error}. Check the path, and the free space."
                )
            if isinstance(error, ProfileError | TritonError):
                return ModelResult(model=task.model, goal=task.goal, error=str(error))
            raise
        finally:
            await self.host.release()

    async def _profile(self, task: Task, crew: Crew) -> ModelResult:
        family = await family_of(task, self.host)
        if (stray := task.swept.keys() - family.keys()) and len(self.plan.config.profile_models) == 1:
            others = ", ".join(list(family)[:-1]) or "it has none"
            raise ProfileError(f"the config lists variants of {min(stray)}, which is no member. Name one of: {others}.")
        rig = Rig(task, self.host, crew, family, self.plan.config.perf_analyzer_timeout)
        key = await rig.open(self.files, self.examples.get(task.model))
        checkpoint = Checkpoint(self.checkpoints / f"tritonctl-{key}.jsonl" if key else None, fresh=self.fresh)
        lab = Lab(task, rig, checkpoint, self.watch)
        await search(lab, self.plan)
        outcome = conclude(lab)
        notes = [] if key else ["A run cannot resume unless model_repository names a copy of the server's files."]
        notes += [f"The listed variants of {model} were left out, since it is no member." for model in sorted(stray)]
        if checkpoint.reused:
            notes.append(f"{checkpoint.reused} measurements are from an earlier run; --fresh takes them again.")
        return outcome.replace(notes=[*outcome.notes, *notes], gpus=rig.gpus)


async def search(lab: Lab, plan: ProfilePlan) -> None:
    task, family = lab.task, lab.bench.completed
    variants = task.variants(list(family))
    named = {task.model, *task.callees, *(member for config in family.values() for member in members_of(config))}
    tunable = [model for model, config in family.items() if model in named and config.instance_group]
    if variants or task.search is Search.LISTED:
        await listed.search(lab, variants, plan.config)
    elif tunable != [task.model]:
        await members.search(lab, tunable, plan.config)
    elif task.search is Search.BRUTE:
        await listed.search(lab, listed.grid(lab), plan.config)
    else:
        await guided.search(lab, plan.config)
