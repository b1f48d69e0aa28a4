"""The table of activities: each one's name in history, timeout, cancellation and retry options.

The modules beside this one hold the `@activity.defn` functions. Workflows import only this table,
so that they load nothing that does I/O.
"""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import AgentResult, RunAgentInput, SavedConversation
from retinue.core.payloads.batch import (
    BatchState,
    ChangeBatchInput,
    ChangedBatch,
    FinishBatchInput,
    ItemResult,
    ItemState,
    LoadChecksInput,
    LoadedChecks,
    LoadItemsInput,
    MovePatchesInput,
    PreparedItem,
    PrepareItemInput,
    StoreItemsInput,
    WaitForItemInput,
)
from retinue.core.payloads.builtin_tools import ReadInstructionsInput
from retinue.core.payloads.cases import Grade, GradedPatches, GradedPatchesInput, GradeInput
from retinue.core.payloads.checks import (
    FUNCTION_TIMEOUT,
    CheckCommandInput,
    CheckOutputInput,
    CheckResult,
)
from retinue.core.payloads.commands import (
    CommandResult,
    LoadTextInput,
    RunCommandInput,
    StoreTextInput,
)
from retinue.core.payloads.lead import Observation, ObserveWorkerInput
from retinue.core.payloads.model import (
    CompactInput,
    CompactResult,
    ConversationInput,
    ModelTurnInput,
    ModelTurnResult,
    ToolsAndTurnInput,
    ToolsAndTurnResult,
)
from retinue.core.payloads.patches import (
    MergePatchesInput,
    MergeResult,
    PatchSummary,
    SummarizePatchInput,
)
from retinue.core.payloads.review import ShowDiffInput, ShownDiff
from retinue.core.payloads.run import ResolvedGraph, RunConfig
from retinue.core.payloads.sandbox import (
    CleanupInput,
    CreateSandboxInput,
    DeleteSandboxInput,
    SandboxRef,
    SlotRequest,
)
from retinue.core.payloads.tools import (
    HostToolInput,
    SandboxToolInput,
    SandboxToolResult,
    ToolResult,
)
from retinue.core.payloads.waiting import (
    Notification,
    WaitForWorkflowInput,
    WorkerEnd,
)
from retinue.core.payloads.workspace import (
    Base,
    CollectPatchInput,
    InstallInput,
    InstallResult,
    JoinSandboxInput,
    MemberInput,
    PinWorkspaceInput,
    PrepareWorkspaceInput,
    StepReport,
)
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.outcome import Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text

In = TypeVar("In")
Out = TypeVar("Out")

_YEAR = 365 * 86_400

BY_NAME: dict[str, "ActivitySpec[Any, Any]"] = {}


@dataclass(frozen=True)
class ActivitySpec(Generic[In, Out]):
    """How workflows start one activity, and how hosts run it."""

    name: str  # stored in history, so it never changes
    result_type: Any
    # Start-to-close, in seconds. None: the caller gives one, such as the sandbox's lifetime.
    timeout: float | None = None
    # When the workflow stops: cancel without waiting, cancel and wait for the result, or shield.
    on_stop: Literal["try-cancel", "wait-cancel", "shield"] = "try-cancel"
    # Short and safe to repeat, so it is a local activity where all hosts are on one machine.
    local: bool = False
    # As a local activity it gives up after this many seconds, and is scheduled as a regular one.
    local_seconds: float | None = None
    # It costs money or has effects, so a retry on the same host joins the earlier attempt.
    deduplicated: bool = False
    # It only waits on a sandbox, so a host that shuts down hands it to the next one at once.
    resumable: bool = False
    # It leaves a slot or a sandbox behind, even when its result comes too late to be recorded.
    allocates: bool = False
    # This many errors in a row are final. Attempts that were lost with their host do not count.
    attempts: int = 6
    # While it runs, its run counts against `max_runs`. One that may wait for other runs must not.
    needs_place: bool = True
    heartbeat_timeout: float = 0  # if it may be longer than the host's setting

    def __post_init__(self) -> None:
        BY_NAME[self.name] = self


