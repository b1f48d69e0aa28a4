"""The activities of a batch. Its items' texts are in the blob store, and only these read them."""

import asyncio
import json
from collections import OrderedDict

from pydantic_core import to_json
from temporalio import activity

from retinue.activities import (
    FINISH_BATCH,
    LOAD_CHECKS,
    PREPARE_BATCH,
    PREPARE_ITEM,
    READ_RUN,
    STORE_ITEMS,
)
from retinue.core.backlog import plan as backlogs
from retinue.core.backlog.checks import numbered
from retinue.core.payloads.batch import (
    Backlog,
    BatchState,
    FinishBatchInput,
    ItemState,
    LoadChecksInput,
    PreparedItem,
    PrepareItemInput,
    ReadRunInput,
    StoreItemsInput,
)
from retinue.core.payloads.checks import ExtraCheck
from retinue.core.payloads.patches import Merge, Revision
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.host.context import current_host
from retinue.journal import reading
from retinue.journal.batch import PAGE, BatchReader, items_in
from retinue.journal.batch_start import check_batch
from retinue.journal.origin import conversations_of
from retinue.journal.view import View

_INLINE_ITEMS = 1_000_000  # bytes
_CACHED = 8
_backlogs: OrderedDict[BlobRef, Backlog] = OrderedDict()


def retry_task(task: str, reason: str) -> str:
    return (
        "Your change passed its checks alone, but it cannot land together with the other changes "
        "that have landed since. Your workspace now holds both. Make them work together, and keep "
        f"what the other changes do.\n\nWhy it could not land:\n{reason}\n\nYour task was:\n{task}"
    )


@activity.defn(name=PREPARE_BATCH.name)
async def prepare_batch(text: str) -> BatchState:
    """Validate the input, and return the state that the batch starts in."""
    host, batch_id = current_host(), activity.info().workflow_id or ""
    given = backlogs.parse_input(json.loads(text))
    checked = await check_batch(batch_id, given, host.client, host.blobs)
    stored = await host.blobs.put(checked.backlog.model_dump_json().encode())
    plan = backlogs.make_plan(given, checked.backlog, stored, checked.first)
    waiting = len(checked.backlog.items) - len(checked.kept)
    state = BatchState(
        plan=plan, stages=[*(it.stage for it in checked.kept), *["waiting"] * waiting]
    )
    if earlier := checked.earlier:
        state.base, state.landed_count = earlier.base, len(checked.kept)
        state.first_tree = state.landed_tree = earlier.landed_tree
        state.keep_reports(checked.kept)
        state.pages = [await host.blobs.put(PAGE.dump_json(checked.kept))]
    return state


@activity.defn(name=PREPARE_ITEM.name)
async def prepare_item(args: PrepareItemInput) -> PreparedItem:
    """The graph for an item's next run, or with no `share` for the check of its merge."""
    host, state = current_host(), args.item
    backlog = await _load(args.backlog)
    item, task, conversations = backlog.items[state.index], None, {}
    if args.share is not None and state.reason:
        task = retry_task(item.task, state.reason)
        last_run = View(state.run_ids[-1], await reading.read(host.client, state.run_ids[-1]))
        conversations = conversations_of(last_run, None)
    graph = await asyncio.to_thread(backlogs.graph_for, backlog.graph, item, task)
    own = [n for n in backlog.checks_of[state.index] if not backlog.checks[n].of_graph]
    return PreparedItem(
        id=item.id,
        graph=backlogs.within(graph, args.share or {}),
        checks=numbered(backlog, (*own, *state.broken), args.reports),
        conversations=conversations,
        ticket=item.ticket,
        dependencies=_merge_of(item.after, backlog, await items_in(args.pages, host.blobs))
        if args.pages
        else None,
    )


@activity.defn(name=LOAD_CHECKS.name)
async def load_checks(args: LoadChecksInput) -> tuple[ExtraCheck, ...]:
    return numbered(await _load(args.backlog), args.checks, args.reports)


@activity.defn(name=READ_RUN.name)
async def read_run(args: ReadRunInput) -> Spend:
    """What a run had spent when it was cancelled or terminated, and so returned no outcome."""
    spent = View(args.run_id, await reading.read(current_host().client, args.run_id)).spent
    return spent.model_copy(update={"estimated": True})  # a call may have been in flight


@activity.defn(name=STORE_ITEMS.name)
async def store_items(args: StoreItemsInput) -> BlobRef:
    return await current_host().blobs.put(PAGE.dump_json(args.items))


@activity.defn(name=FINISH_BATCH.name)
async def finish_batch(args: FinishBatchInput) -> BatchOutcome:
    blobs = current_host().blobs
    reader = BatchReader(activity.info().workflow_id or "", blobs)
    await reader.take(args.progress)
    reader.ended = "completed"
    assert reader.view is not None
    outcome = reader.view.outcome()
    if len(items := to_json(outcome.items)) <= _INLINE_ITEMS:
        return outcome
    return outcome.model_copy(update={"items": (), "whole_items": await blobs.put(items)})


async def _load(ref: BlobRef) -> Backlog:
    """Cached, so that preparing an item takes the same time in a batch of any size."""
    if (backlog := _backlogs.pop(ref, None)) is None:
        backlog = Backlog.model_validate_json(await current_host().blobs.get(ref))
    _backlogs[ref] = backlog
    if len(_backlogs) > _CACHED:
        _backlogs.popitem(last=False)
    return backlog


def _merge_of(heads: tuple[str, ...], backlog: Backlog, finished: list[ItemState]) -> Merge:
    """`finished` is in order of time, so each item follows those that it started from."""
    known = {
        each.id: Revision(id=each.id, patch=each.patch, parents=backlog.items[each.index].after)
        for each in finished
        if each.stage == "passed"
    }
    if len(heads) == 1:
        return Merge(heads=heads, revisions=(Revision(id=heads[0], patch=known[heads[0]].patch),))
    return Merge.of(heads, known)
