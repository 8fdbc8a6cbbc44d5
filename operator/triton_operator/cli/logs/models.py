"""Which models a log entry is about. Triton's entries have no such field, so the names in the text decide."""

import re
from collections.abc import Iterable, Mapping

from triton_operator.revisions.revision import Revision

_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_HIDDEN_NAME = re.compile(r"^trial-[0-9a-f]{10}-")
_NUMBER = re.compile(r"_[0-9]+$")


class ModelNames:
    """All names that a resource's models have had. With all of them known, `resnet_50` is no instance of `resnet`."""

    def __init__(self, models: Iterable[str], revisions: Iterable[Revision]) -> None:
        stored = [model for revision in revisions for model in revision.models]
        self.known = {*models, *(model.name for model in stored)}
        self._groups: Mapping[str, str] = {
            group.name: model.name for model in stored for group in model.parsed.instance_group if group.name
        }

    def found_in(self, message: str) -> list[str]:
        return sorted({model for word in set(_WORD.findall(message)) if (model := self._model_of(word))})

    def _model_of(self, word: str) -> str | None:
        """An instance is named GROUP_NUMBER, and a group MODEL or MODEL_NUMBER by default. The longest name wins."""
        name = _HIDDEN_NAME.sub("", word.rstrip("."))
        group = _NUMBER.sub("", name)
        known = (each for each in (word, name, group, _NUMBER.sub("", group)) if each in self.known)
        return next(known, self._groups.get(group) if group != name else None)