# The run
RESOLVE_GRAPH = ActivitySpec[str, ResolvedGraph](
    "resolve_graph", ResolvedGraph, timeout=600, on_stop="shield", local=True, needs_place=False
)
# Not local: it may install programs, and a cancel does not reach a workflow while a local activity
# runs.
PREPARE_RUN = ActivitySpec[Graph, RunConfig](
    "prepare_run", RunConfig, timeout=3600, local=True, local_seconds=1.5, needs_place=False
)
# Hundreds may wait at once, so they send few heartbeats.
WAIT_FOR_PLACE = ActivitySpec[str, None](
    "wait_for_place", None, timeout=_YEAR, resumable=True, needs_place=False, heartbeat_timeout=60
)
NOTIFY = ActivitySpec[Notification, None]("notify", None, timeout=60, on_stop="shield", attempts=1)

# These wait through any outage of Temporal, for as long as a workflow may last.
_WAIT: dict[str, Any] = {
    "timeout": _YEAR,
    "on_stop": "shield",
    "resumable": True,
    "attempts": 1_000_000,
    "needs_place": False,
}
WAIT_FOR_RUN = ActivitySpec[WaitForWorkflowInput, None]("wait_for_run", None, **_WAIT)
WAIT_FOR_WORKER = ActivitySpec[WaitForWorkflowInput, WorkerEnd](
    "wait_for_worker", WorkerEnd, **_WAIT
)
WAIT_FOR_ITEM = ActivitySpec[WaitForItemInput, ItemResult]("wait_for_item", ItemResult, **_WAIT)
# Each worker has one open, so they send few heartbeats.
CANCEL_WITH_PARENT = ActivitySpec[WaitForWorkflowInput, None](
    "cancel_with_parent", None, heartbeat_timeout=15, **_WAIT
)
# Only for runs of version 2.
CANCEL_WITH_BATCH = ActivitySpec[WaitForWorkflowInput, None]("cancel_with_batch", None, **_WAIT)

OBSERVE_WORKER = ActivitySpec[ObserveWorkerInput, Observation](
    "observe_worker", Observation, timeout=300, attempts=3
)

# Models and agents. The model client has timeouts of its own, which are shorter.
MODEL_TURN = ActivitySpec[ModelTurnInput, ModelTurnResult](
    "model_turn", ModelTurnResult, timeout=4 * 3600, deduplicated=True
)
TOOLS_AND_TURN = ActivitySpec[ToolsAndTurnInput, ToolsAndTurnResult](
    "tools_and_turn", ToolsAndTurnResult, timeout=4 * 3600, deduplicated=True
)
COMPACT_CONVERSATION = ActivitySpec[CompactInput, CompactResult](
    "compact_conversation", CompactResult, timeout=4 * 3600, deduplicated=True
)
SAVE_CONVERSATION = ActivitySpec[ConversationInput, SavedConversation](
    "save_conversation", SavedConversation, timeout=600
)
RUN_AGENT = ActivitySpec[RunAgentInput, AgentResult](
    "run_agent", AgentResult, on_stop="wait-cancel", resumable=True
)
SAVE_AGENT_LOG = ActivitySpec[RunAgentInput, BlobRef | None](
    "save_agent_log", BlobRef | None, on_stop="shield"
)

# Tools
HOST_TOOL = ActivitySpec[HostToolInput, ToolResult](
    "host_tool", ToolResult, deduplicated=True, needs_place=False
)
SANDBOX_TOOL = ActivitySpec[SandboxToolInput, SandboxToolResult](
    "sandbox_tool", SandboxToolResult, resumable=True
)
READ_INSTRUCTIONS = ActivitySpec[ReadInstructionsInput, str](
    "read_instructions", str, resumable=True
)

