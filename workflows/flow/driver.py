"""The driver of a flow: the graph's edges decide which workers start."""

from collections.abc import Mapping
from typing import get_args

from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import STORE_TEXT
from retinue.core.budget.pool import Pool
from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.graph.models.check import Check, CommandCheck
from retinue.core.payloads.checks import (
    CheckPassed,
    CheckVerdict,
)
from retinue.core.payloads.commands import StoreTextInput
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.flow import FlowFailure, FlowState, Passed, Visit
from retinue.core.payloads.gates import GateDecision, find_gate
from retinue.core.payloads.jobs import (
    CheckJob,
    Checks,
    MergeJob,
)
from retinue.core.payloads.team import WorkerRequest
from retinue.core.records.concerns import Waiver, unwaived
from retinue.core.records.outcome import (
    GateResult,
    LedgerRow,
    NoWinner,
    Outcome,
    Output,
    Reason,
    Winner,
)
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text, cut, json_size
from retinue.core.records.ticket import Task
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.checks.judge import judge
from retinue.workflows.common import visibility
from retinue.workflows.common.failures import reason_of
from retinue.workflows.flow import revisions
from retinue.workflows.flow.outputs import FlowOutput
from retinue.workflows.flow.results import to_json
from retinue.workflows.flow.steps import Flow
from retinue.workflows.flow.workers import FlowWorkers
from retinue.workflows.sandbox.workspace import summarize_patch
from retinue.workflows.team import ledger
from retinue.workflows.team.launcher import DelegationLauncher, with_origin
from retinue.workflows.team.team import Team, WorkerHandle

_FINAL_CHECK = "check"  # the key of the child that merges and checks the output
_MAX_OUTPUT_BYTES = 1_500_000  # it must fit in one payload


