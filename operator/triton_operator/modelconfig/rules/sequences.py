"""The sequence batcher: control signals, strategies and implicit state."""

from collections.abc import Iterator

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, Message, enum_name, pb
from triton_operator.modelconfig.rules.batching import preferred_sizes
from triton_operator.modelconfig.rules.datafiles import data_file
from triton_operator.modelconfig.rules.subject import Subject, fits, shape

_AT = ("sequence_batching",)
_PAIRS = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def check(model: Subject) -> Iterator[Finding]:
    batcher = model.config.sequence_batching
    yield from preferred_sizes(model, (*_AT, "oldest"), batcher.oldest.preferred_batch_size)
    share = batcher.direct.minimum_slot_utilization
    if share < 0 or share > 1:
        yield model.error(
            "slot-utilization",
            (*_AT, "direct", "minimum_slot_utilization"),
            f"minimum_slot_utilization is {share:g}, but it is a share of the slots. Use 0 to 1.",
        )
    yield from _controls(model)
    yield from _states(model)


def _controls(model: Subject) -> Iterator[Finding]:
    names: set[str] = set()
    carriers: dict[str, str] = {}
    for index, tensor in enumerate(model.config.sequence_batching.control_input):
        at = (*_AT, "control_input", index)
        if not tensor.name:
            yield model.error(
                "sequence-control", at, f"control_input[{index}] has no name. Name the input that gets it."
            )
        elif tensor.name in names:
            yield model.error(
                "sequence-control",
                at,
                f'control_input "{tensor.name}" is listed twice. Give each signal an input of its own.',
            )
        names.add(tensor.name)
        for position, control in enumerate(tensor.control):
            kind, here = enum_name(control, "kind"), (*at, "control", position)
            if kind in carriers:
                yield model.error(
                    "sequence-control",
                    here,
                    f'{kind} is carried twice, by "{carriers[kind]}" and by "{tensor.name}". Keep one.',
                )
            carriers.setdefault(kind, tensor.name)
            for problem in _signal_problems(control):
                yield model.error("sequence-control", here, f'{kind} of "{tensor.name}" {problem}')


def _signal_problems(control: Message) -> Iterator[str]:
    pairs = [name for name in _PAIRS if getattr(control, name)]
    if control.kind == pb.ModelSequenceBatching.Control.CONTROL_SEQUENCE_CORRID:
        if pairs:
            yield f"has {pairs[0]}, but it carries an ID and not a flag. Remove {pairs[0]}."
        if (given := enum_name(control, "data_type")) not in _ID_TYPES:
            yield f"has data_type {given}, which cannot hold an ID. Use one of: {', '.join(_ID_TYPES)}."
    elif not pairs:
        yield f"gives no values for false and true. Add one of {', '.join(_PAIRS)}, such as [0, 1]."
    elif len(pairs) > 1:
        yield f"has both {pairs[0]} and {pairs[1]}. Keep the one of the input's type."
    elif (count := len(getattr(control, pairs[0]))) != 2:
        yield f"has {count} entries in {pairs[0]}. Give exactly 2: false, then true."


def _states(model: Subject) -> Iterator[Finding]:
    started: set[str] = set()
    for index, state in enumerate(model.config.sequence_batching.state):
        if not state.initial_state:
            continue
        at: FieldPath = (*_AT, "state", index, "initial_state")
        label = f'the initial_state of "{state.input_name}"'
        if len(state.initial_state) > 1 or state.input_name in started:
            yield model.error("sequence-state", at, f"{label} is given more than once. Keep one.")
        started.add(state.input_name)
        initial = state.initial_state[0]
        for problem in _initial_problems(state, initial):
            yield model.error("sequence-state", (*at, 0), f"{label} {problem}")
        if initial.HasField("data_file"):
            path = f"initial_state/{initial.data_file}"
            yield from data_file(model, "sequence-state", (*at, 0, "data_file"), label, path, initial)


def _initial_problems(state: Message, initial: Message) -> Iterator[str]:
    if not initial.name:
        yield "has no name. Add one."
    if initial.data_type != state.data_type:
        wanted = enum_name(state, "data_type")
        yield f"has data_type {enum_name(initial, 'data_type')}, but the state has {wanted}. Use {wanted}."
    if -1 in initial.dims:
        yield f"has dims {shape(initial.dims)}, but must be of one size. Put a number in place of each -1."
    elif not fits(initial.dims, state.dims):
        yield f"has dims {shape(initial.dims)}, but the state has {shape(state.dims)}. Make them agree."
    if not initial.WhichOneof("state_data"):
        yield "has no data. Add zero_data: true, or a data_file."
