"""What a follow-up keeps of an earlier batch, and what a change finds in an open one."""

import pytest

from retinue.core.backlog.plan import make_backlog, parse_input
from retinue.core.budget.defaults import BatchCaps
from retinue.core.payloads.batch import BatchProgress, Item, ItemState
from retinue.core.payloads.batch_changes import Retry
from retinue.core.records.failure import Failure
from retinue.core.records.spend import Spend
from retinue.journal import batch_start
from retinue.journal.batch_view import BatchView
from retinue.storage.blobs.directory import DirectoryStore
from tests.flow_runs import agent, flow

GRAPH = flow([agent("coder")], check={"command": "test"}, workspace={"repo": "/repo"})
A, B = Item(id="a", task="Do a."), Item(id="b", task="Do b.")


@pytest.fixture
def blobs(tmp_path):
    return DirectoryStore(tmp_path)


async def first_state(blobs, items, *earlier_items):
    """Of a batch of `items`, which follows up on one of A and B that ended in these states."""
    earlier = None
    if earlier_items:
        tree, given = await blobs.put(b"a"), {"caps": {}, "merge": True, "spent": Spend()}
        progress = BatchProgress(
            version=3, backlog=tree, items=earlier_items, landed_tree=tree, **given
        )
        backlog = make_backlog(GRAPH, [A, B], None)
        earlier = BatchView(batch_id="night", backlog=backlog, progress=progress, ended="completed")
    backlog = make_backlog(GRAPH, items, None)
    checked = batch_start.CheckedBatch(backlog, items[0], earlier, BatchCaps({}, {}))
    return await batch_start.first_state(parse_input({"graph": GRAPH, "items": []}), checked, blobs)


def landed(**keys):
    return ItemState(index=0, stage="landed", run_ids=("night.a",), position=0, **keys)


async def test_a_task_that_is_rewritten_in_each_follow_up_goes_back_each_time(blobs):
    second = await first_state(blobs, [Item(id="a", task="Do more.")], landed())
    sent_back = second.active[0].sent_back

    third = await first_state(blobs, [Item(id="a", task="Do less.")], landed(sent_back=sent_back))

    assert (second.stages, third.stages, third.landed_tree) == (["waiting"], ["waiting"], None)


@pytest.mark.parametrize(
    ("task", "has_passed", "stage"),
    [(B.task, True, "queued"), (B.task, False, "duplicate"), ("Do more.", True, "waiting")],
)
async def test_a_follow_up_pays_for_a_duplicate_again_only_if_its_task_changed(
    task, has_passed, stage, blobs
):
    failure = Failure(kind="duplicate", message="it is a duplicate")
    duplicate = ItemState(index=1, stage="skipped", failure=failure, has_passed=has_passed)

    state = await first_state(blobs, [A, Item(id="b", task=task)], landed(), duplicate)

    assert state.stages == ["landed", stage]


async def test_an_item_that_failed_before_its_run_was_prepared_can_be_retried(blobs):
    state = await first_state(blobs, [A])
    state.stages, state.finished = ["failed"], [ItemState(index=0, stage="failed")]

    changed = await batch_start.changed_state(state, Retry(item="a"), None, blobs)

    assert changed.state.stages == ["waiting"]
