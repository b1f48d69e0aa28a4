"""What a run continues from: an earlier run, or the other items of its batch."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field, ValidationError

from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import BaseResult, ExtraCheck, Resolves
from retinue.core.payloads.patches import Merge
from retinue.core.payloads.tools import argument_errors
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Waiver
from retinue.core.records.outcome import Output
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Ticket

ORIGIN = "$origin"


class EarlierCommit(Record):
    """Accepted work of an earlier run, which `retinue apply` commits before a follow-up's."""

    patch: BlobRef
    message: BlobRef


class LastWinner(Record):
    """The checked result that a retry or a rebase replaces. It can still be applied."""

    base: Base
    commits: tuple[EarlierCommit, ...]  # the oldest first. The last has all of `out.patch`
    out: Output
    report: str  # its author's
    waivers: tuple[Waiver, ...] = ()
    review: Review | None = None


class Redo(Record):
    """A retry or a rebase: a new execution of a run that has ended, under the same id."""

    replaces: str  # the Temporal run id of the execution that had ended
    request: str = ""  # the person's words
    merge: Merge | None = None  # of a rebase: `winner` with the new base
    winner: LastWinner | None = None


class FollowUp(Record):
    """The worker whose patch a follow-up, a retry or a rebase starts from."""

    worker_id: str
    task: str
    accepted: bool  # whether its patch passed its run's check
    reason: str | None = None  # why not
    commits: tuple[EarlierCommit, ...] = ()  # the oldest first
    redo: Redo | None = None

    def notice(self) -> str:
        """Text to append to a task."""
        what = "another attempt" if self.redo else "a follow-up"
        parts = [
            f"This is {what}. Any changes that were made for the earlier task are already in "
            "the workspace, not committed.",
            self.task and f"The earlier task was:\n{self.task}",
            self.reason and f"That work was not accepted: {self.reason}",
        ]
        return "\n\n".join(part for part in parts if part)


class Unreviewed(Record):
    """Says that the origin's patch needs no more work, only its check and a reviewer's verdict."""

    node: str  # the author
    report: str  # its last reply


class RunOrigin(Record):
    """The key `$origin` in the input of a `GraphRun`. Patches are against `base`."""

    base: Base | None = None  # in place of the commit that the graph's `workspace.ref` names now
    patch: BlobRef | None = None  # workers start from it
    inherited: BlobRef | None = None  # the part of it that is not this run's work
    # By node. The first worker of each node continues its conversation.
    conversations: dict[str, SavedConversation] = Field(default_factory=dict)
    checks: tuple[ExtraCheck, ...] = ()  # beside the deliverable's
    report: BlobRef | None = None  # the JUnit report of the deliverable's check on `inherited`
    base_result: BaseResult | None = None  # of the deliverable's check, which is not run again
    resolves: Resolves | None = None
    follows: FollowUp | None = None
    unreviewed: Unreviewed | None = None  # then the patch is checked and reviewed as it is
    spent: Spend = Field(default_factory=Spend)  # by earlier executions; the budget counts it
    ticket: Ticket | None = None  # by default, the text of `deliverable.describe`
    warnings: tuple[str, ...] = ()  # about what the ticket has lost
    batch: WaitForWorkflowInput | None = None  # the run is cancelled if this closes

    @property
    def redo(self) -> Redo | None:
        return self.follows.redo if self.follows else None


def run_input(graph: Graph, origin: RunOrigin | None) -> dict[str, Any]:
    data = graph.model_dump(mode="json", exclude_defaults=True)
    return (
        data | {ORIGIN: origin.model_dump(mode="json", exclude_defaults=True)} if origin else data
    )


def origin_in(data: object) -> RunOrigin:
    try:
        return RunOrigin.model_validate(data.get(ORIGIN, {}) if isinstance(data, dict) else {})
    except ValidationError as error:
        raise BadInput(f"{ORIGIN} is not valid: {argument_errors(error)}") from None


def checks_in_words(graph: Graph, extra: Iterable[ExtraCheck]) -> tuple[str, ...]:
    """What a winner has passed, for the trailers of its commit."""
    check = graph.deliverable.check
    assert not callable(check)
    own = check.command if isinstance(check, CommandCheck) else check.model_dump_json()
    return tuple(dict.fromkeys([own, *(each.command for each in extra)]))
