"""Adds up the results for one model."""

from collections import Counter

from triton_operator.api.checks import MAX_NAME_LENGTH
from triton_operator.api.shadow import MAX_OUTPUTS, Difference, ShadowCounts
from triton_operator.shadow.judging import Result


class Tally:
    """The counts of one model, which go on from those of an earlier proxy."""

    def __init__(self, earlier: ShadowCounts) -> None:
        self.seen, self.compared = earlier.seen, earlier.compared
        self._answered, self._differed = earlier.answered, earlier.differed
        self._differences = Counter({(each.kind, each.output): each.answers for each in earlier.differences})
        self._values_compared, self._skipped = Counter(earlier.values_compared), Counter(earlier.skipped)
        self._serving = earlier.serving_milliseconds * earlier.answered
        self._candidate = earlier.candidate_milliseconds * earlier.answered

    @property
    def has_timed_out(self) -> bool:
        return ("timeout", "") in self._differences

    def add(self, result: Result) -> None:
        if result.skipped:
            self._skipped[result.skipped] += 1
            return
        self.compared += 1
        self._differed += bool(result.differences)
        self._differences.update({(kind, output[:MAX_NAME_LENGTH]) for kind, output in result.differences})
        self._values_compared.update({output[:MAX_NAME_LENGTH] for output in result.values_compared})
        if result.seconds:
            self._answered += 1
            self._serving += result.seconds[0] * 1000
            self._candidate += result.seconds[1] * 1000

    def counts(self) -> ShadowCounts:
        """Of a model with very many outputs, those that differed most often are kept."""
        differences = [
            Difference(kind=kind, output=output, answers=count)
            for (kind, output), count in self._differences.most_common()
        ]
        of_values = [each for each in differences if each.kind == "values"][:MAX_OUTPUTS]
        outputs = list(dict.fromkeys([*(each.output for each in of_values), *self._values_compared]))[:MAX_OUTPUTS]
        return ShadowCounts(
            seen=self.seen,
            compared=self.compared,
            answered=self._answered,
            differed=self._differed,
            differences=[each for each in differences if each.kind != "values"][:MAX_OUTPUTS] + of_values,
            values_compared={name: self._values_compared[name] for name in outputs},
            skipped=dict(self._skipped),
            serving_milliseconds=round(self._serving / max(self._answered, 1), 2),
            candidate_milliseconds=round(self._candidate / max(self._answered, 1), 2),
        )
