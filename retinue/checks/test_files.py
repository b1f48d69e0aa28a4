"""Which files are tests, and which of them a runner can be given by name."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck, Project
from retinue.repo.workspaces.rules import matching

DATA_FOLDERS = ("fixtures/", "__fixtures__/", "testdata/", "__snapshots__/")

_SCRIPTS = ("js", "jsx", "ts", "tsx", "[cm]js", "[cm]ts")
_NAMED_AS_TESTS = (
    *("test_*.py", "*_test.py", "tests.py", "*_test.go"),
    *(f"*.{kind}.{suffix}" for kind in ("test", "spec") for suffix in _SCRIPTS),
)
_USUAL_TEST_PATHS = (
    *("tests/", "test/", "__tests__/", "testdata/", "__snapshots__/"),
    *(*_NAMED_AS_TESTS, "*_spec.rb"),
)
_MOST_FILES = 500  # on one command line
_TEST = re.compile(
    rb"^[ \t]*(?:(?:async )?def test|func Test|#\[(?:\w+::)?test\b|@Test\b|(?:it|test)[.( ])", re.M
)
_SKIP = re.compile(
    rb"[.@](?:skip|Skip|xfail|expectedFailure|only\b|todo\b|Disabled|Ignore)|#\[ignore|\bxdescribe"
)
_ASSERTS = re.compile(rb"\b(?:assert\w*|expect\w*\b ?[(<]|pytest\.(?:raises|warns))|\.should\b")
_NOT_A_STATEMENT = (b"#", b"//", b"*", b"import ", b"from ", b"use ")
# As rustfmt writes it: the module ends at the first brace at the start of a line.
_RUST_TESTS = re.compile(rb"^#\[cfg\(test\)\]\s+(?:pub\S* )?mod \w+ \{.*?^\}", re.M | re.S)


def among_tests(check: CommandCheck, paths: Sequence[str]) -> list[str]:
    """The paths that hold tests or their data, by `newTests` or by convention."""
    found = {*matching(paths, check.new_tests), *matching(paths, _USUAL_TEST_PATHS)}
    return sorted(found)


def name_prefix(check: CommandCheck, project: Project) -> str:
    """What sets the names of a project's tests apart from those of the other projects."""
    return _folder(project) if check.projects else ""


def paths_in(check: CommandCheck, project: Project, paths: Iterable[str]) -> list[str]:
    """The paths that are this project's. One that is in no project's folder is everyone's."""
    folders = sorted(map(_folder, check.all_projects), key=len, reverse=True)
    own = _folder(project)
    return [p for p in paths if next((f for f in folders if p.startswith(f)), own) == own]


def runnable(
    check: CommandCheck, project: Project, paths: Sequence[str], report: JUnitReport | None
) -> list[str]:
    """The paths that `filesCommand` can take. The others are helpers or data of unknown tests."""
    if not project.files_command or len(paths) > _MOST_FILES:
        return []
    inside = [path for path in paths if path.startswith(_folder(project))]
    named = set(matching(inside, _NAMED_AS_TESTS)) - set(matching(inside, DATA_FOLDERS))
    return sorted(named.union(files_of(check, project, report.tests if report else (), inside)))


def files_of(
    check: CommandCheck, project: Project, tests: Iterable[str], paths: Iterable[str]
) -> list[str]:
    """The paths that these tests are named after, as a file or as a Python module."""
    prefix, folder, owners = name_prefix(check, project), _folder(project), set()
    for owner in {name.partition("::")[0] for name in tests if name.startswith(prefix)}:
        words = owner.removeprefix(prefix).split(".")
        owners |= {f"{folder}{'/'.join(words[: n + 1])}.py" for n in range(len(words))}
        owners.add(folder + owner.removeprefix(prefix))
    return [path for path in paths if path in owners]


def as_arguments(project: Project, paths: Iterable[str]) -> list[str]:
    relative = (path.removeprefix(_folder(project)) for path in paths)
    return [f"./{path}" if path.startswith(("-", "@")) else path for path in relative]


def loses_tests(before: bytes, after: bytes) -> bool:
    """Whether a file has fewer tests, or skips more, as far as its text shows."""
    tests, skips = (
        [len(form.findall(text)) for text in (before, after)] for form in (_TEST, _SKIP)
    )
    return tests[1] < tests[0] or skips[1] > skips[0]


def lost_assertions(versions: Mapping[str, tuple[bytes, bytes]]) -> list[str]:
    """The files that had a line with an assertion which none of the files has any more."""
    before = {path: _assertions(old) for path, (old, _) in versions.items()}
    after = sum((_assertions(new) for _, new in versions.values()), Counter[bytes]())
    lost = sum(before.values(), Counter[bytes]()) - after
    return [path for path, lines in before.items() if lines & lost]


def _assertions(source: bytes) -> Counter[bytes]:
    """Without the spaces, quotes and semicolons that a formatter may change."""
    lines = (line.strip() for line in source.splitlines() if _ASSERTS.search(line))
    statements = (line for line in lines if not line.startswith(_NOT_A_STATEMENT))
    return Counter(line.translate(None, b" \t'\";") for line in statements)


def inline_tests(source: bytes) -> bytes:
    """The test modules of a Rust file."""
    return b"\n".join(_RUST_TESTS.findall(source))


def with_tests_of(source: bytes, other: bytes) -> bytes:
    """A Rust file with the test modules of another version of it."""
    return _RUST_TESTS.sub(b"", source) + b"\n" + inline_tests(other) + b"\n"


def _folder(project: Project) -> str:
    folder = posixpath.normpath(project.folder)
    return "" if folder == "." else f"{folder}/"
