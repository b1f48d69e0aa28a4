"""Reading a JUnit XML report."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal
from xml.etree import ElementTree

from pydantic import Field

from retinue.core.records.record import Record
from retinue.core.records.text import cut
from retinue.core.redaction import redact

Status = Literal["passed", "skipped", "failed"]

_WORST_LAST = ("skipped", "passed", "failed")
_MOCHA_HOOK = re.compile(r'"(before|after) (all|each)" hook')
_SCRIPT_FILE = re.compile(r"\S+\.[cm]?[jt]sx?")
_RUNNER_FRAME = re.compile(r"^ +at .*(?:node_modules/|node:).*\n?", re.MULTILINE)
_DETAIL_BYTES = 6_000


class BadReport(Exception):
    """The message completes the sentence "the report ..."."""


class JUnitReport(Record):
    """Each test's status, by `classname::name`."""

    tests: dict[str, Status] = Field(default_factory=dict)
    # Entries of `tests` that stand for a file, package or suite that did not load or run. Such an
    # entry goes away once that is fixed. The value is how the names of its tests start, or None
    # if the report does not tell.
    groups: dict[str, str | None] = Field(default_factory=dict)
    details: dict[str, str] = Field(default_factory=dict, exclude=True)  # why each test failed

    def having(self, *statuses: Status) -> list[str]:
        return [name for name, status in self.tests.items() if status in statuses]


def parse_report(xml: bytes) -> JUnitReport:
    try:
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadReport(f"is not well-formed XML: {error}") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise BadReport(f"is not JUnit XML: it starts with <{root.tag[:50]}>, not <testsuites>")
    tests: dict[str, Status] = {}
    groups: dict[str, str | None] = {}
    details: dict[str, str] = {}
    repeats = Counter[str]()
    for case, suite, path in _cases(root):
        classname, title = case.get("classname", ""), case.get("name", "")
        if classname == "test":  # Node gives every test this class, and does not name its file
            title = " > ".join([*path, title])
            repeats[title] += 1
            title += f" ({repeats[title]})" if repeats[title] > 1 else ""
        name, status = redact(f"{classname}::{title}"), _status(case)
        if status != "passed" and (group := _group(case, suite)):
            name, groups[group[0]] = group
        # A name may repeat, as when a test fails and then its teardown does too.
        tests[name] = max(status, tests.get(name, status), key=_WORST_LAST.index)
        if status == "failed":
            details.setdefault(name, _detail(case))
    parents = {name[: at.start()] for name in tests for at in re.finditer(" > ", name)}
    for name in parents & tests.keys():  # Vitest: a `describe` block whose hook failed
        if tests[name] == "failed":
            groups[name] = name
    return JUnitReport(tests=tests, groups=groups, details=details)


def _cases(
    root: ElementTree.Element,
) -> Iterator[tuple[ElementTree.Element, ElementTree.Element, tuple[str, ...]]]:
    """Each test, its suite, and the names of the suites around it."""
    todo = [(root, tuple[str, ...]())]
    while todo:
        suite, path = todo.pop()
        yield from ((case, suite, path) for case in suite.iterfind("testcase"))
        inner = [each for each in suite if each.tag != "testcase"]
        todo += [(each, (*path[-20:], each.get("name", ""))) for each in reversed(inner)]


def _detail(case: ElementTree.Element) -> str:
    problem = next(child for child in case if child.tag in ("failure", "error"))
    text = (problem.text or "").strip() or problem.get("message", "")
    return _RUNNER_FRAME.sub("", cut(redact(text), _DETAIL_BYTES)).strip()


def _status(case: ElementTree.Element) -> Status:
    """A test that passed when it was retried has only <flakyFailure>, and counts as passed."""
    tags = {child.tag for child in case}
    if case.find("skipped[@type='todo']") is not None:
        return "skipped"  # Node runs these, and ignores their failures
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def _group(case: ElementTree.Element, suite: ElementTree.Element) -> tuple[str, str | None] | None:
    """The entry's name and the start of its tests' names, if it stands for a group of tests."""
    classname, name, suite_name = case.get("classname", ""), case.get("name", ""), suite.get("name")
    if any(child.get("message") in ("collection failure", "collection skipped") for child in case):
        module = f"{classname}.{name}".removeprefix(".")  # pytest
        return module, module
    if name == "TestMain":  # gotestsum
        return f"{suite_name}::{name}", suite_name
    if classname == "Test suite failed to run":  # Jest
        return name, None
    if classname == name == suite_name:  # Vitest
        return name, name
    if suite_name == "vitest unhandled errors":
        return f"{classname}::{name}", ""
    if hook := _MOCHA_HOOK.search(name):
        return f"{classname}::{name}", None if hook[1] == "before" else ""
    if classname == "test" and _SCRIPT_FILE.fullmatch(name):  # node --test
        return name, None
    return None
