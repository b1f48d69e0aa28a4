"""The state of each workflow: all that it needs to continue as new."""

from pydantic import Field

from retinue.core.budget.account import Account
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import CliState
from retinue.core.payloads.checks import BaseCheck, BaseResult
from retinue.core.payloads.flow import FlowState
from retinue.core.payloads.lead import LeadState
from retinue.core.payloads.model import LoopState
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.sharing import SandboxReply, SandboxRequest
from retinue.core.payloads.status import Approval
from retinue.core.payloads.team import ChildState, SharingState, TeamState
from retinue.core.payloads.tools import Grant, ToolResult
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.payloads.workspace import Base, SandboxState
from retinue.core.records.record import BlobRef, State
from retinue.core.records.waits import ModelWait


class HostedTime(State):
    """How much of a time limit is used, where only hosted time counts."""

    used: float = 0
    counted_to: float = 0  # seconds since the epoch


class AgentState(State):
    """What both workflows keep about the agent that they answer for."""

    began: float = 0  # the start of the first execution, in seconds since the epoch
    deadline: float | None = None  # seconds since the epoch
    time: HostedTime = Field(default_factory=HostedTime)  # for a limit that is not a fixed time
    model_wait: ModelWait | None = None  # of the agent's current model call
    no_access: str | None = None  # why its last model call failed, if the key or the name is wrong
    warnings: list[str] = Field(default_factory=list)
    unread: list[str] = Field(default_factory=list)  # messages for the agent
    news: list[str] = Field(default_factory=list)  # for a lead: of workers in the background
    loop: LoopState = Field(default_factory=LoopState)
    calls_left: int | None = None  # model calls through the gateway, where they are capped
    calls_ended: int = 0  # tool calls through the bridge
    last_hold: str = ""
    last_use: float = 0  # when the agent last used the bridge
    # These are filled in only for continue-as-new.
    grant: Grant | None = None
    account: Account | None = None
    ended_calls: dict[str, ToolResult | None] = Field(default_factory=dict)  # None: not kept


class RunState(AgentState):
    """The state of a `GraphRun`."""

    graph: Graph | None = None
    config: RunConfig | None = None
    origin: RunOrigin = Field(default_factory=RunOrigin)
    base: Base | None = None
    base_results: dict[str, BaseResult] = Field(default_factory=dict)  # by child id
    approvals: dict[str, Approval] = Field(default_factory=dict)  # by call id
    children: dict[str, ChildState] = Field(default_factory=dict)  # by worker id
    team: TeamState = Field(default_factory=TeamState)
    sharing: SharingState = Field(default_factory=SharingState)
    lead: LeadState = Field(default_factory=LeadState)
    flow: FlowState = Field(default_factory=FlowState)
    worker_waits: dict[str, ModelWait] = Field(default_factory=dict)  # by worker id
    announced: list[str] = Field(default_factory=list)  # the waits that others have been told of

    @property
    def any_model_wait(self) -> ModelWait | None:
        return self.model_wait or next(iter(self.worker_waits.values()), None)


class DelegationState(AgentState):
    """The state of a `Delegation`."""

    patch: BlobRef | None = None
    conflicts: tuple[str, ...] = ()
    follow_ups: int = 0  # how often its reply was asked for again
    schema_problem: str | None = None  # why its last reply does not fit the node's `output`
    sandbox: SandboxState | None = None
    sandbox_reply: SandboxReply | None = None  # for a worker in a shared sandbox
    requests: list[SandboxRequest] = Field(default_factory=list)  # for the owner of one
    members: tuple[WaitForWorkflowInput, ...] = ()  # the workers in it
    cli: CliState = Field(default_factory=CliState)
    base_checks: dict[str, BaseCheck | None] = Field(default_factory=dict)  # that the run has sent
    recent_calls: list[str] = Field(default_factory=list)
    interrupt: bool = False  # an unread message asks for it
    # Only in version 2:
    detached: bool = False  # the run's execution that started it has continued as new
    expects_cancel: bool = False  # the one that Temporal sends when that execution closes
