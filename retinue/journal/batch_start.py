"""The state that an execution of a batch starts in: from its input, or from an earlier one."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from temporalio.client import Client

from retinue.core.backlog.changes import Changes, NothingToDo
from retinue.core.backlog.items import MAX_ITEMS, TOO_MANY, parse_items
from retinue.core.backlog.merge_queue import MergeQueue
from retinue.core.backlog.plan import (
    caps_in,
    check_batch_id,
    differs,
    graph_for,
    make_backlog,
    make_plan,
    require_same_workspace,
)
from retinue.core.backlog.stages import DONE, Stages
from retinue.core.budget.account import caps_of
from retinue.core.budget.defaults import BatchCaps
from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.payloads.batch import (
    PAGE_ITEMS,
    UNFINISHED,
    Backlog,
    BatchInput,
    BatchPlan,
    BatchState,
    ChangedBatch,
    Item,
    ItemState,
    SentBack,
)
from retinue.core.payloads.batch_changes import Add, Change, CheckEach, Drop, Rebase, Resume, Retry
from retinue.core.payloads.cases import CASES, Case
from retinue.core.payloads.deployment import VERSION
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.journal.batch import PAGE, items_in, read_batch
from retinue.journal.batch_view import BatchView
from retinue.models.resolution import resolve_model
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobStore

_REWRITTEN = "The task has been rewritten. Make your change do what it says now."


@dataclass(frozen=True)
class CheckedBatch:
    """A valid input. With `from`, the backlog begins with the earlier batch's landed items."""

    backlog: Backlog
    first: Item  # of those that were given
    earlier: BatchView | None
    caps: BatchCaps  # with the defaults


async def check_batch(
    batch_id: str, given: BatchInput, client: Client, blobs: BlobSource
) -> CheckedBatch:
    check_batch_id(batch_id)
    earlier = await read_batch(client, blobs, given.from_) if given.from_ else None
    kept = _done_in(earlier, merge=given.merge) if earlier else None
    items, warnings = await _items(given.items, "the batch", kept, blobs)
    backlog = await asyncio.to_thread(make_backlog, given.graph, items, kept)
    if given.cases:
        backlog = backlog.model_copy(update={"cases": await _cases(given, len(items), blobs)})
    caps, default = await caps_for(given, items[0])
    backlog = backlog.model_copy(update={"warnings": warnings, "default_budget": default.item})
    return CheckedBatch(backlog, items[0], earlier, caps | default)


async def caps_for(given: BatchInput, first: Item) -> tuple[BatchCaps, BatchCaps]:
    """The caps that the input gives, and the default ones that apply beside them."""
    graph = await asyncio.to_thread(graph_for, given.graph, first)
    caps = BatchCaps(caps_in(given.budget), caps_of(graph.budget))
    models = [await resolve_model(node.profile.model, None) for node in graph.agents.values()]
    return caps, caps.defaults(priced=all(model.rates is not None for model in models))


async def first_state(given: BatchInput, checked: CheckedBatch, blobs: BlobStore) -> BatchState:
    backlog, earlier = checked.backlog, checked.earlier
    first = [item.id for item in backlog.items].index(checked.first.id)
    stored = await blobs.put(backlog.model_dump_json().encode())
    plan = make_plan(backlog, stored, first, checked.caps.total, given)
    items = _carried_over(earlier, backlog) if earlier else _unstarted(backlog)
    state = _state_of(plan, items)
    if earlier:
        state.base, state.landed_tree = earlier.progress.base, earlier.progress.landed_tree
        for each, item, carried in zip(earlier.done(), backlog.items, items, strict=False):
            if differs(each.item, item):
                Changes(state, items).redo(carried, _REWRITTEN)
                carried.before_retry = None  # it was made for another task
    elif given.origin:
        state.base, state.base_result = given.origin.base, given.origin.base_result
    return await paged(state, items, blobs)


