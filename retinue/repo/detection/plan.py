"""What is guessed for one project of a repository."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from retinue.repo.detection.scripts import Call, quoted


@dataclass(frozen=True)
class Tests:
    """One test command. The fields are the check's keys of the same names."""

    command: str
    junit: str | None = None
    files_command: str | None = None
    folder: str = "."


@dataclass(frozen=True)
class Runtime:
    """Python or Node, of which a sandbox has one version for all projects."""

    name: str
    package: str  # on conda-forge
    versions: Sequence[str]  # those that the project allows, in order of preference
    source: str


@dataclass
class Plan:
    """The first five fields are those of `workspace.install`."""

    tools: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    outer_inputs: list[str] = field(default_factory=list)  # more inputs, as paths from the top
    runtime: Runtime | None = None
    tests: list[Tests] = field(default_factory=list)  # more than one in a workspace
    for_tests: list[str] = field(default_factory=list)  # tools that only `tests` needs
    run_for_tests: list[str] = field(
        default_factory=list
    )  # install commands that only `tests` needs
    test_paths: list[str] = field(default_factory=list)  # gitignore patterns
    lint: list[Call] = field(default_factory=list)
    launcher: tuple[str, ...] = ()  # of the project's programs
    covers: list[str] = field(default_factory=list)  # folders that are no projects of their own
    guesses: list[str] = field(default_factory=list)  # for a person: each guess and its source
    left_out: list[str] = field(default_factory=list)  # for a person: what will not be checked

    def as_of(self, day: date | None, line: str, option: str, pins: Sequence[str] = ()) -> str:
        """An install command that prefers `pins`, and releases from before `day` (with `option`).

        It falls back, since an index may have no dates, and a patch may need a newer release.
        """
        self.guesses += [f"installed with {pin}, the newest that CI tests with" for pin in pins]
        if day:
            self.guesses.append(
                f"installed with releases from before {day}, as the commit is older"
            )
        pinned = " ".join([line, *map(shlex.quote, pins)])
        tries = [f"{pinned} {option}={day}T00:00:00Z" if day else pinned, pinned, line]
        return " || ".join(dict.fromkeys(tries))

    def in_folder(self, folder: str, *, own_path: bool) -> "Plan":
        """This plan, for a project that is in `folder`.

        With `own_path` its commands put its programs first, since another project has some too.
        """
        first = "".join(f'export PATH="$PWD/{each}:$PATH"; ' for each in self.path if own_path)

        def within(path: str) -> str:
            return joined(folder, path)

        def installing(line: str) -> str:
            return (
                f"(cd {quoted(folder)} || exit; {first}{line})" if folder != "." else first + line
            )

        def first_from(inner: str) -> str:
            return first.replace("$PWD/", "$PWD/" + "../" * (inner.count("/") + (inner != ".")))

        def testing(tests: Tests) -> Tests:
            start = first_from(tests.folder)
            files_command = tests.files_command and start + tests.files_command
            return Tests(start + tests.command, tests.junit, files_command, within(tests.folder))

        def linting(call: Call) -> Call:
            before = first_from(call.folder)
            return replace(call, folder=within(call.folder), before=before, launcher=self.launcher)

        label = "" if folder == "." else f"{folder}/: "
        return replace(
            self,
            run=list(map(installing, self.run)),
            inputs=patterns_in(folder, self.inputs)
            + [f"/{path}" for path in self.outer_inputs if not path.startswith(".")],
            path=list(map(within, self.path)),
            tests=list(map(testing, self.tests)),
            test_paths=patterns_in(folder, self.test_paths),
            lint=list(map(linting, self.lint)),
            guesses=[label + guess for guess in self.guesses],
            left_out=[label + line for line in self.left_out],
        )


def joined(folder: str, path: str) -> str:
    return path if folder == "." else folder if path == "." else f"{folder}/{path}"


def patterns_in(folder: str, patterns: Sequence[str]) -> list[str]:
    """gitignore patterns of a folder, as seen from the top."""
    if folder == ".":
        return list(patterns)
    top = "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", folder)
    return [f"{top}{each}" if each[0] == "/" else f"{top}/**/{each}" for each in patterns]
