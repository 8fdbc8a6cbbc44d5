"""The dynamic batcher: preferred sizes, priorities and queue policies."""

from collections.abc import Iterator, Sequence

from triton_operator.modelconfig.findings import Finding
from triton_operator.modelconfig.proto import FieldPath, dotted, pb
from triton_operator.modelconfig.rules.subject import Subject

_AT = ("dynamic_batching",)


def check(model: Subject) -> Iterator[Finding]:
    if not model.config.HasField("dynamic_batching"):
        return
    sizes = model.config.dynamic_batching.preferred_batch_size
    yield from preferred_sizes(model, _AT, sizes)
    if not sizes:
        yield from _never_batches(model)
    yield from _priorities(model)
    yield from _ordering(model)


def preferred_sizes(model: Subject, at: FieldPath, sizes: Sequence[int]) -> Iterator[Finding]:
    """Triton checks these before auto-completion, so a max_batch_size of 0 counts as 0."""
    limit = model.config.max_batch_size
    at = (*at, "preferred_batch_size")
    if sizes and min(sizes) < 1:
        yield model.error(
            "preferred-batch-size", at, f"{dotted(at)} has {min(sizes)}, but must be positive. Remove it."
        )
    if sizes and max(sizes) > max(limit, 0):
        yield model.error(
            "preferred-batch-size",
            at,
            f"{dotted(at)} has {max(sizes)}, but max_batch_size is {limit}. Set max_batch_size to at least "
            f"{max(sizes)}, or remove that size.",
        )


def _never_batches(model: Subject) -> Iterator[Finding]:
    config = model.config
    batcher = config.dynamic_batching
    # Queue limits, priorities and ordering are reasons to have the batcher without any batches.
    settings = {field.name for field, _ in batcher.ListFields()} - {"max_queue_delay_microseconds"}
    takes_no_batches = config.max_batch_size == 0 and not model.may_start_batching
    if takes_no_batches or (config.max_batch_size == 1 and not settings):
        yield model.warning(
            "never-batches",
            _AT,
            f"dynamic_batching is on, but max_batch_size is {config.max_batch_size}, so Triton never forms "
            "a batch. Set max_batch_size above 1, with dims that leave out the batch dimension, or remove "
            "dynamic_batching.",
        )


def _priorities(model: Subject) -> Iterator[Finding]:
    batcher = model.config.dynamic_batching
    levels = batcher.priority_levels
    if not levels:
        for field in ("default_priority_level", "priority_queue_policy"):
            if getattr(batcher, field):
                yield model.warning(
                    "priority-level",
                    (*_AT, field),
                    f"{field} has no effect without priority_levels. Set priority_levels, or remove it.",
                )
        return
    mend = f"outside the {levels} priority_levels. Use a level from 1 to {levels}."
    if not 1 <= batcher.default_priority_level <= levels:
        yield model.error(
            "priority-level",
            (*_AT, "default_priority_level"),
            f"default_priority_level is {batcher.default_priority_level}, {mend}",
        )
    for level in sorted(batcher.priority_queue_policy):
        if not 1 <= level <= levels:
            yield model.error(
                "priority-level",
                (*_AT, "priority_queue_policy", str(level)),
                f"priority_queue_policy has the key {level}, {mend}",
            )


def _ordering(model: Subject) -> Iterator[Finding]:
    batcher = model.config.dynamic_batching
    if not batcher.preserve_ordering:
        return
    if batcher.priority_levels > 1:
        yield model.error(
            "preserve-ordering",
            (*_AT, "preserve_ordering"),
            f"preserve_ordering allows only one priority level, but priority_levels is "
            f"{batcher.priority_levels}. Remove one of the two.",
        )
    policies: dict[FieldPath, pb.ModelQueuePolicy] = {("default_queue_policy",): batcher.default_queue_policy}
    for level in sorted(batcher.priority_queue_policy):
        policies["priority_queue_policy", str(level)] = batcher.priority_queue_policy[level]
    for at, policy in policies.items():
        if policy.default_timeout_microseconds and policy.timeout_action == pb.ModelQueuePolicy.DELAY:
            yield model.error(
                "preserve-ordering",
                (*_AT, *at, "timeout_action"),
                f"{dotted(at)} has timeout_action DELAY, which reorders requests, but preserve_ordering is "
                "on. Use REJECT, or remove preserve_ordering.",
            )