class FlowDriver:
    """Runs a flow's nodes, asks its gates, and has the deliverable's check judge its output."""

    def __init__(
        self,
        owner: AgentWorkflow,
        state: FlowState,
        team: Team,
        launcher: DelegationLauncher,
        pool: Pool,
    ) -> None:
        self._owner, self._state, self._team, self._launcher = owner, state, team, launcher
        self._graph, self._flow = launcher.graph, Flow(launcher.graph, state)
        self._workers = FlowWorkers(self._flow, team, launcher, pool)
        self._news = False

    @property
    def ledger(self) -> tuple[LedgerRow, ...]:
        return tuple(row for _, row in self._state.rows)

    async def run(self) -> None:
        scope = self._owner.scope
        if not self._state.scopes:
            self._state.start = self._launcher.origin.patch
            self._flow.start()
        try:
            while (output := await self._step()) is None:
                await self._team.wait_until(self._has_news)
                await self._owner.continuation.checkpoint()
            if isinstance(output, FlowOutput):
                await self._check(output)
        except FailureError as error:
            scope.stop("driver-failed", f"the flow failed: {reason_of(error)}")

    def _has_news(self) -> bool:
        stopping = self._owner.scope.why is not None
        return self._news or (stopping and not self._state.scopes[""].failure)

    async def _step(self) -> FlowOutput | FlowFailure | None:
        self._news = False
        if self._state.ledger_bytes > ledger.MAX_BYTES:
            self._owner.scope.stop("history-limit", "the ledger reached its limit of 1 MB")
        await self._workers.start_ready()
        while visit := next((v for v in self._flow.ready if v.kind == "gate"), None):
            await self._open_gate(visit)
        self._owner.changed()
        return self._flow.output()

    def worker_ended(self, handle: WorkerHandle) -> None:
        self._news = True
        if handle.key == _FINAL_CHECK:
            self._final_check_ended(handle)
        elif (visit := self._workers.visit_of(handle)).kind == "gate":
            self._gate_merge_ended(visit, handle)
        else:
            self._workers.worker_ended(handle)

    def outcome(self, stops: Mapping[Reason, str], spent: Spend) -> Outcome:
        state, result = self._state, self._no_winner(stops, spent)
        winner = state.winner if "cancelled" not in stops else None
        review = state.review
        return Outcome(
            run_id=self._launcher.run_id,
            result=Winner(worker_id=winner[0], out=winner[1], spent_total=spent)
            if winner
            else result,
            ledger=self.ledger,
            exhausted_edges=tuple(
                dict.fromkeys(r.edge for r in self.ledger if r.edge in state.exhausted_edges)
            ),
            warnings=tuple(state.warnings),
            review=None if winner and review and review.patch != winner[1].patch else review,
            concerns=state.concerns,
            waivers=state.waivers,
        )

    def _no_winner(self, stops: Mapping[Reason, str], spent: Spend) -> NoWinner:
        for reason in get_args(Reason):
            if reason in stops:
                return NoWinner(reason=reason, detail=stops[reason], spent_total=spent)
        failure = self._flow.output()
        if not isinstance(failure, FlowFailure):
            failure = FlowFailure(
                reason="no-result-selected", detail="the flow's output was not checked"
            )
        return NoWinner(**dict(failure), spent_total=spent)

    # Gates

    async def _open_gate(self, visit: Visit) -> None:
        """A person sees one patch, so the patches of a join are merged first."""
        visit.started = True
        if revisions.needs_merge(self._state, visit.heads):
            delegation = self._check_input(visit.name, visit.heads, Text(text=""), None)
            self._start(visit.id, delegation)
            return
        patch = revisions.patch_of(self._state, visit.heads)
        changes = await summarize_patch(self._owner.runner, patch)
        if not self._state.scopes[""].failure:
            visibility.note("gate", self._flow.open_gate(visit, changes))

    def _gate_merge_ended(self, visit: Visit, handle: WorkerHandle) -> None:
        self._workers.notice_stop()
        result, failure = handle.result, self._state.scopes[""].failure
        if result and handle.worker_id and result.status == "done" and not failure:
            merged = (result.patch, visit.name, handle.worker_id)
            visit.heads, visit.started = revisions.record(self._state, visit.heads, *merged), False
        else:
            detail = f"the patches for {quoted(visit.name)} could not be merged: {_why(handle)}"
            self._flow.refused(
                visit, failure or FlowFailure(reason="all-children-down", detail=detail)
            )

    def decide(self, decision: GateDecision) -> None:
        result = GateResult(choice=decision.choice, by=decision.by, comment=decision.comment)
        self._flow.gate_decided(visit_for(self._state, decision), result)
        self._news = True

    # The deliverable's check

    async def _check(self, output: FlowOutput) -> None:
        state, runner = self._state, self._owner.runner
        if state.winner or _FINAL_CHECK in self._team.handles:
            return
        state.warnings += output.warnings
        reply = Text(text=to_json(output.results))
        if json_size(reply.text) > _MAX_OUTPUT_BYTES:
            detail = (
                f"the flow's output is over {_MAX_OUTPUT_BYTES:,} bytes; keep long text in files"
            )
            self._flow.fail(FlowFailure(reason="no-result-selected", detail=detail))
            return
        if cut(reply.text) != reply.text:
            reply = await runner.run(
                STORE_TEXT, StoreTextInput(text=reply.text), "store the output"
            )
        check = self._launcher.final_check
        delegation = self._check_input("deliverable.check", output.heads, reply, check)
        patch = delegation.job.parents.patch
        waivers = delegation.job.checks.waivers
        known = self._has_passed(check, patch, waivers)
        has_commands = isinstance(check, CommandCheck) or self._launcher.origin.checks
        if delegation.job.parents.merge or (has_commands and not known):
            self._start(_FINAL_CHECK, delegation)
            return
        out = Output(content=reply.text, whole_content=reply.whole, patch=patch)
        verdict: CheckVerdict = CheckPassed()
        if known:
            state.concerns, state.waivers = known.concerns, (*known.waivers, *waivers)
        else:
            job = with_origin(delegation.job, delegation.node, self._launcher.origin, self._graph)
            delegation = delegation.starting(job, None)
            judged = await judge(runner, delegation, out, lambda *w: state.warnings.extend(w))
            verdict, state.concerns, state.waivers = judged.verdict, judged.concerns, judged.waivers
        self._conclude(verdict, out, None)

    def _has_passed(
        self, check: Check, patch: BlobRef | None, waivers: tuple[Waiver, ...]
    ) -> Passed | None:
        """A command check reads only the patch, so it need not run twice on the same one."""
        passed = self._state.passed
        if not (isinstance(check, CommandCheck) and passed and passed.patch == patch):
            return None
        node = self._graph.any_node(passed.node)
        # A reviewed node's check has left its concerns open.
        is_open = self._graph.is_reviewed(node) and unwaived(
            passed.concerns, passed.waivers + waivers
        )
        return passed if node.check == check and not is_open else None

    def _final_check_ended(self, handle: WorkerHandle) -> None:
        if (result := handle.result) and result.output:
            self._state.warnings += result.warnings
            self._state.concerns, self._state.waivers = result.concerns, result.waivers
            self._conclude(result.verdict, result.output, handle.worker_id)
        else:
            detail = f"the flow's output could not be checked: {_why(handle)}"
            self._flow.fail(FlowFailure(reason="all-children-down", detail=detail))

    def _conclude(self, verdict: CheckVerdict, out: Output, checked_by: str | None) -> None:
        state, output = self._state, self._flow.output()
        assert isinstance(output, FlowOutput)
        if not isinstance(verdict, CheckPassed):
            detail = f"the flow's output did not pass the check: {verdict.reason}"
            self._flow.fail(
                FlowFailure(reason="no-result-selected", detail=detail, failure=verdict.failure)
            )
            return
        # The winner is the worker that left the delivered patch, or else the last one.
        workers = [row.worker_id for row in self.ledger if row.worker_id]
        author = state.authors[output.heads[-1]] if output.heads else workers[-1]
        merged = checked_by if revisions.needs_merge(state, output.heads) else None
        state.winner = (merged or author, out)

    def _check_input(
        self, name: str, heads: tuple[str, ...], reply: Text, check: Check | None
    ) -> DelegationInput:
        parents = revisions.parents_of(self._state, heads)
        kind = MergeJob if parents.merge else CheckJob
        task = f"Merge {len(heads)} patches." if parents.merge else "Check the flow's output."
        job = kind(
            task=Task(text=task),
            parents=parents,
            checks=Checks(check=check, waivers=revisions.waivers_of(self._state, heads)),
            read_only=True,
            reply=reply,
        )
        return self._launcher.input_for(name, job)

    def _start(self, key: str, delegation: DelegationInput) -> None:
        nothing = {"tokens": 0, "nanodollars": 0}
        request = {"key": key, "delegation": delegation, "ceiling": nothing}
        self._team.start(WorkerRequest.model_validate(request))


def visit_for(state: FlowState, decision: GateDecision) -> Visit:
    """The visit that `decision` answers. It raises what the `decide` update is refused with."""
    try:
        gate = find_gate(state.gates, decision.gate, decision.choice, decision.visit)
    except BadInput as error:
        raise ApplicationError(str(error), type="BadInput") from None
    return next(visit for visit in state.scopes[""].visits.values() if visit.question == gate)


def _why(handle: WorkerHandle) -> str | None:
    ending = handle.result or handle.refusal
    return ending.reason if ending else None
