"""Telling a run's batch and its user what the run waits for."""

import asyncio
from collections.abc import Coroutine, Sequence
from datetime import timedelta
from typing import Any

from temporalio import workflow

from retinue.core.payloads.batch import ITEM_WAITS, ItemWaits, Wait
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.state import RunState
from retinue.core.payloads.status import Approval
from retinue.core.records.waits import WAITING_MEMO
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.notifications import notify


class WaitAnnouncer:
    """Announces each gate, approval and wait for a provider once."""

    def __init__(self, runner: ActivityRunner) -> None:
        self._runner = runner
        self.sending: dict[asyncio.Task[object], None] = {}
        self._label: asyncio.Task[None] | None = None

    def update(
        self, state: RunState, gates: Sequence[WaitingGate], approvals: Sequence[Approval]
    ) -> None:
        self._label_timeline(waiting=bool(gates or approvals))
        run_id, batch = workflow.info().workflow_id, state.origin.batch
        waits = {
            f"gate {each.gate} {each.visit}": Wait(
                kind="gate", message=f"waiting for a decision at the gate {each.gate}"
            )
            for each in gates
        }
        for call in approvals:
            message = f"waiting for approval of a call of {call.tool}"
            waits[f"call {call.call_id}"] = Wait(kind="approval", message=message)
        new = [wait for key, wait in waits.items() if key not in state.announced]
        if model := state.any_model_wait:
            waits["model"] = Wait(kind="credit", message=model.message)
        if list(waits) == state.announced:
            return
        if bool(model) != ("model" in state.announced):
            workflow.upsert_memo({WAITING_MEMO: model and model.message})
            if model:
                work = batch.workflow_id if batch else run_id
                text = f"{work} is waiting for {model.wanted}. For more: retinue show {work}"
                self._send(notify(self._runner, "waits-for-credit", text, once=text))
        for wait in new:
            text = f"{run_id} is {wait.message}. For more: retinue show {run_id}"
            self._send(notify(self._runner, "needs-person", text))
        state.announced = list(waits)
        if batch:
            first = next(iter(waits.values()), None)
            waits_for = ItemWaits(run_id=run_id, wait=first)
            self._send(send_signal(batch.workflow_id, ITEM_WAITS, waits_for))

    def _label_timeline(self, *, waiting: bool) -> None:
        """With no host, the Temporal UI shows only history, where a timer can have a label."""
        if waiting and self._label is None:
            timer = workflow.sleep(timedelta(days=3650), summary="waiting for a person")
            self._label = asyncio.create_task(timer)
        elif self._label and not waiting:
            self._label.cancel()
            self._label = None

    def _send(self, work: Coroutine[Any, Any, object]) -> None:
        self.sending[task := asyncio.create_task(work)] = None
        task.add_done_callback(self.sending.pop)
