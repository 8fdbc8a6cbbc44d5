"""Rules for the dynamic batcher (sizes, priorities, queues) and the sequence batcher (controls, implicit state)."""

from collections.abc import Iterator, Sequence

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, dotted, enum_name, pb
from triton_operator.modelconfig.rules.files import data_file
from triton_operator.modelconfig.rules.view import ModelView, fits, shape

_DYNAMIC = ("dynamic_batching",)
_SEQUENCE = ("sequence_batching",)
_FALSE_TRUE_FIELDS = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def check(model: ModelView) -> Iterator[Finding]:
    if model.config.HasField("dynamic_batching"):
        sizes = model.config.dynamic_batching.preferred_batch_size
        yield from _preferred_sizes(model, _DYNAMIC, sizes)
        if not sizes:
            yield from _never_batches(model)
        yield from _priorities(model)
        yield from _ordering(model)
    yield from _sequence_batching(model)


def _preferred_sizes(model: ModelView, at: FieldPath, sizes: Sequence[int]) -> Iterator[Finding]:
    """Triton checks these before auto-completion, so a max_batch_size of 0 counts as 0."""
    limit = model.config.max_batch_size
    at = (*at, "preferred_batch_size")
    if sizes and min(sizes) < 1:
        yield model.error("preferred-batch-size", at, f"{dotted(at)} has {min(sizes)}. Use only positive sizes.")
    if sizes and max(sizes) > max(limit, 0):
        cause = f"{dotted(at)} has {max(sizes)}, but max_batch_size is {limit}."
        fix = f"Set max_batch_size to at least {max(sizes)}, or remove that size."
        yield model.error("preferred-batch-size", at, f"{cause} {fix}")


def _never_batches(model: ModelView) -> Iterator[Finding]:
    config = model.config
    batcher = config.dynamic_batching
    # Queue limits, priorities and ordering are reasons to have the batcher without any batches.
    settings = {field.name for field, _ in batcher.ListFields()} - {"max_queue_delay_microseconds"}
    takes_no_batches = config.max_batch_size == 0 and not model.may_start_batching
    if takes_no_batches or (config.max_batch_size == 1 and not settings):
        cause = f"dynamic_batching is on, but max_batch_size is {config.max_batch_size}, so Triton never forms a batch."
        fix = "Set max_batch_size above 1, with dims that leave out the batch dimension, or remove dynamic_batching."
        yield model.warning("never-batches", _DYNAMIC, f"{cause} {fix}")


def _priorities(model: ModelView) -> Iterator[Finding]:
    batcher = model.config.dynamic_batching
    levels = batcher.priority_levels
    if not levels:
        for field in ("default_priority_level", "priority_queue_policy"):
            if getattr(batcher, field):
                message = f"{field} has no effect without priority_levels. Set priority_levels, or remove it."
                yield model.warning("priority-level", (*_DYNAMIC, field), message)
        return
    fix = f"outside the {levels} priority_levels. Use a level from 1 to {levels}."
    if not 1 <= batcher.default_priority_level <= levels:
        message = f"default_priority_level is {batcher.default_priority_level}, {fix}"
        yield model.error("priority-level", (*_DYNAMIC, "default_priority_level"), message)
    for level in sorted(batcher.priority_queue_policy):
        if not 1 <= level <= levels:
            message = f"priority_queue_policy has the key {level}, {fix}"
            yield model.error("priority-level", (*_DYNAMIC, "priority_queue_policy", str(level)), message)


def _ordering(model: ModelView) -> Iterator[Finding]:
    batcher = model.config.dynamic_batching
    if not batcher.preserve_ordering:
        return
    if batcher.priority_levels > 1:
        cause = f"preserve_ordering allows only one priority level, but priority_levels is {batcher.priority_levels}."
        fix = "Remove one of the two."
        yield model.error("preserve-ordering", (*_DYNAMIC, "preserve_ordering"), f"{cause} {fix}")
    policies: dict[FieldPath, pb.ModelQueuePolicy] = {("default_queue_policy",): batcher.default_queue_policy}
    for level in sorted(batcher.priority_queue_policy):
        policies["priority_queue_policy", str(level)] = batcher.priority_queue_policy[level]
    for at, policy in policies.items():
        if policy.default_timeout_microseconds and policy.timeout_action == pb.ModelQueuePolicy.DELAY:
            cause = f"{dotted(at)} has timeout_action DELAY, which reorders requests, but preserve_ordering is on."
            fix = "Use REJECT, or remove preserve_ordering."
            yield model.error("preserve-ordering", (*_DYNAMIC, *at, "timeout_action"), f"{cause} {fix}")


