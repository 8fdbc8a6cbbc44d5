"""Rules that compare an ensemble with its members, which are the models that its steps run.

Getting this wrong is costly: Triton answers OK to the load of a member that no longer fits, and unloads the
ensemble that was serving.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, pb
from triton_operator.modelconfig.rules.ensembles import STEPS, runnable_steps, step_label
from triton_operator.modelconfig.rules.view import ModelView, fits, shape, suggest_name


@dataclass(frozen=True)
class _Declaration:
    """A tensor as it is declared by one of the models that read or write it."""

    model: ModelView
    label: str
    data_type: int
    dims: tuple[int, ...] | None

    @property
    def full_shapes(self) -> list[tuple[int, ...]]:
        """The shape including any batch dimension. If the backend decides that, it is given with and without."""
        plain, batched = self.dims or (), (-1, *(self.dims or ()))
        if self.model.config.max_batch_size > 0:
            return [batched]
        return [plain, batched] if self.model.may_start_batching else [plain]


def check(ensemble: ModelView, models: Mapping[str, ModelView]) -> Iterator[Finding]:
    config = ensemble.config
    first: dict[str, _Declaration] = {}  # This has the first declaration of each tensor.
    for side in ("input", "output"):
        for tensor in getattr(config, side):
            dims = tuple(tensor.reshape.shape) if tensor.HasField("reshape") else tuple(tensor.dims) or None
            first.setdefault(tensor.name, _Declaration(ensemble, f"the ensemble's {side}", tensor.data_type, dims))
    for index, step in enumerate(config.ensemble_scheduling.step):
        at, label = (*STEPS, index), step_label(index, step)
        if member := models.get(step.model_name):
            yield from _member(ensemble, member, step, at, label, models)
            yield from _names(ensemble, member, step, at, label)
            yield from _tensors(ensemble, member, step, at, first)
        elif step.model_name and (ensemble.context.managed or ensemble.context.complete):
            where = "spec.models" if ensemble.context.managed else "the repository"
            cause = f'step[{index}] runs the model "{step.model_name}", which is not in {where}.'
            fix = "Add it there, or correct the name."
            yield ensemble.error("ensemble-member", (*at, "model_name"), f"{cause} {fix}")
    yield from _streams(ensemble, models)


def _member(
    ensemble: ModelView, member: ModelView, step: Message, at: FieldPath, label: str, models: Mapping[str, ModelView]
) -> Iterator[Finding]:
    if ensemble.name in _reached_from(member, models):
        message = f"{label} leads back to this ensemble, so neither can load first. Remove the cycle."
        yield ensemble.error("ensemble-member", (*at, "model_name"), message)
    limit, wanted = member.config.max_batch_size, ensemble.config.max_batch_size
    if 0 < limit < wanted:
        cause = f"max_batch_size is {wanted}, but the member {member.name} takes batches of only {limit}."
        fix = "Lower it here, or raise it there."
        yield ensemble.error("ensemble-batch-size", ("max_batch_size",), f"{cause} {fix}")
    pinned, loaded = step.model_version, member.versions
    if pinned != -1 and (pinned not in loaded if loaded else pinned <= 0):
        version = f"version {pinned}" if pinned else "version 0, which is the default when there is no model_version"
        has = f"loads only {', '.join(map(str, loaded))}" if loaded else "is unlikely to have it"
        yield ensemble.error_if(
            bool(loaded) or pinned < 0,
            "ensemble-version",
            (*at, "model_version"),
            f"{label} asks for {version}, but {member.name} {has}. Use model_version: -1 for its newest, or "
            "have it load that version.",
        )


def _reached_from(start: ModelView, models: Mapping[str, ModelView]) -> set[str]:
    reached, pending = {start.name}, [start]
    while pending:
        for step in pending.pop().config.ensemble_scheduling.step:
            if step.model_name in models and step.model_name not in reached:
                reached.add(step.model_name)
                pending.append(models[step.model_name])
    return reached


def _names(ensemble: ModelView, member: ModelView, step: Message, at: FieldPath, label: str) -> Iterator[Finding]:
    for side in ("input", "output"):
        declared = [tensor.name for tensor in getattr(member.config, side)]
        mapped = getattr(step, f"{side}_map")
        for key in sorted(mapped):
            if declared.count(key) > 1:
                mismatch = f"declares twice. Remove one from {member.name}."
            elif key in declared or (not declared and member.may_gain_tensors):
                continue
            else:
                swapped = mapped[key] in declared and mapped[key] not in mapped
                fix = "Swap key and value: the key is the member's name for it."
                mismatch = f"does not have. {fix if swapped else suggest_name(key, declared)}"
            message = f'{label} maps the {side} "{key}", which {member.name} {mismatch}'
            yield ensemble.error_if(not member.may_gain_tensors, "ensemble-mapping", (*at, f"{side}_map", key), message)
    for tensor in member.config.input:
        if not tensor.optional and tensor.name not in step.input_map:
            cause = f'{label} maps nothing to the input "{tensor.name}", which {member.name} needs.'
            fix = "Add it to input_map, or make it optional there."
            yield ensemble.error("ensemble-mapping", (*at, "input_map"), f"{cause} {fix}")


def _tensors(
    ensemble: ModelView, member: ModelView, step: Message, at: FieldPath, first: dict[str, _Declaration]
) -> Iterator[Finding]:
    """Like Triton, compare each declaration of a tensor with the first one."""
    for side in ("input", "output"):
        mapped = getattr(step, f"{side}_map")
        for tensor in getattr(member.config, side):
            if tensor.name not in mapped:
                continue
            label = f'{side} "{tensor.name}" of {member.name}'
            declaration = _Declaration(member, label, tensor.data_type, tuple(tensor.dims) or None)
            name = mapped[tensor.name]
            for mismatch in _mismatches(first.setdefault(name, declaration), declaration):
                message = f'the tensor "{name}" has {mismatch}'
                yield ensemble.error("ensemble-tensor", (*at, f"{side}_map", tensor.name), message)


def _mismatches(one: _Declaration, other: _Declaration) -> Iterator[str]:
    if one.data_type and other.data_type and one.data_type != other.data_type:
        types = (f"{pb.DataType.Name(each.data_type)} as {each.label}" for each in (one, other))
        yield f"two data types: {', and '.join(types)}. Make them equal."
    if one.dims is None or other.dims is None or fits(one.dims, other.dims):
        return
    if not any(fits(a, b) for a in one.full_shapes for b in other.full_shapes):
        shapes = (f"{shape(each.full_shapes[0])} as {each.label}" for each in (one, other))
        yield f"two shapes: {', and '.join(shapes)}, counting batch dimensions. Make the dims agree."


def _streams(ensemble: ModelView, models: Mapping[str, ModelView]) -> Iterator[Finding]:
    """A decoupled step starts a stream of its own, and Triton cannot pair up the tensors of two streams."""
    steps = ensemble.config.ensemble_scheduling.step
    if any(step.model_name not in models for step in steps):
        return
    streams = {tensor.name: "the request itself" for tensor in ensemble.config.input}

    def mixed(at: FieldPath, what: str, tensors: list[str]) -> Iterator[Finding]:
        origins = sorted({streams[tensor] for tensor in tensors if tensor in streams})
        if len(origins) > 1:
            cause = f"{what} come from different streams: {' and '.join(origins)}."
            fix = "Triton cannot pair them up. Pass them all through the same decoupled model."
            yield ensemble.error("ensemble-decoupled", at, f"{cause} {fix}")

    for index in runnable_steps(ensemble.config):
        step, label = steps[index], step_label(index, steps[index])
        inputs = sorted(step.input_map.values())
        yield from mixed((*STEPS, index, "input_map"), f"the inputs of {label}", inputs)
        inner = (models[name] for name in _reached_from(models[step.model_name], models))
        decoupled = any(not m.is_ensemble and m.config.model_transaction_policy.decoupled for m in inner)
        stream = f"the decoupled {label}" if decoupled or not inputs else streams[inputs[0]]
        for tensor in step.output_map.values():
            streams.setdefault(tensor, stream)
    yield from mixed(("output",), "the ensemble's outputs", [tensor.name for tensor in ensemble.config.output])
