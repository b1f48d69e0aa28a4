"""The graph's keys that describe a check."""

import shlex
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, StrictBool, Tag
from pydantic.json_schema import SkipJsonSchema

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Address, Commands, Filled, Milliseconds, Name
from retinue.core.records.concerns import ConcernKind

CHECK_KINDS = ("contains", "matches", "jsonSchema", "ref", "command")
FILES = "{files}"  # in `filesCommand`


class _Check(Part):
    waive: tuple[ConcernKind, ...] = Field(
        (),
        description="Kinds of concern that do not make a patch invalid.",
        exclude_if=lambda kinds: not kinds,
    )


class ContainsCheck(_Check):
    """Passes if the worker's reply contains some text."""

    contains: Filled = Field(description="Text that the worker's reply must contain.")


class MatchesCheck(_Check):
    """Passes if the worker's reply matches a regular expression."""

    matches: Filled = Field(description="A regular expression to search the worker's reply for.")


class SchemaCheck(_Check):
    """Passes if the worker's reply is JSON that fits a schema."""

    json_schema: dict[str, Any] = Field(description="A schema for the worker's reply, as JSON.")


class RefCheck(_Check):
    """Calls a check function that the host has registered."""

    ref: Name = Field(description="The name of a check that the host has registered.")


def _base_or_patterns(value: object) -> object:
    patterns = isinstance(value, list | tuple) and all(
        isinstance(each, str) and each.strip() for each in value
    )
    if value != "base" and not patterns:
        raise ValueError('must be "base", or a list of patterns such as ["*::test_flaky"]')
    return value


class Project(Part):
    """How to run the tests of one project of a repository."""

    command: Filled = Field(description="Must exit 0 in a fresh sandbox, on the worker's patch.")
    folder: Address = Field(".", description="Where the command runs, and `junit` is found.")
    junit: Address | None = Field(
        None, description="The JUnit report that the command writes. Each test is then judged."
    )
    files_command: Filled | None = Field(
        None, description="Like `command`, but runs only the test files in place of {files}."
    )


class CommandCheck(Project, _Check):
    """Passes if a command succeeds on the worker's patch."""

    projects: tuple[Project, ...] = Field((), description="More projects, whose tests also run.")
    lint: Commands = Field(
        (), description="Commands that must also exit 0, unless they fail on the base."
    )
    protect: tuple[Filled, ...] = Field((), description="gitignore patterns that may not change.")
    allow: tuple[Filled, ...] | None = Field(
        None, description="gitignore patterns outside which nothing may change."
    )
    timeout_ms: Milliseconds = 600_000
    on_base: Literal["fail", "pass", "skip"] | None = Field(
        None,
        description="What the check must do on the base, before any model call. "
        "Unset: it may pass or fail there, but must be able to run.",
    )
    allow_empty: StrictBool = Field(False, description="Accept a patch that changes nothing.")
    protect_existing: tuple[Filled, ...] = Field(
        (), description="gitignore patterns: such files may be added, but not changed or deleted."
    )
    may_fail: Annotated[
        tuple[Filled, ...] | Literal["base"], BeforeValidator(_base_or_patterns)
    ] = Field((), description="Globs on classname::name, or `base` for tests that fail there.")
    must_pass: tuple[Filled, ...] = Field(
        (), description="Globs on classname::name, of tests that must exist and pass."
    )
    new_tests: tuple[Filled, ...] = Field(
        (), description="gitignore patterns. The patch's changes there, alone, must fail a test."
    )

    @property
    def all_projects(self) -> tuple[Project, ...]:
        return (self, *self.projects)

    def commands(self, *, without: tuple[str, ...] = ()) -> tuple[str, ...]:
        """Each test and linter command, as it is typed at the top of the repository."""
        tests = (
            each.command
            if each.folder == "."
            else f"cd {shlex.quote(each.folder)} && {each.command}"
            for each in self.all_projects
        )
        return (*tests, *(command for command in self.lint if command not in without))

    @property
    def has_report(self) -> bool:
        """Whether tests are judged one by one."""
        return any(project.junit for project in self.all_projects)

    def compares_with_base(self, *, has_repo: bool) -> bool:
        """Whether judging a patch needs this check's result on the base."""
        runs_on_base = has_repo if self.on_base is None else self.on_base != "skip"
        return runs_on_base and bool(self.has_report or self.new_tests or self.lint)


Check = ContainsCheck | MatchesCheck | SchemaCheck | RefCheck | CommandCheck


def _check_kind(check: object) -> str | None:
    if callable(check):
        return "function"
    keys = vars(check) if isinstance(check, Part) else check
    if not isinstance(keys, Mapping):
        return None
    if "json_schema" in keys:
        return "jsonSchema"
    return next((kind for kind in CHECK_KINDS if kind in keys), None)


CheckField = Annotated[
    Annotated[ContainsCheck, Tag("contains")]
    | Annotated[MatchesCheck, Tag("matches")]
    | Annotated[SchemaCheck, Tag("jsonSchema")]
    | Annotated[RefCheck, Tag("ref")]
    | Annotated[CommandCheck, Tag("command")]
    | Annotated[SkipJsonSchema[Callable[..., Any]], Tag("function")],
    Discriminator(
        _check_kind,
        custom_error_type="check_kind",
        custom_error_message=f"must be a mapping with one of the keys {', '.join(CHECK_KINDS)}",
    ),
]
