"""Reading config.pbtxt: every spelling that should work, and a useful error for those that should not."""

import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triton_operator.modelconfig import (
    MAX_CONFIG_SIZE,
    ConfigError,
    ModelConfig,
    overlay,
    parse,
    read,
    to_dict,
    to_text,
)

TEXT = """# größe
backend: "python"
input [
  { name: "größe" data_type: TYPE_FP32 dims: [ -1, 4 ] },
  {
    name: "b"
    dims: 2
  }
]
parameters {
  value { string_value: "1" }
  key: "a"
}
"""


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("  ", "\t").encode(),
        TEXT.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("latin-1"),
        TEXT.encode().replace("# größe".encode(), "# größe".encode("latin-1")),
    ],
    ids=["crlf", "cr", "tabs", "nbsp", "bom", "utf16", "utf16-be", "utf16-no-bom", "latin1", "mixed"],
)
def test_line_endings_and_encodings_do_not_change_the_result(saved: bytes) -> None:
    assert read(saved) == read(TEXT)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("max_batch_size: 0x1F", {"max_batch_size": 31}),
        ("max_batch_size: 010", {"max_batch_size": 8}),
        ("max_batch_size: +1_000;", {"max_batch_size": 1000}),
        ("max_batch_size: 0, max_batch_size: 2", {"max_batch_size": 2}),
        ("input < dims: - 1 dims: [2] > output []", {"input": [{"dims": [-1, 2]}]}),
        ("instance_group: { kind: 1 passive: t }", {"instance_group": [{"kind": "KIND_GPU", "passive": True}]}),
        (r"""name: 'a#"' "\x41\101\u00e9\303\251\ud83d\ude00\n\d" """, {"name": 'a#"AAéé😀\n\\d'}),
        ('metric_tags [{key: "k" value: "1"}, {key: "k" value: "2"}]', {"metric_tags": {"k": "2"}}),
        (
            "sequence_batching { direct { minimum_slot_utilization: 1e-1f } }",
            {"sequence_batching": {"direct": {"minimum_slot_utilization": 0.1}}},
        ),
    ],
)
def test_every_syntax_that_triton_accepts(text: str, meaning: dict) -> None:
    assert to_dict(parse(text)) == meaning


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("maxBatchSize: 8", 1, "write max_batch_size"),
        ("instance_groups {}", 1, "Did you mean instance_group?"),
        ("dynamic_batching { instance_group {} }", 20, "belongs at the top level"),
        ("input { data_type: TYPE_FLOAT32 }", 20, "Write TYPE_FP32"),
        ("input { data_type: 99 }", 20, "Use one of"),
        ('max_batch_size: "8"', 17, "Only strings take quotes"),
        ("max_batch_size: 4294967296", 17, "to 2147483647"),
        ("max_batch_size: 09", 17, "octal"),
        ("max_batch_size 8", 16, "Add the colon"),
        ("max_batch_size: 1 max_batch_size: 1", 19, "given twice"),
        ("version_policy { all {} latest {} }", 25, "exclude each other"),
        ("input { dims: [1 2] }", 18, "Put a comma"),
        ("input { dims: [1,] }", 18, "ends in a comma"),
        ("input [ { dims: 1 ]", 19, 'Add the missing "}"'),
        ("input { dims: 1", 16, "the end of the file"),
        ("backend: python", 10, "quotes"),
        ('backend: "python', 10, "not closed"),
        (r'backend: "c:\users"', 10, "broken escape"),
        (r'backend: "\xff"', 10, "UTF-8"),
        ('parameters { key: "a" value: "b" }', 30, "string_value"),
        ("// note", 1, "Comments start with #"),
        ('{"backend": "python"}', 1, "not JSON"),
    ],
)
def test_an_error_has_line_column_and_fix(text: str, column: int, words: str) -> None:
    with pytest.raises(ConfigError) as caught:
        parse(f"# first line\n{text}")
    assert (caught.value.rule, caught.value.line, caught.value.column) == ("syntax", 2, column)
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("text", "placeholders"),
    [
        ('name: "${a}" max_batch_size: ${b} # ${commented}\ninput { dims: [${c}, ${b}] }', "${a}, ${b}, ${c}"),
        ("{% if gpu %}\nmax_batch_size: {{ size }}", "{% if gpu %}, {{ size }}"),
        ("max_batch_size: BATCH input { data_type: TYPE_FP32 dims: [-1, WIDTH] }", "BATCH, WIDTH"),
        ('input { name: "#n" data_type: TYPE_#T\n dims: [#width, 2] }', "#n, #T, #width"),
        ("max_batch_size: <size> input { dims: [@W@, $H, {d}] }", "<size>, @W@, $H, {d}"),
    ],
)
def test_a_template_is_reported_with_every_placeholder(text: str, placeholders: str) -> None:
    with pytest.raises(ConfigError) as caught:
        parse(text)
    assert caught.value.rule == "template"
    assert f": {placeholders}. " in caught.value.message


def test_fields_have_lines() -> None:
    document = read(TEXT)
    assert document.line(("input", 1, "dims")) == 7
    assert document.line(("input", 1, "data_type")) == 5
    assert document.line(("parameters", "a", "string_value")) == 11
    assert document.line(("output",)) is None


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("#" * (MAX_CONFIG_SIZE + 1), "too-large"),
        ("input {" * 100_000, "syntax"),
        ("input " + "[" * 100_000, "syntax"),
        ('name: "' + '\\"' * 400_000, "syntax"),
        ("max_batch_size: " + "9" * 500_000, "syntax"),
    ],
    ids=["size", "messages", "lists", "escapes", "digits"],
)
def test_huge_input_is_refused_with_a_short_message(text: str, rule: str) -> None:
    with pytest.raises(ConfigError) as caught:
        parse(text)
    assert caught.value.rule == rule
    assert len(caught.value.message) < 300


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.integers(0, len(TEXT)), st.integers(0, 5), st.binary(max_size=4) | st.text("{}[]\"'\\:,-#$x0\n").map(str.encode)
)
def test_damaged_text_is_read_or_refused_and_never_crashes(at: int, cut: int, junk: bytes) -> None:
    data = TEXT.encode()
    try:
        config = parse(data[:at] + junk + data[at + cut :])
    except ConfigError:
        return
    assert parse(to_text(config)) == config


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_any_string_survives_printing(text: str) -> None:
    config = overlay(ModelConfig(), {"name": text, "parameters": {text: {"string_value": text}}})
    assert parse(to_text(config).encode()) == config
