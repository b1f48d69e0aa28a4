"""The kinds of agent that a workflow can run, behind one interface."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from retinue.activities import READ_INSTRUCTIONS
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.builtin_tools import (
    INSTALL_TOOL,
    SANDBOX_TOOLS,
    ReadInstructionsInput,
)
from retinue.core.payloads.jobs import (
    AgentJob,
)
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.tools import Grant, ToolSchema
from retinue.core.records.record import BlobRef
from retinue.core.records.text import Text
from retinue.workflows.agent.agent_cli import CliRunner
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop import AgentLoop, no_team
from retinue.workflows.agent.sandbox_tools import SandboxTools
from retinue.workflows.common.cancellation import never
from retinue.workflows.sandbox.owned import OwnedSandbox


class AgentRunner(Protocol):
    """Runs one agent until it replies. Raises `AgentFailed` or `Stopped` if it does not."""

    @property
    def log(self) -> BlobRef | None:
        """The last page of its transcript, if history does not hold that."""

    @property
    def conversation(self) -> SavedConversation | None:
        """What a later worker can resume, also after a failure."""

    async def run(self, grant: Grant, task: str, resume: SavedConversation | None = None) -> Text:
        """With `resume`, `task` is the next message of that conversation."""

    async def follow_up(self, grant: Grant, message: str) -> Text:
        """Continue after a reply, in the same sandbox."""


def runner_for(
    owner: AgentWorkflow, job: AgentJob, sandbox: OwnedSandbox, state: DelegationState
) -> tuple[AgentRunner, tuple[ToolSchema, ...]]:
    """The runner of a delegation's agent, and the built-in tools that it must be granted."""
    tools = SandboxTools(owner, sandbox)
    if any(tool.built_in and tool.name == INSTALL_TOOL.name for tool in job.tools):
        owner.tools[INSTALL_TOOL.name] = tools.call
    if job.harness != LOOP_HARNESS:
        return CliRunner(owner, job, sandbox, state), ()
    return _WorkerLoopRunner(owner, job, sandbox, tools), SANDBOX_TOOLS


class LoopRunner:
    """Runs Retinue's own agent loop, for a lead or a worker."""

    log = None
    _sandbox_tools: SandboxTools | None = None

    def __init__(
        self,
        owner: AgentWorkflow,
        name: str,
        system_prompt: str,
        max_turns: int,
        team_status: Callable[[], str] = no_team,
        is_waiting: Callable[[], bool] = never,
        before_last_stop: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._owner, self._name, self._max_turns = owner, name, max_turns
        self._system_prompt, self._team_status = system_prompt, team_status
        self._is_waiting, self._before_last_stop = is_waiting, before_last_stop
        self.state = owner.state.loop

    @property
    def conversation(self) -> SavedConversation | None:
        return self.state.conversation

    async def run(self, grant: Grant, task: str, resume: SavedConversation | None = None) -> Text:
        return await self._loop(grant).run(self._system_prompt, task, resume)

    async def follow_up(self, grant: Grant, message: str) -> Text:
        return await self._loop(grant).follow_up(message)

    def _loop(self, grant: Grant) -> AgentLoop:
        return AgentLoop(
            self._owner,
            self._name,
            grant,
            self._max_turns,
            state=self.state,
            sandbox_tools=self._sandbox_tools,
            team_status=self._team_status,
            is_waiting=self._is_waiting,
            before_last_stop=self._before_last_stop,
        )


class _WorkerLoopRunner(LoopRunner):
    """Adds the repository's AGENTS.md to the system prompt, as the agent CLIs do."""

    def __init__(
        self, owner: AgentWorkflow, job: AgentJob, sandbox: OwnedSandbox, tools: SandboxTools
    ) -> None:
        super().__init__(owner, sandbox.delegation.node, job.system_prompt, job.max_turns)
        self._sandbox, self._sandbox_tools = sandbox, tools
        owner.tools |= {tool.name: self._sandbox_tools.call for tool in SANDBOX_TOOLS}

    async def run(self, grant: Grant, task: str, resume: SavedConversation | None = None) -> Text:
        sandbox = self._sandbox
        if sandbox.delegation.base and not self.state.started:
            args = ReadInstructionsInput(box=sandbox.box)
            if text := await sandbox.run(READ_INSTRUCTIONS, args, "read AGENTS.md"):
                self._system_prompt += f"\n\nThe repository's AGENTS.md says:\n\n{text}"
        return await super().run(grant, task, resume)
