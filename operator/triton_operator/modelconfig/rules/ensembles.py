"""Rules for an ensemble's own config: what it may not have, and whether data flows from its inputs to its outputs."""

from collections import defaultdict
from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, ModelConfig
from triton_operator.modelconfig.rules.view import ModelView, suggest_name

STEPS = ("ensemble_scheduling", "step")


def check(model: ModelView) -> Iterator[Finding]:
    if not model.is_ensemble:
        return
    yield from _settings(model)
    steps = model.config.ensemble_scheduling.step
    for index, step in enumerate(steps):
        for field in ("model_name", "input_map", "output_map"):
            if not getattr(step, field):
                message = f"{step_label(index, step)} has no {field}, which every step needs. Add it."
                yield model.error("ensemble-step", (*STEPS, index), message)
    if steps:
        yield from _flow(model)


def step_label(index: int, step: Message) -> str:
    return f"step[{index}] ({step.model_name})" if step.model_name else f"step[{index}]"


def runnable_steps(config: ModelConfig) -> list[int]:
    """Return the indexes of the steps whose inputs get produced, in an order in which they can run."""
    steps = config.ensemble_scheduling.step
    waiting = [set(step.input_map.values()) for step in steps]
    readers = defaultdict(list)
    for index, tensors in enumerate(waiting):
        for tensor in tensors:
            readers[tensor].append(index)
    order = [index for index, tensors in enumerate(waiting) if not tensors]
    ready = [tensor.name for tensor in config.input]
    ready += [tensor for index in order for tensor in steps[index].output_map.values()]
    while ready:
        tensor = ready.pop()
        for index in readers.pop(tensor, ()):
            waiting[index].discard(tensor)
            if not waiting[index]:
                order.append(index)
                ready.extend(steps[index].output_map.values())
    return order


def _settings(model: ModelView) -> Iterator[Finding]:
    config = model.config
    if config.platform != "ensemble":
        cause = "ensemble_scheduling is set, but the platform is not ensemble."
        fix = 'Write platform: "ensemble" and no backend, or remove the steps.'
        yield model.error("ensemble-platform", ("ensemble_scheduling",), f"{cause} {fix}")
        return
    if not config.ensemble_scheduling.step:
        has_scheduling = config.HasField("ensemble_scheduling")
        yield model.error(
            "ensemble-step" if has_scheduling else "ensemble-platform",
            ("ensemble_scheduling",) if has_scheduling else ("platform",),
            f"the platform is ensemble, but there is no {'step in ' * has_scheduling}ensemble_scheduling. "
            "Add a step for each model of the pipeline.",
        )
    for field, _ in config.ListFields():
        if field.name in ("backend", "instance_group", "optimization", "model_warmup"):
            cause = f"an ensemble only routes requests, so it cannot have {field.name}."
            fix = "Remove it here, and set it on the members."
            yield model.error("ensemble-setting", (field.name,), f"{cause} {fix}")


def _flow(model: ModelView) -> Iterator[Finding]:
    config = model.config
    steps = config.ensemble_scheduling.step
    inputs = [tensor.name for tensor in config.input]
    outputs = [tensor.name for tensor in config.output]
    read = {tensor for step in steps for tensor in step.input_map.values()}
    writers: dict[str, str] = {}

    def error(at: FieldPath, message: str) -> Finding:
        return model.error("ensemble-flow", at, message)

    for at, label, tensor in _map_entries(config, "output_map"):
        if tensor in writers:
            yield error(at, f'the tensor "{tensor}" is written twice, by {writers[tensor]} and by {label}. Rename one.')
        elif tensor not in read and tensor not in outputs:
            cause = f'{label} writes the tensor "{tensor}", which nothing reads.'
            fix = "Take it out of output_map, pass it to a step, or make it an output of the ensemble."
            yield error(at, f"{cause} {fix}")
        writers.setdefault(tensor, label)
    known = dict.fromkeys([*inputs, *writers])
    unwritten = [entry for entry in _map_entries(config, "input_map") if entry[2] not in known]
    for at, label, tensor in unwritten:
        yield error(
            at,
            f'{label} reads the tensor "{tensor}", which is never produced: it is not an input of the ensemble, '
            f"and no step writes it. {suggest_name(tensor, known)}",
        )
    for index, name in enumerate(inputs):
        if name not in read and name not in writers:
            yield error(("input", index), f'no step reads the input "{name}". Put it in an input_map, or remove it.')
    for index, name in enumerate(outputs):
        if name not in known:
            fix = "Put it in an output_map, or remove it"
            yield error(("output", index), f'no step writes the output "{name}". {fix}.')
    if not unwritten:
        yield from _cycles(model)


def _cycles(model: ModelView) -> Iterator[Finding]:
    steps = model.config.ensemble_scheduling.step
    blocked = sorted(set(range(len(steps))) - set(runnable_steps(model.config)))
    if blocked:
        yield model.error(
            "ensemble-flow",
            (*STEPS, blocked[0]),
            f"{', '.join(step_label(index, steps[index]) for index in blocked)} can never run, so what "
            "depends on it is never produced: the steps form a cycle, in which one waits for its own output. "
            "Feed it from an ensemble input or an earlier step.",
        )


def _map_entries(config: ModelConfig, side: str) -> Iterator[tuple[FieldPath, str, str]]:
    """Yield the field, a label and the tensor's name for each entry of every step's input_map or output_map."""
    for index, step in enumerate(config.ensemble_scheduling.step):
        for key, tensor in sorted(getattr(step, side).items()):
            yield (*STEPS, index, side, key), f'"{key}" of {step_label(index, step)}', tensor
