"""One batch, from outside: starting it and reading it."""

import asyncio
import hashlib
import json
import uuid
from contextlib import aclosing
from typing import Any

from temporalio.client import WorkflowExecutionDescription
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from retinue.core.backlog.changes import NothingToDo
from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW, BatchInput
from retinue.core.payloads.batch_changes import CHANGE_SIGNAL, Add, Change, Resume
from retinue.core.payloads.deployment import VERSION
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.record import BlobRef
from retinue.core.redaction import redact
from retinue.journal.batch import follow_batch, read_batch
from retinue.journal.batch_start import apply_change, recorded_state
from retinue.journal.batch_view import BatchView
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import Handle, describe_workflow
from retinue.workflows.common.activity_runner import TASK_TIMEOUT

_INLINE_ITEMS = 200_000  # bytes
_INPUT = "input"  # a memo: the digest of each part of the input, to tell a resume from a mistake


class Batch(Handle[BatchOutcome]):
    """A handle on a batch, which may be hosted anywhere."""

    _sent: tuple[object, ...] = ()  # the ids of changes

    async def view(self) -> BatchView:
        return await read_batch(self.temporal.client, self.blobs, self.id)

    async def outcome(self) -> BatchOutcome:
        """Wait for the batch to end. It raises `BadInput` if a change sent here was refused."""
        async with aclosing(follow_batch(self.temporal.client, self.blobs, self.id)) as changes:
            async for reader in changes:
                if reader.ended and (view := reader.view):
                    self.answer_in(view)
                    return view.outcome()
        return (await self.view()).outcome()

    def answer_in(self, view: BatchView) -> str | None:
        """What the batch says of the changes that were sent here, once it has them all."""
        records = [it for it in view.progress.changes if it.change and it.change.id in self._sent]
        if refused := next((record for record in records if record.refused), None):
            raise BadInput(refused.note)
        return "; ".join(it.note for it in records) if len(records) >= len(self._sent) else None

    async def send(self, *changes: Change) -> str:
        """Have the batch make changes, and return what they will do. It needs no host.

        It raises `BadInput`, and sends none, if the batch would refuse one. A batch that has ended
        goes on in a new execution, on the task queue that it had.
        """
        view, notes, needed = await self.view(), list[str](), list[Change]()
        state, items = await asyncio.to_thread(recorded_state, view)
        for change in changes:
            _refuse_keys(change.model_dump_json(), "the text or an item")
            try:
                notes.append(
                    await apply_change(state, items, view.backlog, change, None, self.blobs)
                )
                needed.append(change)
            except NothingToDo as said:
                notes.append(str(said))
        if needed:
            await self.migrate()
        for change in needed:
            parts: dict[str, object] = {"id": change.id or uuid.uuid4().hex}
            if isinstance(change, Add) and not isinstance(change.items, BlobRef):
                parts["items"] = await self.inline_or_stored(change.items)
            if not any(it.change and it.change.id == parts["id"] for it in view.progress.changes):
                self._sent += (parts["id"],)
            sent = change.model_copy(update=parts)
            await self._signal_with_start(sent, WorkflowIDConflictPolicy.USE_EXISTING)
        return "; ".join(notes)

    async def migrate(self) -> bool:
        """If an earlier release began this open batch, end that execution and start a new one."""
        found = await describe_batch(self.id, self.temporal)
        if found is None or found.close_time is not None:
            return False
        progress: dict[str, Any] | None = await found.memo_value("progress", None)
        if progress is None or progress.get("version", 2) >= VERSION:
            return False
        resume = Resume(everything=True, by="the upgrade")
        await self._signal_with_start(resume, WorkflowIDConflictPolicy.TERMINATE_EXISTING)
        return True

    async def _signal_with_start(self, change: Change, if_open: WorkflowIDConflictPolicy) -> None:
        found = await describe_batch(self.id, self.temporal)
        assert found is not None
        memo = {key: it for key, it in (await found.memo()).items() if key in (_INPUT, "summary")}
        try:
            await self.temporal.client.start_workflow(
                BATCH_WORKFLOW,
                {"continues": found.run_id},
                id=self.id,
                task_queue=found.task_queue,
                id_conflict_policy=if_open,
                task_timeout=TASK_TIMEOUT,
                memo=memo,
                start_signal=CHANGE_SIGNAL,
                start_signal_args=[change],
            )
        except RPCError as error:
            raise Unavailable(f'Temporal did not reach the batch "{self.id}": {error}') from None

    async def inline_or_stored(self, items: list[Any]) -> list[Any] | BlobRef:
        text = json.dumps(items)
        return items if len(text) <= _INLINE_ITEMS else await self.blobs.put(text.encode())


def new_batch_id() -> str:
    return f"batch-{uuid.uuid4().hex[:10]}"


async def describe_batch(batch_id: str, temporal: Temporal) -> WorkflowExecutionDescription | None:
    described = await describe_workflow(batch_id, temporal)
    if described and described.workflow_type != BATCH_WORKFLOW:
        raise BadInput(f'"{batch_id}" is the id of a {described.workflow_type}; choose another')
    return described


async def is_batch(workflow_id: str, temporal: Temporal) -> bool:
    described = await describe_workflow(workflow_id, temporal)
    return described is not None and described.workflow_type == BATCH_WORKFLOW


async def start_batch(batch: Batch, given: BatchInput, queue: str) -> bool:
    """Returns False, and starts nothing, if a batch with this id and this input exists."""
    _refuse_keys(given.model_dump_json(), "the graph or an item")
    data = given.model_dump(mode="json", exclude_defaults=True)
    if isinstance(data["items"], list):
        data["items"] = await batch.inline_or_stored(data["items"])
    try:
        await batch.temporal.client.start_workflow(
            BATCH_WORKFLOW,
            data,
            id=batch.id,
            task_queue=queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=TASK_TIMEOUT,
            memo={_INPUT: _digests(given)},
        )
    except WorkflowAlreadyStartedError:
        if found := await describe_batch(batch.id, batch.temporal):
            await require_same_input(found, given)
        return False
    except RPCError as error:
        raise Unavailable(f'Temporal did not start the batch "{batch.id}": {error}') from None
    return True


async def require_same_input(found: WorkflowExecutionDescription, given: BatchInput) -> None:
    began_with: dict[str, str] = await found.memo_value(_INPUT, {})
    if differing := [key for key, it in _digests(given).items() if began_with.get(key, it) != it]:
        raise BadInput(
            f'the batch "{found.id}" began with other input (in {", ".join(differing)}). '
            f"Go on with it by `retinue resume`, `retry` or `add`, or choose a new id, with "
            f"--from {found.id} to keep what landed"
        )


def _refuse_keys(text: str, what: str) -> None:
    if redact(text) != text:
        raise BadInput(
            f"{what} holds one of this host's keys, which would be stored in the batch's history; "
            "remove it"
        )


def _digests(given: BatchInput) -> dict[str, str]:
    parts = given.model_dump(mode="json", exclude={"origin"})
    parts["graph"].pop("name", None)  # it may come from the file's name
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for key, part in parts.items()
    }
