"""The activities of a batch. Its items' texts are in the blob store, and only these read them."""

import asyncio
import json
from collections import OrderedDict
from functools import partial
from graphlib import TopologicalSorter

import structlog
from pydantic_core import to_json
from temporalio import activity
from temporalio.service import RPCError

from retinue.activities import (
    CHANGE_BATCH,
    FINISH_BATCH,
    GRADE_CASE,
    GRADED_PATCHES,
    LOAD_CHECKS,
    LOAD_ITEMS,
    MOVE_PATCHES,
    PREPARE_BATCH,
    PREPARE_ITEM,
    STORE_ITEMS,
    WAIT_FOR_ITEM,
)
from retinue.activities.waiting import result_of
from retinue.checks import grading
from retinue.checks.junit import JUnitReport
from retinue.core.backlog import plan as backlogs
from retinue.core.backlog.checks import numbered
from retinue.core.backlog.schedule import CANCELLED, Schedule
from retinue.core.backlog.stages import Stages
from retinue.core.backlog.tasks import task_for, ticket_for
from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck, RefCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.batch import (
    Backlog,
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
from retinue.core.payloads.cases import (
    Grade,
    GradedPatches,
    GradedPatchesInput,
    GradeInput,
    SuiteRun,
)
from retinue.core.payloads.checks import ExtraCheck
from retinue.core.payloads.origin import Unreviewed
from retinue.core.payloads.patches import Merge, Revision
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.outcome import Outcome, Output, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut
from retinue.host.context import current_host
from retinue.host.server_errors import workflow_not_found
from retinue.journal import batch_runs, batch_start, reading
from retinue.journal import entries as e
from retinue.journal.batch import PAGE, BatchReader, items_in, read_ended_batch
from retinue.journal.origin import unreviewed_in
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.rebasing import against_new_base

log = structlog.get_logger()

_INLINE_ITEMS = 1_000_000  # bytes
_REPLY = 1_500  # bytes of a winner's reply that are kept, for its commit message
_CACHED = 8
_backlogs: OrderedDict[BlobRef, Backlog] = OrderedDict()


@activity.defn(name=PREPARE_BATCH.name)
async def prepare_batch(text: str) -> BatchState:
    """Validate the input, and return the state that this execution starts in."""
    host, batch_id = current_host(), activity.info().workflow_id or ""
    match json.loads(text):
        case {"continues": str(run_id), **others} if not others:
            return await _continued_state(batch_id, run_id)
        case data:
            given = backlogs.parse_input(data)
    checked = await batch_start.check_batch(batch_id, given, host.client, host.blobs)
    log.info("the batch's spending caps", batch=batch_id, caps=checked.caps.in_words())
    return await batch_start.first_state(given, checked, host.blobs)


async def _continued_state(batch_id: str, run_id: str) -> BatchState:
    """An execution that was terminated has left runs open, with work and spend to take over."""
    host = current_host()
    view = await read_ended_batch(host.client, host.blobs, batch_id, run_id)
    state, items = await asyncio.to_thread(batch_start.recorded_state, view)
    left_open = [items[each.index] for each in view.progress.items if each.stage == "running"]
    for item in left_open:
        result = ItemResult(patch=item.patch, failure=CANCELLED)
        if item.execution:  # the run cancels itself, since its batch has closed
            args = WaitForItemInput(backlog=state.plan.backlog, item=item, share={})
            result = await wait_for_item(args)
        state.active[item.index], state.reserved[item.index] = item, {}
        Schedule(Stages(state)).run_ended(item, result, 0, stopping=True)
    return await batch_start.paged(state, items, host.blobs)


@activity.defn(name=CHANGE_BATCH.name)
async def change_batch(args: ChangeBatchInput) -> ChangedBatch:
    return await batch_start.changed_state(args.state, args.change, args.base, current_host().blobs)


@activity.defn(name=PREPARE_ITEM.name)
async def prepare_item(args: PrepareItemInput) -> PreparedItem:
    state, backlog = args.item, await _load(args.backlog)
    item = backlog.items[state.index]
    case = backlog.cases[state.index] if backlog.cases else None
    if case and case.graph is None:
        raise BadInput(case.problem)
    graph = await _graph(backlog, state.index, task_for(item, state))
    finished = await items_in(args.pages, current_host().blobs)
    upstream = case.patch if case and case.upstream else None
    as_it_is = Unreviewed(node=graph.entry[0].node, report="") if upstream else None
    return PreparedItem(
        id=item.id,
        graph=backlogs.within(graph, args.share),
        checks=_extra_checks(backlog, state, args.reports),
        conversations=await _conversations(state),
        ticket=ticket_for(item, state),
        unreviewed=as_it_is or await _unreviewed(state, graph),
        patch=upstream,
        dependencies=_merge_of(item.after, backlog, finished) if args.pages else None,
    )


@activity.defn(name=WAIT_FOR_ITEM.name)
async def wait_for_item(args: WaitForItemInput) -> ItemResult:
    item, result = args.item, await _result_of(args)
    was_judged = result.failure and result.failure.kind in ("check", "gave-up", "edge-cap")
    if not (was_judged and item.merge_base and result.patch == item.merge_base):
        return result
    journal = await _journal(item.run_ids[-1])
    seen = await batch_runs.landed_file_seen(item, journal, current_host().blobs)
    return result.model_copy(update={"already_in": seen})


async def _result_of(args: WaitForItemInput) -> ItemResult:
    item, backlog = args.item, await _load(args.backlog)
    run = WaitForWorkflowInput(workflow_id=item.run_ids[-1], first_run_id=item.execution)
    outcome, why_none = await result_of(run, Outcome)
    graph = await _graph(backlog, item.index)
    if not (outcome and isinstance(outcome.result, Winner)):
        journal = await _journal(run.workflow_id)
        return batch_runs.without_winner(item, graph, args.share, journal, why_none)
    out, check = outcome.result.out, graph.deliverable.check
    has_report = isinstance(check, CommandCheck) and check.has_report
    journal = await _journal(run.workflow_id) if has_report else []
    # Only a function check reads the reply again, at the merge.
    whole = out.whole_content if isinstance(check, RefCheck) else None
    if isinstance(check, RefCheck) and not whole and cut(out.content, _REPLY) != out.content:
        whole = await current_host().blobs.put(out.content.encode())
    reply = Output(content=cut(out.content, _REPLY), whole_content=whole, patch=out.patch)
    extra = _extra_checks(backlog, item, {})
    return batch_runs.of_winner(item, graph, extra, outcome, reply, journal)


@activity.defn(name=LOAD_CHECKS.name)
async def load_checks(args: LoadChecksInput) -> LoadedChecks:
    backlog = await _load(args.backlog)
    graph = await _graph(backlog, args.item, "Check the tree.")
    return LoadedChecks(graph=graph, checks=numbered(backlog, args.checks, args.reports))


@activity.defn(name=LOAD_ITEMS.name)
async def load_items(args: LoadItemsInput) -> tuple[ItemState, ...]:
    latest = {item.index: item for item in await items_in(args.pages, current_host().blobs)}
    return tuple(latest[index] for index in args.indexes)


@activity.defn(name=STORE_ITEMS.name)
async def store_items(args: StoreItemsInput) -> BlobRef:
    return await current_host().blobs.put(PAGE.dump_json(args.items))


@activity.defn(name=MOVE_PATCHES.name)
async def move_patches(args: MovePatchesInput) -> list[BlobRef | None]:
    return await against_new_base(args.old, args.new, args.patches, current_host().blobs)


@activity.defn(name=GRADED_PATCHES.name)
async def graded_patches(args: GradedPatchesInput) -> GradedPatches:
    backlog, blobs = await _load(args.backlog), current_host().blobs
    check, real = (
        (await _graph(backlog, args.item)).deliverable.check,
        backlog.cases[args.item].patch,
    )
    assert isinstance(check, CommandCheck)
    diffs, tests = Diffs(blobs), partial(grading.graded_files, check)
    patches = [await diffs.with_files_of(args.base, it, real, tests) for it in (None, args.patch)]
    before, result = [await blobs.put(patch) if patch else None for patch in patches]
    return GradedPatches(before=before, after=real, result=result)


@activity.defn(name=GRADE_CASE.name)
async def grade_case(args: GradeInput) -> Grade:
    async def tested(run: SuiteRun) -> grading.Tested:
        text = run.report and await current_host().blobs.get(run.report)
        return grading.Tested(
            run.exit_code, JUnitReport.model_validate_json(text) if text else None
        )

    before, after, *results = [await tested(it) for it in (args.before, args.after, *args.results)]
    return await asyncio.to_thread(grading.grade, before, after, results)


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


async def _graph(backlog: Backlog, index: int, task: str | None = None) -> Graph:
    data = (backlog.cases and backlog.cases[index].graph) or backlog.graph
    return await asyncio.to_thread(backlogs.graph_for, data, backlog.items[index], task)


def _extra_checks(
    backlog: Backlog, item: ItemState, reports: dict[int, BlobRef]
) -> tuple[ExtraCheck, ...]:
    own = [n for n in backlog.checks_of[item.index] if not backlog.checks[n].of_graph]
    return numbered(backlog, (*own, *item.broken), reports)


async def _journal(run_id: str) -> list[e.Entry]:
    """Empty if the run has passed Temporal's retention."""
    try:
        return await reading.read(current_host().client, run_id)
    except RPCError as error:
        if not workflow_not_found(error):
            raise
        return []


async def _conversations(item: ItemState) -> dict[str, SavedConversation]:
    """A run that stopped before its agent started has none, so look further back."""
    for run_id in reversed(item.run_ids):
        if found := batch_runs.conversations_in(View(run_id, await _journal(run_id))):
            return found
    return {}


async def _unreviewed(item: ItemState, graph: Graph) -> Unreviewed | None:
    """Unless a person has asked for more, a patch that lacks only its review needs no coder."""
    if not (item.run_ids and any(node.reviews for node in graph.agents.values())):
        return None
    run_id = item.run_ids[-1]
    if any(sent.request and sent.run_id == run_id for sent in item.sent_back):
        return None
    return unreviewed_in(View(run_id, await _journal(run_id)), graph)


def _merge_of(heads: tuple[str, ...], backlog: Backlog, finished: list[ItemState]) -> Merge:
    passed = {each.id: each for each in finished if each.stage == "passed"}
    after = {  # one that they came after may have been sent back since
        name: tuple(other for other in backlog.items[each.index].after if other in passed)
        for name, each in passed.items()
    }
    known = {
        name: Revision(id=name, patch=passed[name].patch, parents=after[name])
        for name in TopologicalSorter(after).static_order()
    }
    if len(heads) == 1:
        return Merge(heads=heads, revisions=(Revision(id=heads[0], patch=known[heads[0]].patch),))
    return Merge.of(heads, known)
