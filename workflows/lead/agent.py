"""Running the lead's agent. When it replies while workers run, it waits at no cost for news."""

from typing import Protocol

from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.prompts import system_prompt
from retinue.core.payloads.lead import LeadState
from retinue.core.payloads.tools import Grant
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop import AgentFailed
from retinue.workflows.agent.runner import LoopRunner
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.continuation import Chore
from retinue.workflows.team import ledger
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team


class LeadAgent(Protocol):
    async def run(self, grant: Grant, task: str) -> None:
        """Returns once the lead has replied with no worker left, and has read everything."""


def agent_for(
    owner: AgentWorkflow, state: LeadState, team: Team, launcher: DelegationLauncher
) -> LeadAgent:
    kind = _LoopLead if launcher.graph.lead.profile.harness == LOOP_HARNESS else _CliLead
    return kind(owner, state, team, launcher)


class _Base:
    def __init__(
        self, owner: AgentWorkflow, state: LeadState, team: Team, launcher: DelegationLauncher
    ) -> None:
        self._owner, self._state, self._team, self._launcher = owner, state, team, launcher

    def _may_continue(self) -> bool:
        """Whether a lead that has replied has something to read, or nothing to wait for."""
        return self._owner.has_messages or not self._team.handles


class _LoopLead(_Base):
    """Retinue's own loop, which runs in the run's workflow."""

    async def run(self, grant: Grant, task: str) -> None:
        owner, graph = self._owner, self._launcher.graph
        runner = LoopRunner(
            owner,
            graph.lead.id,
            system_prompt(graph, graph.lead),
            graph.budget.max_turns,
            team_status=self._status,
            is_waiting=lambda: bool(self._team.handles),
            before_last_stop=self._team.wait_all,
        )
        await runner.run(grant, task)
        while self._team.handles or owner.has_messages:
            await self._team.wait_until(self._may_continue)
            owner.scope.raise_if_stopped()
            if messages := owner.take_unread():
                await runner.follow_up(grant, "\n\n".join(messages))

    def _status(self) -> str:
        running = {
            int(key): each.worker_id for key, each in self._team.handles.items() if key.isdecimal()
        }
        return ledger.status(self._state, running)


class _CliLead(_Base):
    """An agent CLI in a `Delegation`. Its model and tool calls come to the run's workflow.

    The `Delegation` signals `lead_replied`, and the run answers with `wake`.
    """

    async def run(self, grant: Grant, task: str) -> None:
        owner, launcher, failure = self._owner, self._launcher, None
        owner.messages_in_results = True
        if grant.worker_id not in launcher.children:  # or else an earlier execution started it
            owner.state.calls_left = launcher.graph.budget.max_turns
            owner.scope.raise_if_stopped()
            failure = await launcher.start(launcher.input_for_lead(grant, task))
        result = failure or await owner.continuation.during(
            launcher.result(grant.worker_id, {}, owner.scope),
            Chore(self._must_wake, lambda: self._wake(grant.worker_id)),
        )
        owner.state.warnings += result.warnings
        if result.status != "done" and owner.refusal:
            owner.scope.stop("budget-exhausted", owner.refusal)
        if result.status != "done" and not owner.scope.reasons:
            raise AgentFailed(result.reason)

    def _must_wake(self) -> bool:
        return self._state.replied and self._may_continue() and not self._owner.scope.reasons

    async def _wake(self, lead_id: str) -> None:
        self._state.replied = False
        await send_signal(lead_id, "wake", "\n\n".join(self._owner.take_unread()))
