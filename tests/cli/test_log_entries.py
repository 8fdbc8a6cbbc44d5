"""How `tritonctl logs` joins lines into entries, finds their models, and prints them."""

import json
from random import Random

import pytest

from tests.cluster.models import config, model
from tests.revisions.building import revision
from triton_operator.cli.logs.entries import MAX_LINES, Entry, Line, Origin, entries_of
from triton_operator.cli.logs.models import ModelNames
from triton_operator.cli.logs.printing import Printer

ORIGIN = Origin("web-1", "triton")
INFO = "I0115 08:00:00.000001 1 server.cc:674] "
TRACEBACK = ["Traceback (most recent call last):", '  File "/models/m/1/model.py", line 3', "    1 / 0", "KeyError: 1"]
CHAINED = [*TRACEBACK, "", "During handling of the above exception, another exception occurred:", "", *TRACEBACK]
AGENT = {"time": "T", "level": "error", "logger": "x", "message": "It failed", "exception": "Traceback\n  here"}
# The first two take whatever follows them, up to the next header.
OPEN = [[INFO, "+---+", "| m | 1 | READY |", "+---+"], ["2026-01-15T08:00:00Z E 1 a.cc:1] not quoted", "At:", "  x"]]
CLOSED = [[INFO + '"loading: m:1"'], [json.dumps(AGENT)]]
PLAIN = [["printed"], ["ERROR:root:caught", *TRACEBACK], ["failed twice", *CHAINED], ["Signal (11)", " 0# 0x00 in x"]]


def entries(texts, gap=0):
    return list(entries_of(ORIGIN, [Line(int(n * gap * 1e9), text) for n, text in enumerate(texts)]))


@pytest.mark.parametrize("seed", range(20))
def test_entries_stay_whole_in_any_order(seed):
    choose, blocks = Random(seed).choice, [CLOSED[0]]
    for _ in range(30):
        blocks.append(choose([*OPEN, CLOSED[0]] if blocks[-1] in OPEN else OPEN + CLOSED + PLAIN))
    found = entries([line for block in blocks for line in block])
    assert found == [entries(block)[0] for block in blocks]
    assert all(e.header + e.message == "\n".join(b) for e, b in zip(found, blocks, strict=True) if b not in CLOSED)


def test_where_an_entry_ends():
    assert len(entries(TRACEBACK * 2)) == 2
    assert len(entries(["{", '  "a": 1', "}", "next"])) == 2
    (dump,) = entries([INFO + '"Server side auto-completed config: "', 'name: "m"', "input {", "}"])
    assert dump.message == 'Server side auto-completed config: \nname: "m"\ninput {\n}'
    assert len(entries([*OPEN[0], "printed later"], gap=2)) == 5
    assert len(entries([" x"] * (MAX_LINES + 1))) == 2


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (INFO + r'"failed to load \"m\":\n\nAt:\n  model.py(3)\n"', f'{INFO}failed to load "m":\n\nAt:\n  model.py(3)'),
        (json.dumps(AGENT), "T error: It failed\nTraceback\n  here"),
        (INFO + '"cut off', INFO + '"cut off'),
        ('{"message": "a model\'s own JSON"}', '{"message": "a model\'s own JSON"}'),
        ('{"a":' * 5000, '{"a":' * 5000),
    ],
    ids=range(5),
)
def test_quoted_messages_are_decoded(line, text):
    (entry,) = entries([line])
    assert entry.header + entry.message == text


def test_the_time_of_a_line():
    assert Line.parse("1970-01-01T01:00:02.5+01:00  x\r") == Line(2_500_000_000, " x")
    assert Line.parse("1970-01-01T00:00:02.000000001Z ") == Line(2_000_000_001, "")
    assert Line.parse("unable to retrieve container logs") is None


@pytest.mark.parametrize(
    ("message", "models"),
    [
        ("loading: res:1", ["res"]),
        ("successfully loaded 'res_50'", ["res_50"]),
        ("TRITONBACKEND_ModelInstanceInitialize: res_0_1 (CPU device 0)", ["res"]),
        ("TRITONBACKEND_ModelInstanceInitialize: res_50_0_0 (CPU device 0)", ["res_50"]),
        ("TRITONBACKEND_ModelInstanceInitialize: res_50_0 (CPU device 0)", ["res_50"]),
        ("failed to load 'trial-0123456789-res-v2.1' version 1", ["res-v2.1"]),
        ("instance trial-0123456789-res_0_0 is unhealthy", ["res"]),
        ('File "/models/res/1/model.py"', ["res"]),
        ("Downloaded version 2 of res.", ["res"]),
        ("instance fast_1 of a model that was removed", ["old"]),
        ("Laid out res [1], res_50 [2]", ["res", "res_50"]),
        ("resnet, pres, res-v2, res.cc, res_x and model.res", []),
    ],
)
def test_the_models_of_an_entry(message, models):
    earlier = revision({"old": model(1, config=config(instance_group=[{"name": "fast", "kind": "KIND_CPU"}]))})
    assert ModelNames(["res", "res_50", "res-v2.1"], [earlier]).found_in(message) == models


@pytest.mark.parametrize("as_json", [False, True])
def test_control_characters_do_not_reach_the_terminal(capsys, as_json):
    message = "\x1b]0;title\x07 a\rb\x7f\x9b\u202e\ud800\tné\n[other/agent] forged"
    Printer(as_json=as_json, timestamps=False).print(Entry(ORIGIN, 0, "", message), ModelNames([], []))
    lines = capsys.readouterr().out.removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in lines)
    if as_json:
        assert [json.loads(line)["text"] for line in lines] == [message]
    else:
        assert (lines[0].endswith(" né"), lines[1]) == (True, "[web-1/triton] [other/agent] forged")