def _sequence_batching(model: ModelView) -> Iterator[Finding]:
    batcher = model.config.sequence_batching
    yield from _preferred_sizes(model, (*_SEQUENCE, "oldest"), batcher.oldest.preferred_batch_size)
    share = batcher.direct.minimum_slot_utilization
    if share < 0 or share > 1:
        message = f"minimum_slot_utilization is {share:g}, but it is a fraction of the slots. Use 0 to 1."
        yield model.error("slot-utilization", (*_SEQUENCE, "direct", "minimum_slot_utilization"), message)
    yield from _controls(model)
    yield from _states(model)


def _controls(model: ModelView) -> Iterator[Finding]:
    names: set[str] = set()
    input_of_kind: dict[str, str] = {}
    for index, tensor in enumerate(model.config.sequence_batching.control_input):
        at = (*_SEQUENCE, "control_input", index)
        if not tensor.name:
            yield model.error("sequence-control", at, f"control_input[{index}] has no name. Add its input's name.")
        elif tensor.name in names:
            message = f'control_input "{tensor.name}" is listed twice. Give each signal an input of its own.'
            yield model.error("sequence-control", at, message)
        names.add(tensor.name)
        for position, control in enumerate(tensor.control):
            kind, here = enum_name(control, "kind"), (*at, "control", position)
            if kind in input_of_kind:
                message = f'{kind} is carried twice, by "{input_of_kind[kind]}" and by "{tensor.name}". Keep one.'
                yield model.error("sequence-control", here, message)
            input_of_kind.setdefault(kind, tensor.name)
            for error in _control_errors(control):
                yield model.error("sequence-control", here, f'{kind} of "{tensor.name}" {error}')


def _control_errors(control: Message) -> Iterator[str]:
    pairs = [name for name in _FALSE_TRUE_FIELDS if getattr(control, name)]
    if control.kind == pb.ModelSequenceBatching.Control.CONTROL_SEQUENCE_CORRID:
        if pairs:
            yield f"has {pairs[0]}, but it carries an ID and not a flag. Remove {pairs[0]}."
        if (given := enum_name(control, "data_type")) not in _ID_TYPES:
            yield f"has data_type {given}, which cannot hold an ID. Use one of: {', '.join(_ID_TYPES)}."
    elif not pairs:
        yield f"gives no values for false and true. Add one of {', '.join(_FALSE_TRUE_FIELDS)}, such as [0, 1]."
    elif len(pairs) > 1:
        yield f"has both {pairs[0]} and {pairs[1]}. Keep the one of the input's type."
    elif (count := len(getattr(control, pairs[0]))) != 2:
        yield f"has {count} entries in {pairs[0]}. Give exactly 2: false, then true."


def _states(model: ModelView) -> Iterator[Finding]:
    initialized: set[str] = set()
    for index, state in enumerate(model.config.sequence_batching.state):
        if not state.initial_state:
            continue
        at: FieldPath = (*_SEQUENCE, "state", index, "initial_state")
        label = f'the initial_state of "{state.input_name}"'
        if len(state.initial_state) > 1 or state.input_name in initialized:
            yield model.error("sequence-state", at, f"{label} is given more than once. Keep one.")
        initialized.add(state.input_name)
        initial = state.initial_state[0]
        for error in _initial_state_errors(state, initial):
            yield model.error("sequence-state", (*at, 0), f"{label} {error}")
        if initial.HasField("data_file"):
            path = f"initial_state/{initial.data_file}"
            yield from data_file(model, "sequence-state", (*at, 0, "data_file"), label, path, initial)


def _initial_state_errors(state: Message, initial: Message) -> Iterator[str]:
    if not initial.name:
        yield "has no name. Add one."
    if initial.data_type != state.data_type:
        wanted = enum_name(state, "data_type")
        yield f"has data_type {enum_name(initial, 'data_type')}, but the state has {wanted}. Use {wanted}."
    if -1 in initial.dims:
        yield f"has dims {shape(initial.dims)}, but must have a fixed size. Put a number in place of each -1."
    elif not fits(initial.dims, state.dims):
        yield f"has dims {shape(initial.dims)}, but the state has {shape(state.dims)}. Make them agree."
    if not initial.WhichOneof("state_data"):
        yield "has no data. Add zero_data: true, or a data_file."
