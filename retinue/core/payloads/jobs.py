"""The kinds of job that a `Delegation` does: an agent, a command, a merge, a check and more."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from retinue.core.graph.models.check import Check
from retinue.core.graph.models.profile import McpServer
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import BaseCheck, ExtraCheck, Resolves
from retinue.core.payloads.commands import NodeCommand
from retinue.core.payloads.patches import Parents, Pick
from retinue.core.payloads.review import CheckFindings
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.agent import RepoExtension
from retinue.core.records.concerns import Waiver
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import PricedModel
from retinue.core.records.text import Text
from retinue.core.records.ticket import Task


class Checks(Record):
    """What a job's output is judged by."""

    check: Check | None = None  # None: any reply is valid
    extra: tuple[ExtraCheck, ...] = ()
    base_check: BaseCheck | None = None  # the result of `check` on the base
    awaits_base: str | None = None  # the id of the child whose result will come by a signal
    reviewed: bool = False  # a reviewer follows, so concerns do not make the patch invalid
    waivers: tuple[Waiver, ...] = ()  # that were given for this patch, beside the check's `waive`
    # Each part of the patch has passed in its own run, so only the whole suite runs now.
    proven: bool = False
    resolves: Resolves | None = None
    repeats: bool = True  # a failed check runs again, and without the patch, before it counts
    signals_start: bool = False  # of a check on the base: its parent gets `BASE_STARTED`
    waits: bool = True  # a check that gives no verdict is tried again, after longer and longer

    def replacing(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


class _Job(Record):
    task: Task
    parents: Parents = Field(default_factory=Parents)
    checks: Checks = Field(default_factory=Checks)
    read_only: bool = False  # its patch is the one that it started from

    def replacing(
        self,
        *,
        task: Task | None = None,
        parents: Parents | None = None,
        checks: Checks | None = None,
    ) -> Self:
        given = {"task": task, "parents": parents, "checks": checks}
        return self.model_copy(update={name: part for name, part in given.items() if part})


class AgentJob(_Job):
    """Run an agent. A lead's model and tool calls go to the run, and it has no patch to judge."""

    kind: Literal["agent"] = "agent"
    role: Literal["lead", "worker"] = "worker"
    system_prompt: str
    harness: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    mcp: dict[str, McpServer]
    from_repo: tuple[RepoExtension, ...] = ()
    max_turns: int
    resume: SavedConversation | None = None
    output_schema: dict[str, Any] | None = None
    needs_whole_reply: bool = False  # edges will read it
    review: CheckFindings | None = None  # set for a reviewer, whose task is the ticket

    def resuming(self, conversation: SavedConversation) -> Self:
        return self.model_copy(update={"resume": conversation})


class CommandJob(_Job):
    """Run a command node, with the task as its standard input."""

    kind: Literal["command"] = "command"
    command: NodeCommand


class MergeJob(_Job):
    """Merge patches, and judge the merged patch with `reply`. It costs no iteration."""

    kind: Literal["merge"] = "merge"
    reply: Text = Text(text="")
    # Check in the sandbox that merged. Only the batches of version 2 asked for that.
    checks_in_place: bool = False

    @model_validator(mode="after")
    def _has_a_merge(self) -> Self:
        if self.parents.merge is None:
            raise ValueError("a merge job must start from a Merge")
        return self


class PickJob(_Job):
    """Apply changes to a tree, one after another, and leave out each that conflicts."""

    kind: Literal["pick"] = "pick"
    onto: BlobRef | None
    picks: tuple[Pick, ...]


class CheckJob(_Job):
    """Judge `reply` and the patch that the job starts from. It costs no iteration."""

    kind: Literal["check"] = "check"
    reply: Text = Text(text="")
    on_base: bool = False  # judge the base, or the tree that it starts from as if it were one


class SandboxJob(_Job):
    """Own a shared sandbox until the run ends. It costs no iteration."""

    kind: Literal["sandbox"] = "sandbox"
    harnesses: tuple[str, ...]  # of the agents that may join it
    tools: tuple[str, ...]  # their host tools


Job = Annotated[
    AgentJob | CommandJob | MergeJob | PickJob | CheckJob | SandboxJob, Field(discriminator="kind")
]


def is_lead(job: Job) -> bool:
    return isinstance(job, AgentJob) and job.role == "lead"


def is_worker(job: Job) -> bool:
    """Whether the job does work of its own, and so may leave a new patch."""
    return isinstance(job, AgentJob | CommandJob) and not is_lead(job)


def only_checks(job: Job) -> bool:
    """Whether the job runs no agent or command node, and so spends nothing."""
    return isinstance(job, MergeJob | PickJob | CheckJob | SandboxJob)


def checks_the_base(job: Job) -> bool:
    return isinstance(job, CheckJob) and job.on_base