def recorded_state(view: BatchView) -> tuple[BatchState, list[ItemState]]:
    """The state in which a batch was recorded, and each of its items.

    If it has ended, an item that was unfinished is skipped, unless it only waited for another.
    """
    progress, backlog = view.progress, view.backlog
    recorded = {item.index: item for item in progress.items}
    items = []
    for each, unstarted in zip(view.items(), _unstarted(backlog), strict=True):
        item = recorded.get(each.state.index, unstarted).model_copy(update={"id": each.item.id})
        if progress.version < 3 and item.failure and item.stage in ("waiting", "running"):
            run_id = item.run_ids[-1 if item.stage == "waiting" else 0]
            item.sent_back = (SentBack(run_id=run_id, failure=item.failure, at_merge=True),)
            item.returns = len(item.run_ids) - (item.stage == "running")
        if each.state.stage == "skipped":
            item.stage, item.failure = each.state.stage, each.state.failure
        item.keeps_place = False
        items.append(item)
    plan = make_plan(backlog, progress.backlog, progress.first, progress.caps, progress)
    state = _state_of(plan, items)
    state.base, state.base_result = progress.base, progress.base_result
    state.landed_tree, state.spent = progress.landed_tree, progress.spent
    state.changes, state.checks_started = list(progress.changes), progress.checks_started
    return state, items


async def changed_state(
    state: BatchState, change: Change, base: Base | None, blobs: BlobStore
) -> ChangedBatch:
    """`base` is the new base of a rebase."""
    backlog = Backlog.model_validate_json(await blobs.get(state.plan.backlog))
    started = (*await items_in(state.pages, blobs), *state.finished, *state.active.values())
    by_index = {item.index: item for item in started}
    items = [by_index.get(item.index, item) for item in _unstarted(backlog)]
    for item, given in zip(items, backlog.items, strict=True):
        item.id = given.id  # one that could not be prepared has none
    try:
        note = await apply_change(state, items, backlog, change, base, blobs)
    except NothingToDo as said:
        return ChangedBatch(state=None, note=str(said))
    state.no_more_runs = None
    return ChangedBatch(state=await paged(state, items, blobs), note=note)


async def apply_change(
    state: BatchState,
    items: list[ItemState],
    backlog: Backlog,
    change: Change,
    base: Base | None,
    blobs: BlobStore,
) -> str:
    """Returns what to tell its sender. With no `base`, a rebase is only validated."""
    for record in state.changes:
        if change.id and record.change and record.change.id == change.id and not record.refused:
            raise NothingToDo(f"this was done before: {record.note}")
    changes = Changes(state, items)
    match change:
        case Retry():
            return changes.retry(change)
        case Drop():
            return changes.drop(change)
        case Resume():
            return changes.resume(change)
        case CheckEach():
            return changes.check_each()
        case Add():
            added, warnings = await _items(change.items, "the list to add", backlog, blobs)
            longer = await asyncio.to_thread(_with_items, backlog, added, state.plan)
            longer = longer.model_copy(update={"warnings": (*backlog.warnings, *warnings)})
            stored = await blobs.put(longer.model_dump_json().encode())
            plan = make_plan(longer, stored, state.plan.first, state.plan.caps, state.plan)
            return changes.add(plan, [item.id for item in added])
        case Rebase():
            if not (state.plan.merge and state.base and state.base.commit):
                why = "has no repository" if state.plan.merge else "merged nothing"
                raise BadInput(f"this batch {why}, so it has no result to rebase")
            return changes.rebase(base) if base else "moving to the new base"


async def paged(state: BatchState, items: list[ItemState], blobs: BlobStore) -> BatchState:
    """`state`, small enough for one payload: most items that have started are in new pages."""
    started = [item for item in items if item != ItemState(index=item.index, id=item.id)]
    unfinished = (item.index for item in started if item.stage in UNFINISHED)
    group = (candidate.index for candidate in state.group)
    order = list(dict.fromkeys([*state.reserved, *group, *state.queue, *unfinished]))
    kept = len(state.reserved) + PAGE_ITEMS
    state.active, state.unloaded = {index: items[index] for index in order[:kept]}, order[kept:]
    rest = [item for item in started if item.index not in state.active]
    pages = (rest[start : start + PAGE_ITEMS] for start in range(0, len(rest), PAGE_ITEMS))
    state.finished, state.pages = [], [await blobs.put(PAGE.dump_json(tuple(it))) for it in pages]
    return state


def _state_of(plan: BatchPlan, items: list[ItemState]) -> BatchState:
    state = BatchState(version=VERSION, plan=plan, stages=[item.stage for item in items])
    stages = Stages(state)
    in_order = sorted(items, key=lambda item: (item.position is None, item.position or 0))
    for item in in_order:
        if item.stage in ("queued", "merged"):
            stages.enqueue(item)
        elif item.stage == "running":
            state.active[item.index], state.reserved[item.index] = item, {}
        elif item.failure and item.failure.kind == "duplicate":
            state.stages[item.index] = "duplicate"
        if item.has_passed and item.spent.tokens.total and not item.sent_back:
            state.spent_to_pass += item.spent
            state.passed_count += 1
    done = [item for item in in_order if item.stage in DONE]
    for item in done:
        item.position = state.landed_count
        state.landed_count += 1
    MergeQueue(stages).keep_reports(done)
    state.to_grade = [index for index in plan.with_tests if items[index].needs_grade]
    return state


