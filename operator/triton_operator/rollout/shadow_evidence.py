"""What the counts of a shadow trial say, as numbers for the decision and in words for the user."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product

from triton_operator.api.base import seconds, shorten
from triton_operator.api.shadow import Compare, Difference, ShadowCounts, ShadowSpec
from triton_operator.api.status import Counters
from triton_operator.revisions.comparison import DEFAULT_THRESHOLD
from triton_operator.revisions.shadow import changed_versions
from triton_operator.revisions.trial import hidden_name
from triton_operator.rollout import analysis
from triton_operator.rollout.desired import DesiredState

MAX_LENGTH = 3000
EXPLAIN_AFTER = 10.0  # The proxy takes a few seconds to start, and to join the Service.
BYPASSED = 10  # The proxy is being passed by if it sees less than its share of the requests, divided by this.
_ROUNDING = 1e-9

_DIFFERENCES = {
    "error": "were errors; the serving revision had none",
    "timeout": "did not come in time, so the candidate seems to hang",
    "nan": "had NaN in {}; the serving revision had none",
    "infinity": "had infinity in {}; the serving revision had none",
    "missing": "lacked the output {}, which the serving revision gave",
    "extra": "had the output {}, which the serving revision did not give",
    "type": "had another type in {} than the serving revision's",
    "rank": "had another rank in {} than the serving revision's",
    "shape": "had another shape in {} than the serving revision's, in a dimension that its config fixes",
}
_SKIPPED = {
    "refused": "both revisions refused them",
    "busy": "the proxy dropped their copies to keep up",
    "size": "they were too large to copy",
    "sharedMemory": "they use shared memory",
    "sequence": "they were not part of a whole sequence on one gRPC stream",
    "streaming": "their stream was older than the trial, or also had a decoupled model's requests",
    "generate": "they used the generate endpoint",
    "lost": "their copies were lost",
}
_BYPASS = (
    "The servers get requests on connections that do not lead through the proxy. A connection or stream that is kept "
    "open stays with its pod, and so does a client under sessionAffinity. Have some clients connect again"
)


def hidden_counters(desired: DesiredState) -> list[Counters]:
    """How often the changed versions of each changed model have run under its hidden name."""
    candidate, last_good, found = desired.rollout.candidate, desired.rollout.last_good, []
    for pod, name in product(desired.selected, desired.shadow.changed):
        if candidate and last_good and pod.server and (new := candidate.model(name)) and (old := last_good.model(name)):
            served = pod.server.models.get(hidden := hidden_name(candidate.id, name), {})
            calls = sum(served[n].successes + served[n].failures for n in changed_versions(new, old) if n in served)
            found.append(Counters(pod=pod.name, model=hidden, successes=calls))
    return found


class Evidence:
    """The counts, by the models whose requests are copied."""

    def __init__(self, desired: DesiredState, counts: Mapping[str, ShadowCounts]) -> None:
        self.desired, self._plan, self._attempt = desired, desired.shadow, desired.rollout.attempt
        self.policy = desired.rollout.spec.rollout.shadow or ShadowSpec()
        self.counts = {name: counts.get(name, ShadowCounts()) for name in self._plan.copied}

    def _callers(self, changed: str) -> list[str]:
        return [name for name, reached in self._plan.copied.items() if changed in reached]

    def _since_start(self, model: str, counters: list[Counters]) -> int:
        return analysis.sample(model, counters, self._attempt.baseline if self._attempt else []).requests

    def _compared(self, changed: str) -> int:
        """A caller may call it for only some requests, or pin an unchanged version, so Triton's count is a limit."""
        assert self._attempt is not None
        calls = self._since_start(hidden_name(self._attempt.revision, changed), self._hidden_counters)
        total = sum(self.counts[name].compared for name in self._callers(changed))
        return max(self.counts.get(changed, ShadowCounts()).compared, min(total, calls))

    @cached_property
    def _hidden_counters(self) -> list[Counters]:
        return hidden_counters(self.desired)

    def _values_compared(self, name: str) -> int:
        counts, outputs = self.counts[name].values_compared, self.policy.compare[name].outputs
        return min(counts.get(each, 0) for each in outputs) if outputs else max(counts.values(), default=0)

    @cached_property
    def _lacking_requests(self) -> dict[str, int]:
        return self._short_of({name: self._compared(name) for name in self._plan.changed})

    @cached_property
    def _lacking_values(self) -> dict[str, int]:
        return self._short_of(
            {name: self._values_compared(name) for name in self.counts if name in self.policy.compare}
        )

    def _short_of(self, counts: Mapping[str, int]) -> dict[str, int]:
        return {name: self.policy.requests - count for name, count in counts.items() if count < self.policy.requests}

    @property
    def lacking(self) -> bool:
        return bool(self._lacking_requests or self._lacking_values)

    def limit_of(self, name: str) -> int:
        """How many of the model's requests the proxy should have compared, for none to be lacking."""
        more = (self._lacking_requests.get(changed, 0) for changed in self._plan.copied[name])
        return self.counts[name].compared + max(self._lacking_values.get(name, 0), *more)

    @property
    def has_timed_out(self) -> bool:
        return any(each.kind == "timeout" for counts in self.counts.values() for each in counts.differences)

    @property
    def differs_beyond_values(self) -> bool:
        return any(each.kind != "values" for counts in self.counts.values() for each in counts.differences)

    @cached_property
    def failures(self) -> list[str]:
        """A sentence for each difference that fails the candidate."""
        return [
            f"{name}: {self._describe(name, each)}."
            for name, counts in self.counts.items()
            for each in counts.differences
            if each.kind != "values" or self._is_over_limit(name, each)
        ]

    def _is_over_limit(self, name: str, values: Difference) -> bool:
        """Before all requests have come, it is over only if the rest could not make up for it."""
        total = max(self.counts[name].values_compared.get(values.output, 0), self.policy.requests)
        return values.answers > (1 - self.policy.compare.get(name, Compare()).min_agreement) * total + _ROUNDING

    def _describe(self, name: str, difference: Difference) -> str:
        counts, output = self.counts[name], difference.output
        if difference.kind != "values":
            return f"{difference.answers} of {counts.compared} answers {_DIFFERENCES[difference.kind].format(output)}"
        compare, total = self.policy.compare.get(name, Compare()), counts.values_compared.get(output, 0)
        share = f"minAgreement is {compare.min_agreement:g}"
        return f"{difference.answers} of {total} answers {_disagreement(compare, output)}; {share}"

    @property
    def cannot_copy(self) -> str | None:
        cause = self.desired.observed.shadow.unsupported
        return f"no request can be copied, because {cause}" if cause else None

    @cached_property
    def unsupported(self) -> str | None:
        by_cause: dict[str, list[str]] = {}
        for name in self._plan.unsupported:
            by_cause.setdefault(self._plan.not_copied[name], []).append(name)
        causes = (f"{', '.join(names)} cannot be shadowed, because {cause}" for cause, names in by_cause.items())
        return "; ".join(causes) or None

    @cached_property
    def text(self) -> str:
        sentences = [*self.failures, *(each for name in self.counts for each in self._sentences(name))]
        sentences += [f"{self.unsupported}."] if self.unsupported else []
        for name in (name for name in self._plan.not_copied if name not in self._plan.unsupported):
            sentences.append(f"The requests for {name} are not copied, because {self._plan.not_copied[name]}.")
        if self._plan.excluded:
            sentences.append(f"Not compared, because of rollout.shadow.exclude: {', '.join(self._plan.excluded)}.")
        return shorten(" ".join(sentences), MAX_LENGTH)

    def _sentences(self, name: str) -> Iterator[str]:
        counts = self.counts[name]
        if counts.seen or counts.compared or not any(each.compared for each in self.counts.values()):
            yield f"{name}: {counts.compared} requests were compared, and {counts.differed} differed."
        if counts.answered:
            new, old = counts.candidate_milliseconds, counts.serving_milliseconds
            yield f"The candidate took {new:g} ms on average, and the serving revision {old:g} ms."
        for each in counts.differences:
            if each.kind == "values" and not self._is_over_limit(name, each):
                yield f"{self._describe(name, each)}."
        if refused := counts.compared - counts.answered - _count_of(counts, "error", "timeout"):
            yield f"The serving revision refused {refused} of them."
        for cause, count in sorted(counts.skipped.items()):
            yield f"{count} more were not compared, because {_SKIPPED.get(cause, 'of a newer proxy')}."

    @property
    def progress(self) -> str:
        """How far the model is that lacks the most requests, and why."""
        wanted, lacking = self.policy.requests, self._lacking_requests or self._lacking_values
        name = max(lacking, key=lacking.__getitem__)
        callers = self._callers(name) if self._lacking_requests else [name]
        seen = sum(self.counts[each].seen for each in callers)
        what = "requests" if self._lacking_requests else "comparisons of values"
        count = f"{name} has had {wanted - lacking[name]} of the {wanted} {what} that the shadow trial needs"
        since = self._attempt.holding_since or 0 if self._attempt else 0
        is_early = self.desired.observed.now < since + min(EXPLAIN_AFTER, seconds(self.policy.timeout))
        causes = () if is_early else self._causes(name, callers, seen)
        return ". ".join([f"{count}, and the proxy has seen {seen}", *causes])

    def _causes(self, name: str, callers: list[str], seen: int) -> Iterator[str]:
        observed, report = self.desired.observed, self.desired.observed.shadow.report
        if report is None:
            yield observed.shadow.why_silent or "The proxy has not started"
        elif not report.reaches_candidate:
            yield "The proxy cannot reach the candidate's pod. A NetworkPolicy must admit it to ports 8000 and 8001"
        elif report.is_overloaded:
            yield "The proxy has left the Service for a moment, because it was overloaded"
        elif causes := list(self._traffic_causes(name, callers, seen)):
            yield from causes
        elif report.pending:
            yield "Copies are waiting for the candidate"
        skipped = {cause for each in callers for cause in self.counts[each].skipped}
        yield from (f"Some were not compared, because {text}" for cause, text in _SKIPPED.items() if cause in skipped)

    def _traffic_causes(self, name: str, callers: list[str], seen: int) -> Iterator[str]:
        pods = self.desired.observed.pods
        served = self._since_start(name, analysis.counters(analysis.measured(pods, self._plan.changed), [name]))
        if not self._lacking_requests and (not seen or self.counts[name].compared > self._values_compared(name)):
            yield (
                "Values are compared only on requests for the model itself that both revisions answer, "
                "and only in outputs that the client asks for as numbers which suit the metric"
            )
        elif served > BYPASSED * (len(pods) + 1) * seen:
            yield _BYPASS
            if others := [each for each in self._plan.not_copied if each not in callers]:
                yield f"The requests for {', '.join(others)} are not copied"
        elif not (seen or served):
            yield "The servers have had no request for it either"
        elif self._lacking_requests and sum(self.counts[each].compared for each in callers) > self._compared(name):
            yield "Not all of those requests call a changed version of it"


def _count_of(counts: ShadowCounts, *kinds: str) -> int:
    return sum(each.answers for each in counts.differences if each.kind in kinds)


def _disagreement(compare: Compare, output: str) -> str:
    if compare.metric is None:
        return f"had values in {output} that were over {compare.tolerance:g} off the serving revision's"
    threshold = compare.threshold or DEFAULT_THRESHOLD[compare.metric]
    if compare.metric == "cosine":
        return f"had a cosine similarity under {threshold:g} with the serving revision's {output}"
    return f"shared under {threshold:.0%} of their top {compare.k} in {output} with the serving revision"
