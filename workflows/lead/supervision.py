"""What a lead can do besides spawning: observe, steer and cancel workers, and submit a result."""

from temporalio.exceptions import FailureError

from retinue.activities import OBSERVE_WORKER
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.agent import WorkerMessage
from retinue.core.payloads.lead import DiffRequest, LeadState, ObserveWorkerInput
from retinue.core.payloads.team import WorkerRequest
from retinue.core.payloads.tools import ToolCall, ToolResult, failed
from retinue.core.records import ids
from retinue.core.records.outcome import LedgerRow, Output, Verdict
from retinue.core.records.text import MAX_INLINE_BYTES, cut, one_line
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.checks.judge import check_output
from retinue.workflows.common.failures import reason_of
from retinue.workflows.common.ui import literal
from retinue.workflows.lead import tools
from retinue.workflows.lead.tools import BadCall, answer
from retinue.workflows.sandbox.workspace import summarize_patch
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team, WorkerHandle

SUBMISSION = "submission"  # the key of the child that checks the lead's own result


class Supervision:
    """Answers the calls of the tools in `lead_tools`. A method raises `BadCall` for a mistake."""

    def __init__(
        self, owner: AgentWorkflow, state: LeadState, team: Team, launcher: DelegationLauncher
    ) -> None:
        self._owner, self._state, self._team, self._launcher = owner, state, team, launcher
        self.tools = {
            "observe_agent": self._observe,
            "steer_agent": self._steer,
            "cancel_worker": self._cancel,
            "submit_result": self._submit,
        }

    async def _observe(self, call: ToolCall) -> ToolResult:
        asked = tools.read(call, tools.Observe)
        worker = self._find(asked.worker_id)
        worker_id = worker.worker_id or ""
        args = ObserveWorkerInput(worker_id=worker_id, ended=isinstance(worker, LedgerRow))
        told: dict[str, object] = {"workerId": worker_id}
        try:
            if isinstance(worker, WorkerHandle):
                if asked.diff:
                    raise BadCall(f"{worker_id} has not ended, so it has no diff yet.")
                told["status"] = "queued" if worker.queued else "running"
                if worker_id not in self._launcher.children:
                    return answer(**told)
            elif asked.diff:
                patch = self._state.revisions[worker_id].patch
                diff = DiffRequest(patch=patch, path=asked.path, offset=asked.offset)
                args = args.model_copy(update={"diff": diff})
            else:
                told |= await self._ending(worker, worker_id)
            seen = await self._owner.runner.run(
                OBSERVE_WORKER, args, f"observe {literal(worker_id)}"
            )
        except FailureError as error:
            return failed(f"{worker_id} cannot be observed just now: {reason_of(error)}")
        return answer(**told | seen.model_dump(exclude_none=True))

    async def _ending(self, row: LedgerRow, worker_id: str) -> dict[str, object]:
        patch = self._state.revisions[worker_id].patch
        changes = await summarize_patch(self._owner.runner, patch)
        return {
            "status": row.status,
            "valid": row.valid,
            "reason": row.reason,
            "tokens": row.spent.tokens.total,
            "changes": changes.text() if self._launcher.base else None,
        }

    async def _steer(self, call: ToolCall) -> ToolResult:
        asked = tools.read(call, tools.Steer)
        worker = self._running(asked.worker_id)
        message = WorkerMessage(text=asked.instruction, by="lead", interrupt=asked.interrupt)
        if not await self._team.send(worker, message):
            raise BadCall(f"{worker.worker_id} has already ended.")
        return answer(workerId=worker.worker_id, delivered=True)

    async def _cancel(self, call: ToolCall) -> ToolResult:
        asked = tools.read(call, tools.Cancel)
        worker, why = self._running(asked.worker_id), one_line(asked.reason, 500)
        self._team.cancel(worker, "the lead cancelled it" + (why and f": {why}"))
        return answer(workerId=worker.worker_id, cancelled=True)

    async def _submit(self, call: ToolCall) -> ToolResult:
        asked, scope = tools.read(call, tools.Submit), self._owner.scope
        if running := [each.worker_id or each.state.node for each in self._team.handles.values()]:
            listed = ", ".join(running[:20])
            raise BadCall(f"Workers are still running: {listed}. Wait for them or cancel them.")
        if self._owner.state.news:
            raise BadCall("A worker has ended since your last turn. Read its result first.")
        source = self._find(asked.patch_from).worker_id if asked.patch_from else None
        # If the lead names no patch, the check runs on the one that the run started from.
        patch = self._state.revisions[source].patch if source else self._launcher.origin.patch
        out = Output(content=asked.text, patch=patch)
        verdict = await self._judge(out)
        scope.raise_if_stopped()
        if not verdict.valid:
            return answer(accepted=False, reason=cut(verdict.reason or "", MAX_INLINE_BYTES // 4))
        self._state.first_valid = (ids.lead_id(self._launcher.run_id), out)
        scope.stop("won", "the lead's own result passed the check")
        return answer(accepted=True)

    async def _judge(self, out: Output) -> Verdict:
        launcher, check = self._launcher, self._launcher.graph.deliverable.check
        assert not callable(check)  # history holds only a reference to a function
        if out.patch is None and not (isinstance(check, CommandCheck) or launcher.origin.checks):
            return await check_output(self._owner.runner, launcher.run_id, check, out)
        request = WorkerRequest(
            key=SUBMISSION,
            delegation=launcher.input_for_check("", check, out.patch, reply=out.content),
            ceiling={"tokens": 0, "nanodollars": 0},
        )
        handle = await self._team.run(request)
        if handle.refusal:
            return Verdict(False, handle.refusal.reason)
        assert handle.result is not None
        return Verdict(handle.result.valid, handle.result.reason)

    def _running(self, name: str) -> WorkerHandle:
        if isinstance(worker := self._find(name), LedgerRow):
            raise BadCall(f"{worker.worker_id} has already ended.")
        return worker

    def _find(self, name: str) -> WorkerHandle | LedgerRow:
        worker_id = ids.in_full(self._launcher.run_id, name)
        rows = {row.worker_id: row for row in self._state.rows if row and row.worker_id}
        if found := self._team.find(worker_id) or rows.get(worker_id):
            return found
        live = (each.worker_id for each in self._team.handles.values() if each.worker_id)
        known = ", ".join([*rows, *live][-20:]) or "none yet"
        raise BadCall(f'There is no worker "{one_line(name, 100)}". The workers are: {known}.')
