"""One batch, from outside: starting it and reading it."""

import hashlib
import json
import uuid
from contextlib import aclosing
from datetime import timedelta

from temporalio.client import WorkflowExecutionDescription
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW, BatchInput
from retinue.core.records.batch import BatchOutcome
from retinue.core.redaction import redact
from retinue.journal.batch import follow_batch, read_batch
from retinue.journal.batch_view import BatchView
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import Handle, describe_workflow

_INLINE_ITEMS = 200_000  # bytes
_INPUT = "input"  # a memo: the digest of each part of the input, to tell a resume from a mistake


class Batch(Handle[BatchOutcome]):
    """A handle on a batch, which may be hosted anywhere."""

    async def view(self) -> BatchView:
        return await read_batch(self.temporal.client, self.blobs, self.id)

    async def outcome(self) -> BatchOutcome:
        """Wait for the batch to end, however it does."""
        async with aclosing(follow_batch(self.temporal.client, self.blobs, self.id)) as changes:
            async for reader in changes:
                if reader.ended and (view := reader.view):
                    return view.outcome()
        return (await self.view()).outcome()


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
    if redact(text := given.model_dump_json()) != text:
        raise BadInput(
            "the graph or an item holds one of this host's keys, which would be stored in the "
            "batch's history; remove it"
        )
    data = given.model_dump(mode="json", exclude_defaults=True)
    if len(items := json.dumps(data["items"])) > _INLINE_ITEMS:
        data["items"] = await batch.blobs.put(items.encode())
    try:
        await batch.temporal.client.start_workflow(
            BATCH_WORKFLOW,
            data,
            id=batch.id,
            task_queue=queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=timedelta(seconds=3),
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
            f"Go on with it by `retinue resume`, or choose a new id, with --from {found.id} to "
            "keep what landed"
        )


def _digests(given: BatchInput) -> dict[str, str]:
    parts = given.model_dump(mode="json")
    parts["graph"].pop("name", None)  # it may come from the file's name
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for key, part in parts.items()
    }