# Sandboxes
ACQUIRE_SLOT = ActivitySpec[SlotRequest, str | None](
    "take_seat", str | None, timeout=60, on_stop="shield", local=True, allocates=True
)
WAIT_FOR_SLOT = ActivitySpec[SlotRequest, str](
    "await_seat", str, timeout=60, on_stop="wait-cancel", resumable=True, allocates=True
)
CREATE_SANDBOX = ActivitySpec[CreateSandboxInput, SandboxRef](
    "create_sandbox", SandboxRef, timeout=1800, on_stop="shield", local=True, allocates=True
)
WAIT_FOR_CAPACITY = ActivitySpec[CreateSandboxInput, None](
    "wait_for_capacity", None, timeout=1800, on_stop="wait-cancel", allocates=True
)
DELETE_SANDBOX = ActivitySpec[DeleteSandboxInput, None](
    "delete_sandbox", None, timeout=600, on_stop="shield", local=True, attempts=10
)
CHECK_SANDBOX = ActivitySpec[MemberInput, None]("check_sandbox", None, timeout=600)
JOIN_SANDBOX = ActivitySpec[JoinSandboxInput, SandboxRef](
    "join_sandbox", SandboxRef, resumable=True
)
LEAVE_SANDBOX = ActivitySpec[MemberInput, None]("leave_sandbox", None, timeout=600)
CLEAN_UP_DELEGATION = ActivitySpec[CleanupInput, Spend | None](
    "salvage", Spend | None, timeout=600, on_stop="shield"
)

# Workspaces
PIN_WORKSPACE = ActivitySpec[PinWorkspaceInput, Base]("pin_workspace", Base, timeout=3600)
INSTALL = ActivitySpec[InstallInput, InstallResult](
    "install_workspace", InstallResult, on_stop="wait-cancel", resumable=True, allocates=True
)
PREPARE_WORKSPACE = ActivitySpec[PrepareWorkspaceInput, StepReport](
    "furnish_workspace", StepReport, resumable=True
)
COLLECT_PATCH = ActivitySpec[CollectPatchInput, BlobRef | None](
    "collect_patch", BlobRef | None, on_stop="shield"
)
MERGE_PATCHES = ActivitySpec[MergePatchesInput, MergeResult](
    "merge_patches", MergeResult, resumable=True
)
SUMMARIZE_PATCH = ActivitySpec[SummarizePatchInput, PatchSummary](
    "summarize_patch", PatchSummary, timeout=600, on_stop="shield", local=True
)

# Flows
RUN_COMMAND = ActivitySpec[RunCommandInput, CommandResult](
    "run_command", CommandResult, resumable=True
)
SHOW_DIFF = ActivitySpec[ShowDiffInput, ShownDiff]("show_diff", ShownDiff, resumable=True)
STORE_TEXT = ActivitySpec[StoreTextInput, Text]("store_text", Text, timeout=600, local=True)
LOAD_TEXT = ActivitySpec[LoadTextInput, str]("load_text", str, timeout=600, local=True)

# Checks
CHECK_OUTPUT = ActivitySpec[CheckOutputInput, Verdict](
    "check_output", Verdict, timeout=FUNCTION_TIMEOUT + 60, local=True, deduplicated=True
)
CHECK_COMMAND = ActivitySpec[CheckCommandInput, CheckResult](
    "check_command", CheckResult, resumable=True
)

# Batches
PREPARE_BATCH = ActivitySpec[str, BatchState]("prepare_batch", BatchState, timeout=3600)
PREPARE_ITEM = ActivitySpec[PrepareItemInput, PreparedItem](
    "prepare_item", PreparedItem, timeout=600
)
CHANGE_BATCH = ActivitySpec[ChangeBatchInput, ChangedBatch](
    "change_batch", ChangedBatch, timeout=3600
)
LOAD_CHECKS = ActivitySpec[LoadChecksInput, LoadedChecks]("load_checks", LoadedChecks, timeout=600)
LOAD_ITEMS = ActivitySpec[LoadItemsInput, tuple[ItemState, ...]](
    "load_items", tuple[ItemState, ...], timeout=600
)
GRADED_PATCHES = ActivitySpec[GradedPatchesInput, GradedPatches](
    "graded_patches", GradedPatches, timeout=3600
)
GRADE_CASE = ActivitySpec[GradeInput, Grade]("grade_case", Grade, timeout=600)
MOVE_PATCHES = ActivitySpec[MovePatchesInput, list[BlobRef | None]](
    "move_patches", list[BlobRef | None], timeout=3600
)
STORE_ITEMS = ActivitySpec[StoreItemsInput, BlobRef](
    "store_items", BlobRef, timeout=600, on_stop="shield"
)
FINISH_BATCH = ActivitySpec[FinishBatchInput, BatchOutcome](
    "finish_batch", BatchOutcome, timeout=600, on_stop="shield"
)
