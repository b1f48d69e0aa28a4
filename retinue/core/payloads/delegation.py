"""The input and the result of the `Delegation` workflow."""

from typing import Any, Literal

from pydantic import model_validator

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.check import Check
from retinue.core.graph.models.profile import McpServer
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import BaseCheck, Evidence, ExtraCheck
from retinue.core.payloads.commands import NodeCommand
from retinue.core.payloads.deployment import Backend, DeploymentConfig
from retinue.core.payloads.patches import Merge, PatchSummary
from retinue.core.payloads.tools import ToolSchema
from retinue.core.payloads.workspace import Base
from retinue.core.records.agent import RepoExtension
from retinue.core.records.outcome import LedgerRow, Output, WorkerStatus
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import PricedModel, Spend
from retinue.core.records.text import Text


class DelegationInput(Record):
    """The input of a `Delegation`."""

    run_id: str
    run_execution: str = ""  # the Temporal run id of the run's first execution
    worker_id: str
    # A lead's model and tool calls go to the run's workflow. It has no patch and no check.
    # "check" runs no agent and costs no iteration: it does the `merge`, if any, then the `check`.
    role: Literal["lead", "worker", "check"]
    node: str
    task: str
    system_prompt: str
    harness: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    mcp: dict[str, McpServer]
    from_repo: tuple[RepoExtension, ...] = ()
    ceiling: Amounts
    max_turns: int
    run_deadline: float | None
    time_limit: float | None
    sandbox: SandboxOptions
    base: Base | None
    setup: tuple[str, ...]
    start_from: BlobRef | None = None
    check: Check | None  # None: any reply of a worker is valid
    backend: Backend
    terms: DeploymentConfig
    merge: Merge | None = None  # in place of `start_from`
    resume: SavedConversation | None = None
    read_only: bool = False  # its patch is the one that it started from
    output_schema: dict[str, Any] | None = None
    command: NodeCommand | None = None  # runs in place of an agent, with `task` as its input
    reply: Text | None = None  # what the role "check" judges, beside the patch
    # For the role "check", with a check of one stage. Its merge leaves the workspace as it was.
    checks_where_it_merges: bool = False
    needs_whole_reply: bool = False  # edges will read it
    budget_key: str = "perWorker"  # the graph key that `ceiling` comes from, for messages
    row: LedgerRow | None = None  # in a flow: the edge that started it, for the journal
    on_base: bool = False  # the role "check" judges the base itself
    base_check: BaseCheck | None = None  # the result of `check` on the base
    awaits_base: str | None = None  # the id of the child whose result will come by a signal
    extra_checks: tuple[ExtraCheck, ...] = ()
    # Other people's work that it started from. Only changes beyond that count as its own.
    inherited: BlobRef | None = None
    # The same, if it is other items of a batch. The check's rules on paths then start from it.
    landed: BlobRef | None = None
    # After continue-as-new: a `DelegationState`, which cannot be imported here.
    state: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_role(cls, data: Any) -> Any:
        """Older histories record no role. In them, only a lead has no check."""
        if isinstance(data, dict) and "role" not in data:
            return data | {"role": "worker" if data.get("check") else "lead"}
        return data


class DelegationResult(Record):
    """The result of a `Delegation`."""

    status: WorkerStatus
    valid: bool = False
    reason: str | None = None
    output: Output | None = None
    patch: BlobRef | None = None
    log: BlobRef | None = None  # the last page of an agent CLI's transcript
    spent: Spend
    warnings: tuple[str, ...] = ()
    changes: PatchSummary | None = None  # of `patch`, if it was judged
    evidence: Evidence | None = None  # of a command check
    failed_check: int | None = None  # the index in `extra_checks`
    conflicts: tuple[str, ...] = ()  # of the merge that it started from
    conversation: SavedConversation | None = None
    whole_reply: str | None = None  # if it was asked for, and `output` has only part of it

    @property
    def reply(self) -> str:
        return self.whole_reply or (self.output.content if self.output else "")
