"""What workflows and activities say to each other. All of it is stored in history.

A field may be added, with a default. None may be renamed or removed.
"""

from typing import Any

from retinue.bridge.calls import Grant, ToolCall, ToolResult, ToolSchema
from retinue.bridge.tokens import Bearer
from retinue.graph.budget import Amounts
from retinue.graph.outcome import Output, Verdict, WorkerStatus
from retinue.graph.record import BlobRef, Record
from retinue.graph.shape import (
    Check,
    CommandCheck,
    EgressPolicy,
    McpServer,
    SandboxOptions,
    Workspace,
)
from retinue.graph.spend import PricedModel, Spend
from retinue.graph.text import Text
from retinue.sandboxes.protocol import SandboxInfo
from retinue.workspaces import Base

SPAWN_TOOL = "spawn_worker"
WRONG_HOST = "WrongHost"
INVALID_GRAPH = "InvalidGraph"


class HistoryLimits(Record):
    """Where a workflow stops of its own accord, short of where Temporal would terminate it."""

    events: int = 40_000
    bytes: int = 40 << 20
    updates: int = 1_900


class Terms(Record):
    """How the hosts of a run are arranged."""

    deployment: str  # a fingerprint of the secret and the blob store
    shared: bool  # whether hosts on several machines may poll the queue
    machine_timeout: float
    history: HistoryLimits


class Backend(Record):
    name: str
    on_this_machine: bool
    quick: bool  # it creates and deletes in milliseconds


class Facts(Record):
    """What the host knew at the start of a run, beyond the graph."""

    terms: Terms
    backend: Backend
    driver_backend: Backend | None
    models: dict[str, PricedModel]  # by node
    tools: dict[str, ToolSchema]
    searchable: bool
    # Roughly, by node. A workflow must not measure its own records, which grow between releases.
    brief_sizes: dict[str, int]


class Brief(Record):
    """The input of a `Delegation`."""

    run_id: str
    worker_id: str
    node: str
    task: str
    system_prompt: str
    harness: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    mcp: dict[str, McpServer]
    ceiling: Amounts
    max_turns: int
    run_deadline: float | None
    time_limit: float | None
    sandbox: SandboxOptions
    base: Base | None
    setup: tuple[str, ...]
    start_from: BlobRef | None = None
    check: Check | None  # None for a lead, whose calls and spend go to the run itself
    backend: Backend
    terms: Terms


class Settlement(Record):
    """The result of a `Delegation`."""

    status: WorkerStatus
    valid: bool = False
    reason: str | None = None
    output: Output | None = None
    patch: BlobRef | None = None
    log: BlobRef | None = None  # the last page of an agent CLI's transcript
    spent: Spend
    warnings: tuple[str, ...] = ()


class Step(Record):
    """The input of an activity that only a host of the run's deployment may take."""

    deployment: str = ""


class Pin(Step):
    workspace: Workspace | None


class Claim(Step):
    """One sandbox, and the workflow and run that it must not outlive."""

    key: str
    backend: str
    owners: dict[str, str]
    tools: tuple[str, ...] = ()  # the host tools that the machine must have


class Create(Step):
    claim: Claim
    options: SandboxOptions
    lifetime: int
    harness: str
    model_provider: str
    tools: tuple[str, ...]


class Delete(Record):
    key: str
    backend: str


class Box(Record):
    """A sandbox that exists."""

    backend: str
    info: SandboxInfo
    egress: EgressPolicy | None
    lifetime: int


class Furnish(Step):
    box: Box
    base: Base
    setup: tuple[str, ...]
    patch: BlobRef | None


class Collect(Step):
    box: Box
    base: Base


Message = dict[str, Any]


class TakeTurn(Step):
    """`new` follows the messages of the turns before `turn`. Only turn 0 has `tools`."""

    turn: int
    new: tuple[BlobRef | Message, ...]
    tools: tuple[ToolSchema, ...] = ()
    model: PricedModel
    input_tokens: int
    max_output: int | None
    deadline: float | None


class AskedCall(ToolCall):
    fault: str | None = None


class Turn(Record):
    """A model's answer, or in `error` why there is none."""

    message: BlobRef | Message | None = None
    reply: Text | None = None  # set when there are no calls
    calls: tuple[AskedCall, ...] = ()
    dropped: int = 0
    cut_off: bool = False
    context_tokens: int = 0  # what the transcript takes with this answer in it
    spend: Spend
    error: str | None = None


class UseSandbox(Step):
    box: Box
    call: ToolCall


class SandboxResult(ToolResult):
    warnings: tuple[str, ...] = ()


class UseHostTool(Step):
    run_id: str
    worker_id: str
    call: ToolCall
    idempotent: bool


class RunAgent(Step):
    box: Box
    bearer: Bearer
    grant: Grant
    harness: str
    system_prompt: str
    task: str
    mcp: dict[str, McpServer]


class AgentEnd(Record):
    """Either `reply` or `error` is set."""

    reply: Text | None = None
    error: str | None = None
    log: BlobRef | None = None
    warnings: tuple[str, ...] = ()


class Progress(Record):
    """The heartbeat of a running agent CLI."""

    doing: str = ""
    log: BlobRef | None = None


class CheckOutput(Step):
    run_id: str
    check: Check
    output: Output


class CheckCommand(Step):
    box: Box
    check: CommandCheck
    patch: BlobRef | None


class Checked(Record):
    verdict: Verdict
    warnings: tuple[str, ...] = ()


class Salvage(Record):
    workflow_id: str
    workflow_run_id: str
