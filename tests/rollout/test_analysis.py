"""Evaluating a candidate by Triton's counters."""

import pytest

from triton_operator.api.rollout import Analysis
from triton_operator.api.status import Counters
from triton_operator.protocol.server_state import ServedVersion, ServerState
from triton_operator.rollout.analysis import Sample, TooFewRequests, counters, evaluate, sample
from triton_operator.rollout.pods import Pod

LIMITS = Analysis()  # 1% more errors, 1.5 times the latency, 100 requests


def served(successes, failures=0, milliseconds=1.0):
    return Sample(successes, failures, int(successes * milliseconds * 1e6))


def count(pod, successes, failures=0, nanoseconds=0, model="m"):
    return Counters(pod=pod, model=model, successes=successes, failures=failures, nanoseconds=nanoseconds)


def verdict(candidate, references, checks=0, hold_is_over=True):
    result = evaluate("m", LIMITS, candidate, references, checks=checks, hold_is_over=hold_is_over)
    return "TooFewRequests" if isinstance(result, TooFewRequests) else result and result.reason


VERDICTS = {
    "alike": (served(100), [served(100)], None),
    "one request short": (served(99), [served(100)], "TooFewRequests"),
    "too few to fail": (served(0, 99), [served(100)], "TooFewRequests"),
    "errors at the limit": (served(99, 1), [served(100)], None),
    "errors over the limit": (served(98, 2), [served(100)], "ErrorRateTooHigh"),
    "errors that the last good revision has too": (served(90, 10), [served(90, 10)], None),
    "errors that a small reference has too": (served(90, 10), [served(45, 5), Sample()], "TooFewRequests"),
    "errors with nothing to compare": (served(0, 100), [Sample(), Sample()], "ErrorRateTooHigh"),
    "latency at the limit": (served(100, 0, 1.5), [served(100)], None),
    "latency over the limit": (served(100, 0, 1.6), [served(100)], "LatencyTooHigh"),
    "latency against a small reference": (served(100, 0, 9), [served(99)], "TooFewRequests"),
    "other pods come before earlier figures": (served(100, 0, 2), [served(100, 0, 2), served(900)], None),
    "earlier figures stand in": (served(100, 0, 2), [served(5, 0, 2), served(900)], "LatencyTooHigh"),
    "the last good revision answered nothing": (served(100), [served(0, 100)], "TooFewRequests"),
    "a new model's latency": (served(100, 0, 900), [], None),
    "a new model's errors": (served(90, 10), [], "ErrorRateTooHigh"),
}


@pytest.mark.parametrize(("candidate", "references", "expected"), VERDICTS.values(), ids=VERDICTS)
def test_verdict(candidate, references, expected):
    assert verdict(candidate, references) == expected


@pytest.mark.parametrize(("milliseconds", "expected"), [(3.0, None), (3.1, "LatencyTooHigh")])
def test_during_a_hold_only_twice_the_limit_fails(milliseconds, expected):
    assert verdict(served(100, 0, milliseconds), [served(100)], hold_is_over=False) == expected


def test_checks_are_no_traffic():
    result = evaluate("m", LIMITS, served(120), [served(100)], checks=30, hold_is_over=True)
    assert result == TooFewRequests("m has had 90 of the 100 requests that analysis needs")


def test_a_failure_gives_both_figures_and_the_limit():
    slow = evaluate("m", LIMITS, served(100, 0, 10), [served(100, 0, 2)], checks=0, hold_is_over=True)
    assert "10.0 ms a request, 5.0 times the last good revision's 2.0 ms; maxLatencyRatio is 1.5" in slow.message
    broken = evaluate("m", LIMITS, served(75, 25), [served(99, 1)], checks=0, hold_is_over=True)
    assert "failed 25 of 100 requests (25.0%), against 1.0%" in broken.message


SAMPLES = {
    "since then": ([count("p", 30, 3, 90)], [count("p", 10, 1, 20)], Sample(20, 2, 70)),
    "pods add up": ([count("p", 30), count("q", 5)], [count("p", 10)], Sample(25)),
    "a pod that has gone": ([count("p", 30)], [count("q", 10)], Sample(30)),
    "reset by a load": ([count("p", 4, 0, 8)], [count("p", 10, 0, 20)], Sample(4, 0, 8)),
    "reset, seen in the failures": ([count("p", 40, 0)], [count("p", 10, 1)], Sample(40)),
    "other models": ([count("p", 30), count("p", 7, model="n")], [count("p", 5, model="n")], Sample(30)),
}


@pytest.mark.parametrize(("now", "then", "expected"), SAMPLES.values(), ids=SAMPLES)
def test_sample(now, then, expected):
    assert sample("m", now, then) == expected


def test_counters_add_up_versions_and_skip_what_did_not_answer():
    versions = {n: ServedVersion("", successes=n, failures=2 * n, nanoseconds=3 * n) for n in (1, 2)}
    pods = [Pod("p", "", server=ServerState("", {"m": versions, "other": versions})), Pod("silent", "")]
    assert counters(pods, ["m", "absent"]) == [count("p", 3, 6, 9)]