def _unstarted(backlog: Backlog) -> list[ItemState]:
    return [ItemState(index=index, id=item.id) for index, item in enumerate(backlog.items)]


async def _items(
    given: BlobRef | list[Any], source: str, kept: Backlog | None, blobs: BlobSource
) -> tuple[tuple[Item, ...], tuple[str, ...]]:
    """The items, and warnings about what was left out."""
    data = json.loads(await blobs.get(given)) if isinstance(given, BlobRef) else given
    if not isinstance(data, list):
        raise BadInput("items must refer to a JSON array")
    entries = ((f"items[{index}]", each) for index, each in enumerate(data))
    done, warnings = [item.id for item in kept.items] if kept else [], list[str]()
    return parse_items(entries, source, done, warnings.append), tuple(warnings)


async def _cases(given: BatchInput, count: int, blobs: BlobSource) -> tuple[Case, ...]:
    assert given.cases is not None
    with suppress(ValidationError):
        cases = CASES.validate_json(await blobs.get(given.cases))
        if len(cases) == count and not (given.merge or given.from_ or given.origin):
            return cases
    raise BadInput("cases is only for `retinue eval`, which gives one for each item; leave it out")


def _with_items(backlog: Backlog, added: tuple[Item, ...], plan: BatchPlan) -> Backlog:
    taken = {item.id for item in backlog.items}
    if again := next((item for item in added if item.id in taken), None):
        raise BadInput(
            f"the batch already has an item {quoted(again.id)}; give this one another id, or ask "
            "for other work on it with `retinue retry`"
        )
    if len(taken) + len(added) > MAX_ITEMS:
        raise BadInput(f"with these items, the batch {TOO_MANY}")
    require_same_workspace(added[0], graph_for(backlog.graph, added[0]), plan.graph)
    return make_backlog(backlog.graph, added, backlog)


def _done_in(earlier: BatchView, *, merge: bool) -> Backlog:
    if earlier.backlog.cases:
        raise BadInput(f'"{earlier.batch_id}" is an eval, which lands nothing to build on')
    if not earlier.ended:
        raise BadInput(f'the batch "{earlier.batch_id}" is still running; wait, or cancel it')
    if earlier.progress.merge != merge:
        how = "leave out" if earlier.progress.merge else "pass"
        raise BadInput(f'to follow up on "{earlier.batch_id}", {how} --no-merge as it did')
    done = earlier.done()
    ids = {each.item.id for each in done}
    return Backlog(
        graph=earlier.backlog.graph,
        items=tuple(_after_only(each.item, ids) for each in done),
        checks=earlier.backlog.checks,
        checks_of=tuple(earlier.backlog.checks_of[each.state.index] for each in done),
        budgets={},
    )


def _after_only(item: Item, ids: Iterable[str]) -> Item:
    """A landed item may come after a duplicate, which a follow-up does not keep."""
    return item.model_copy(update={"after": tuple(name for name in item.after if name in ids)})


def _carried_over(earlier: BatchView, backlog: Backlog) -> list[ItemState]:
    """What landed is kept, and so is the work on an unchanged item that was skipped."""
    state, recorded = recorded_state(earlier)
    before, items = {item.id: item for item in recorded}, _unstarted(backlog)
    for index, item in enumerate(backlog.items):
        if (old := before.get(item.id)) is None:
            continue
        was_cut_short = state.stages[old.index] in ("skipped", "duplicate", *UNFINISHED)
        is_unchanged = not differs(item, earlier.backlog.items[old.index])
        if old.stage not in DONE and not (was_cut_short and is_unchanged):
            continue
        made_no_change = state.stages[old.index] == "duplicate" and not old.has_passed
        if old.stage not in DONE and not made_no_change:
            old.has_passed &= backlog.checks_of[index] == earlier.backlog.checks_of[old.index]
            old.stage, old.failure = "queued" if old.has_passed else "waiting", None
        old.index, old.spent, old.spent_before_retry, old.shortage = index, Spend(), None, None
        items[index], old.alone, old.failed_retry = old, None, None
    return items
