"""Which fields differ between two JSON values, such as two specs or two configs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from triton_operator.modelconfig import FieldPath, dotted


class Change(NamedTuple):
    """One field that differs. A value of None means that the field is absent."""

    path: FieldPath  # An item of a list is named by its `name` if all have one, and else by its index.
    old: Any
    new: Any

    @property
    def field(self) -> str:
        return dotted(self.path)


def changes(old: Any, new: Any, path: FieldPath = ()) -> Iterator[Change]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if (key in old) != (key in new) and old.get(key) is new.get(key):  # In a pod template, null is a value.
                yield Change((*path, key), *("null" if key in each else None for each in (old, new)))
            yield from changes(old.get(key), new.get(key), (*path, key))
    elif (before := _by_name(old)) is not None and (after := _by_name(new)) is not None:
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield Change(path, list(before), list(after))
        yield from changes(before, after, path) if before or after else [Change(path, old, new)]
    elif _are_objects(old) and _are_objects(new) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, (*path, index))
    elif (old is None or new is None) and isinstance(only := old or new, dict) and only and "name" not in only:
        yield from changes(old or {}, new or {}, path)
    else:
        yield Change(path, old, new)


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _by_name(value: Any) -> dict[str, Any] | None:
    items = [] if value is None else value
    if not (_are_objects(items) and all(isinstance(item.get("name"), str) for item in items)):
        return None
    named = {item["name"]: item for item in items}
    return named if len(named) == len(items) else None
