"""An eval's cases and their grades. An eval is a batch in which each item is a past change."""

from typing import Any

from pydantic import TypeAdapter

from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef, Record


class Case(Record):
    """A change of the main branch. Its item's task is the change's message."""

    commit: str
    patch: BlobRef  # the real change, against its parent
    graph: dict[str, Any] | None  # the ticket graph for that parent, if one could be made
    problem: str = ""  # why not
    has_tests: bool = False  # the change adds or edits a test file
    upstream: bool = False  # the run starts from `patch`, and has no coder


CASES = TypeAdapter(tuple[Case, ...])


class Grade(Record):
    """What the change's own tests say of a case's patch."""

    solved: bool | None  # None: they cannot say
    note: str = ""  # why not, or which of them fail
    is_final: bool = True  # False if a sandbox failed, so that `resume` grades it again


class GradedPatchesInput(ActivityInput):
    """The input of the activity that puts a change's own tests into each tree to be tested."""

    backlog: BlobRef
    item: int
    base: Base
    patch: BlobRef | None  # what the case's run left


class GradedPatches(Record):
    """Patches against the parent. Each has exactly the test files of the real change."""

    before: BlobRef | None  # with nothing else
    after: BlobRef | None  # with the rest of the real change
    result: BlobRef | None  # with the rest of the run's patch


class SuiteRun(Record):
    """How the tests ended on one of those patches."""

    exit_code: int | None = None  # None if they did not run to their end
    report: BlobRef | None = None


class GradeInput(ActivityInput):
    """The input of the activity that compares the runs. `results` are of the run's patch."""

    before: SuiteRun
    after: SuiteRun
    results: tuple[SuiteRun, ...]
