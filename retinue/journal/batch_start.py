"""Checking a batch's input, which for a follow-up means reading the earlier batch."""

import asyncio
import json
from dataclasses import dataclass

from temporalio.client import Client

from retinue.core.backlog.items import parse_items
from retinue.core.backlog.plan import check_batch_id, make_backlog
from retinue.core.errors import BadInput
from retinue.core.payloads.batch import Backlog, BatchInput, BatchProgress, Item, ItemState
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.journal.batch import read_batch
from retinue.journal.batch_view import BatchView
from retinue.storage.agent_log import BlobSource


@dataclass(frozen=True)
class CheckedBatch:
    """A valid input. `kept` are the earlier batch's items that need not run again."""

    backlog: Backlog
    first: Item  # of those that were given
    kept: tuple[ItemState, ...]
    earlier: BatchProgress | None


async def check_batch(
    batch_id: str, given: BatchInput, client: Client, blobs: BlobSource
) -> CheckedBatch:
    check_batch_id(batch_id)
    data = (
        json.loads(await blobs.get(given.items))
        if isinstance(given.items, BlobRef)
        else given.items
    )
    if not isinstance(data, list):
        raise BadInput("items must refer to a JSON array")
    earlier = await read_batch(client, blobs, given.from_) if given.from_ else None
    kept, states = _done_in(earlier, merge=given.merge) if earlier else (None, ())
    entries = ((f"items[{index}]", each) for index, each in enumerate(data))
    items = parse_items(entries, "the batch", done=[each.id for each in states])
    backlog = await asyncio.to_thread(make_backlog, given.graph, items, kept)
    return CheckedBatch(backlog, items[0], states, earlier.progress if earlier else None)


def _done_in(earlier: BatchView, *, merge: bool) -> tuple[Backlog, tuple[ItemState, ...]]:
    if not earlier.ended:
        raise BadInput(f'the batch "{earlier.batch_id}" is still running; wait, or cancel it')
    if earlier.progress.merge != merge:
        how = "leave out" if earlier.progress.merge else "pass"
        raise BadInput(f'to follow up on "{earlier.batch_id}", {how} --no-merge as it did')
    done = earlier.done()
    backlog = Backlog(
        graph=earlier.backlog.graph,
        items=tuple(each.item for each in done),
        checks=earlier.backlog.checks,
        checks_of=tuple(earlier.backlog.checks_of[each.state.index] for each in done),
        budgets={},
    )
    states = (
        each.state.model_copy(update={"index": index, "spent": Spend(), "broken": ()})
        for index, each in enumerate(done)
    )
    return backlog, tuple(states)
