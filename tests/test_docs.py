"""Checks that the docs' links work, that their manifests are valid, and that troubleshooting covers every reason."""

import ast
import re
from pathlib import Path

import pytest

from tests.cli.commands import lint

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CAMEL_CASE = re.compile(r"([A-Z][a-z]+)+")
COPIED_FROM_A_JOB = {"BackoffLimitExceeded", "DeadlineExceeded"}
ONLY_CONDITION_TYPES = {"Available", "Reconciling"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """The target and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_and_anchors_exist(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert [page for page in PAGES[1:] if page not in linked] == []


@each_page
def test_whole_manifests_pass_lint(page):
    manifests = re.findall(r"```yaml\n(apiVersion: triton-operator.*?)```", page.read_text(), re.DOTALL)
    assert [finding for manifest in manifests for finding in lint(stdin=manifest)] == []


def name_of(node):
    return getattr(node, "id", "") or getattr(node, "attr", "")


def is_message(node):
    if isinstance(node, ast.JoinedStr):
        return any(" " in part.value for part in node.values if isinstance(part, ast.Constant))
    return len(str(node.value).split()) > 2 if isinstance(node, ast.Constant) else name_of(node) == "message"


def is_condition_type(node):
    return isinstance(node, ast.Constant) and node.value in ("Ready", "Reconciling", "Stalled")


def reason_expressions(node):
    """The children of a node that are named `reason`, follow a condition's type, or come just before a message."""
    match node:
        case ast.keyword(arg="reason", value=value):
            return [value]
        case ast.Assign(targets=[ast.Name(id="reason") | ast.Tuple(elts=[ast.Name(id="reason"), *_])], value=value):
            return [value]
        case ast.Call(args=[first, *_], keywords=[ast.keyword(arg="warning")]):
            return [first]
        case ast.Call(args=items) | ast.Tuple(elts=items):
            return [
                item
                for before, item, after in zip([None, *items], items, [*items[1:], None], strict=False)
                if isinstance(item, ast.Constant | ast.Name | ast.Attribute)
                and (is_condition_type(before) or is_message(after))
            ]
    return []


def camel_case_strings(nodes):
    values = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return set(filter(CAMEL_CASE.fullmatch, values))


def reasons_in(nodes):
    """Reasons are plain strings all over the operator, so they are recognised by how they are used."""
    used = [part for node in nodes for expression in reason_expressions(node) for part in ast.walk(expression)]
    names = set(filter(str.isupper, map(name_of, used)))
    constants = [node.value for node in nodes if isinstance(node, ast.Assign) and name_of(node.targets[0]) in names]
    return camel_case_strings(used + constants)


def test_troubleshooting_has_every_reason_in_the_code_and_no_other():
    files = (ROOT / "operator").rglob("*.py")
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    first_cells = re.findall(r"^\| (`.*?`) \|", prose(ROOT / "docs/troubleshooting.md"), re.MULTILINE)
    documented = {reason for cell in first_cells for reason in re.findall(r"`([A-Z]\w+)`", cell)}

    found = reasons_in(nodes) - ONLY_CONDITION_TYPES
    assert len(found) > 60, "the search no longer recognises how reasons are written"
    assert sorted(found - documented) == []
    assert sorted(documented - camel_case_strings(nodes) - COPIED_FROM_A_JOB) == []
