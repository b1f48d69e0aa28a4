"""A batch's workflow carries out its decisions. The activities are fakes."""

import asyncio
import itertools
from dataclasses import replace

import pytest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError

import retinue
from retinue import BadInput, Host
from retinue.activities import CHECK_COMMAND, MERGE_PATCHES, MODEL_TURN, PREPARE_WORKSPACE
from retinue.core.errors import RetinueError
from retinue.core.payloads.batch_changes import Add, Drop, Resume, Retry
from retinue.core.payloads.checks import CheckResult, Evidence
from retinue.core.payloads.workspace import SETUP_FAILED, StepReport
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import Verdict
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.jobs.batch_changes import Caps, finish
from retinue.jobs.hosting import BatchWork, change_if_hosted
from retinue.journal import batch_start
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import connect
from retinue.sandboxes import SandboxGone
from retinue.storage.blobs.directory import DirectoryStore
from retinue.testing import Call, Reply, ScriptedModel
from retinue.workflows.batch import graph_batch
from tests.core.graph.flow_samples import choice, route
from tests.fake_activities import HOST, TURN, files_in, run_name
from tests.flow_runs import agent
from tests.needs import until
from tests.runs import unique


def statuses(outcome):
    return {item.id: item.status for item in outcome.items}


async def landed(outcome, home):
    return await files_in(outcome.patch, DirectoryStore(home / "blobs"))


async def view_of(batch_id):
    home = Home(load_settings())
    return await Batch(batch_id, await connect(home), home.blobs()).view()


async def item_when(batch_id, name, condition):
    """Wait until the journal shows an item in some state."""

    async def holds():
        try:
            view = await view_of(batch_id)
        except RetinueError:
            return False
        return condition(view.item(name).state)

    await until(holds)


def answer_together(fakes, count):
    """So that the first `count` items all start from the base, and must be merged."""
    answer = fakes[MODEL_TURN]

    async def together(args):
        await until(lambda: len(fakes.inputs(MODEL_TURN)) >= count)
        return answer(args)

    fakes[MODEL_TURN] = together


async def test_the_item_that_broke_an_earlier_check_goes_back_and_no_other(fakes, home):
    fakes.work = lambda name, files: files - {"c"} | {name}
    fakes.passes = lambda command, files: command != "a" or "c" not in files
    items = [{"id": "a", "check": "a"}, *({"id": name, "after": ["a"]} for name in "bcd")]

    outcome = await fakes.batch(items, fakes.graph(check={"onBase": "pass"}))

    assert set(statuses(outcome).values()) == {"landed"}
    assert [item.id for item in outcome.items if item.retries] == ["c"]
    assert await landed(outcome, home) == {"a", "b", "c~2", "d"}
    assert outcome.spent_total.tokens.total == 5 * TURN.tokens.total
    assert [args.stage for args in fakes.inputs(CHECK_COMMAND)].count("base") == 1


async def test_a_merge_and_a_check_with_no_verdict_are_tried_again_with_no_model_call(fakes, home):
    merge, failures = fakes[MERGE_PATCHES], ["check", "merge"]

    def fail_once(step):
        if failures[-1:] == [step]:
            raise RetinueError(f"the sandbox of the {failures.pop()} is gone")

    fakes[MERGE_PATCHES] = lambda args: fail_once("merge") or merge(args)
    fakes.passes = lambda command, files: len(files) < 2 or not fail_once("check")
    answer_together(fakes, 2)

    outcome = await fakes.batch(["a", "b"])

    assert (statuses(outcome), failures) == ({"a": "landed", "b": "landed"}, [])
    assert fakes.inputs(CHECK_COMMAND)[-1].patch == outcome.patch
    assert [args.patch for args in fakes.inputs(CHECK_COMMAND)].count(outcome.patch) == 2
    assert len(fakes.inputs(MODEL_TURN)) == 2


async def test_an_author_is_told_of_its_conflict_although_the_setup_failed_at_first(fakes):
    merge, prepare = fakes[MERGE_PATCHES], fakes[PREPARE_WORKSPACE]

    async def conflicting(args):
        conflicts = ("shared: both added it",) * (len(fakes.inputs(MODEL_TURN)) == 2)
        return (await merge(args)).model_copy(update={"conflicts": conflicts})

    async def failing_once(args):
        if run_name().endswith("~2"):
            report = StepReport(failure=Failure(kind="setup", message="no database"))
            raise ApplicationError("no database", report, type=SETUP_FAILED, non_retryable=True)
        return await prepare(args)

    fakes[MERGE_PATCHES], fakes[PREPARE_WORKSPACE] = conflicting, failing_once
    answer_together(fakes, 2)

    outcome = await fakes.batch(["a", "b"])

    assert statuses(outcome) == {"a": "landed", "b": "landed"}
    *_, told = (args.model_dump_json() for args in fakes.inputs(MODEL_TURN))
    assert "Your workspace holds several patches that were merged with conflicts" in told
    assert "You were stopped" not in told
    assert sorted(len(item.retries) for item in outcome.items) == [0, 2]


async def test_an_item_whose_own_check_fails_five_times_by_chance_still_lands(fakes):
    check, failures = fakes[CHECK_COMMAND], iter([True] * 5)
    fakes.passes = lambda command, files: command != "own" or not next(failures, False)

    async def repeatable(args):
        result = await check(args)
        return result.model_copy(update={"repeatable": not result.verdict.valid})

    fakes[CHECK_COMMAND] = repeatable

    outcome = await fakes.batch([{"id": "a", "check": "own"}])

    assert (statuses(outcome), len(fakes.inputs(MODEL_TURN))) == ({"a": "landed"}, 1)


async def test_the_base_check_and_an_item_start_again_when_their_sandbox_is_lost(fakes):
    losses = ["base", "once", "always", "always~2", "always~3"]

    def lose(name):
        if name in losses:
            losses.remove(name)
            raise SandboxGone("the sandbox is gone")

    fakes.passes = lambda command, files: not lose("base")
    fakes.work = lambda name, files: lose(name) or files | {name}

    outcome = await fakes.batch(["once", "always"], fakes.graph(check={"onBase": None}))

    assert (statuses(outcome), losses) == ({"once": "landed", "always": "failed"}, [])
    assert "the sandbox is gone" in outcome.items[1].reason
    assert len(fakes.inputs(MODEL_TURN)) == 2 + 3


async def test_a_check_that_cannot_run_on_the_base_stops_the_batch_before_any_spend(fakes):
    fakes[CHECK_COMMAND] = lambda args: CheckResult(
        verdict=Verdict(False, "pytest: not found"), evidence=Evidence(exit_code=127)
    )

    with pytest.raises(BadInput, match=r"cannot run on the base(.|\n)*pytest: not found"):
        await fakes.batch(["a", "b"], fakes.graph(check={"onBase": None}))

    assert not fakes.inputs(MODEL_TURN)


@pytest.mark.parametrize("how", ["resume", "from"])
async def test_what_had_passed_at_a_cancel_is_merged_with_no_model_call(how, fakes, home):
    batch_id = unique()
    fakes[MERGE_PATCHES], merge = lambda args: asyncio.sleep(600), fakes[MERGE_PATCHES]
    answer_together(fakes, 2)
    running = asyncio.create_task(fakes.batch(["a", "b"], batch_id=batch_id))
    await until(lambda: fakes.inputs(MERGE_PATCHES))
    running.cancel()
    await asyncio.wait([running])
    cancelled = await fakes.batch(["a", "b"], batch_id=batch_id)
    fakes[MERGE_PATCHES] = merge

    if how == "from":
        outcome = await fakes.batch(["a", "b"], from_batch=batch_id)
    else:
        outcome = await finish(BatchWork(None, batch_id, (Resume(),)), HOST)

    assert sorted(statuses(cancelled).values()) == ["landed", "skipped"]
    assert await landed(outcome, home) == {"a", "b"}
    assert len(fakes.inputs(MODEL_TURN)) == 2


async def test_a_follow_up_sends_back_a_landed_item_whose_task_was_rewritten(fakes, home):
    await fakes.batch(["a", "b"], batch_id=(first := unique()), parallel=1)

    outcome = await fakes.batch([{"id": "a", "task": "Do more."}, "b"], from_batch=first)

    assert await landed(outcome, home) == {"a", "a~2", "b"}
    assert "Do more." in fakes.inputs(MODEL_TURN)[-1].new[-1]["content"]


async def test_an_item_that_runs_short_keeps_its_work_and_a_higher_cap_continues_it(fakes, home):
    """The coder works, and the budget then has nothing left for the second node."""
    graph, batch_id = fakes.graph([agent("coder"), agent("tidy")], route("coder", "tidy")), unique()

    short = await fakes.batch(["a", "b"], graph, batch_id=batch_id, max_tokens=1_000, parallel=1)
    outcome = await finish(BatchWork(None, batch_id, Caps(None, 20_000).changes), HOST)

    assert statuses(short) == {"a": "skipped", "b": "skipped"}
    assert "the batch's budget is spent (maxTokens)" in short.items[0].reason
    assert short.items[1].run_id is None
    assert await landed(outcome, home) == {"a", "a~2", "b"}
    assert fakes.inputs(MODEL_TURN)[1].new[-1]["content"].startswith("You were stopped")


async def test_an_item_at_a_gate_says_so_and_lets_the_next_one_run(fakes, client, home):
    gate = {"id": "ship", "question": "Ship it?", "choices": ["yes"]}
    yes = choice("ship", "yes", {"finish": "shipped"})
    graph, batch_id = fakes.graph(None, route("coder", "ship"), yes, gates=[gate]), unique()
    running = asyncio.create_task(fakes.batch(["a", "b"], graph, batch_id=batch_id, parallel=1))

    for name in "ab":
        await item_when(batch_id, name, lambda item: item.waits_for)
    for name in "ab":
        decision = {"gate": "ship", "choice": "yes", "by": "me"}
        await client.get_workflow_handle(f"{batch_id}.{name}").execute_update("decide", decision)

    assert await landed(await running, home) == {"a", "b"}


async def test_changes_reach_an_open_batch_that_continues_as_new_and_pages_its_items(
    fakes, client, home, monkeypatch
):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")
    for module in (graph_batch, batch_start):
        monkeypatch.setattr(module, "PAGE_ITEMS", 1)
    batch_id, answer = unique(), fakes[MODEL_TURN]
    fakes[MODEL_TURN] = lambda args: asyncio.sleep(600) if run_name() == "slow" else answer(args)
    items = ["slow", "a", "b", "c", {"id": "d", "after": ["slow"]}]
    running = asyncio.create_task(fakes.batch(items, batch_id=batch_id, parallel=2))
    await item_when(batch_id, "c", lambda item: item.stage == "landed")
    handle = client.get_workflow_handle(batch_id)

    said = await change_if_hosted(load_settings(), BatchWork(None, batch_id, (Drop(item="a"),)))
    await handle.signal("change", {"kind": "add", "items": [{"id": "e", "task": "Do e."}]})
    await handle.signal("change", {"kind": "add", "items": [{"id": "e", "task": "Other."}]})
    await handle.signal("change", {"kind": "dance"})
    outcome = await retinue.drop(f"{batch_id}.slow", **HOST)

    assert said == 'dropped "a"; 2 items are merged and checked again'
    assert outcome == await running
    assert outcome.succeeded
    assert [item.id for item in outcome.items if item.status == "dropped"] == ["slow", "a", "d"]
    assert await landed(outcome, home) == {"b", "c", "e"}
    changes = (await view_of(batch_id)).progress.changes
    assert [record.refused for record in changes] == [False, False, True, True, False]
    assert 'already has an item "e"' in changes[2].note


def let_the_list_lag(monkeypatch, lag, first_run_id):
    """Temporal's list learns of a start, and of an end, only after a while."""
    real, asked = Client.list_workflows, itertools.count()

    async def lagging(self, query, **options):
        is_early = query.startswith("WorkflowId") and next(asked) % 3 < 2
        async for each in real(self, query, **options):
            if each.run_id == first_run_id:
                yield each
            elif lag == "ends":
                yield replace(each, status=WorkflowExecutionStatus.RUNNING, close_time=None)
            elif not is_early:
                yield each

    monkeypatch.setattr(Client, "list_workflows", lagging)


@pytest.mark.parametrize("lag", ["starts", "ends"])
async def test_any_client_goes_on_with_an_ended_batch_and_a_repeat_acts_once(
    lag, fakes, client, home, monkeypatch
):
    batch_id, queue = unique(), unique()
    first = await fakes.batch(["a", "b"], batch_id=batch_id, parallel=1)
    ended = await client.get_workflow_handle(batch_id).describe()
    retry = {"kind": "retry", "item": "a", "text": "Rename it.", "id": "click-1"}

    async with Host(task_queue=queue, **HOST):
        let_the_list_lag(monkeypatch, lag, ended.run_id)
        for _ in range(2):  # the second time, `ended` is no longer the last execution
            handle = await client.start_workflow(
                "GraphBatch",
                {"continues": ended.run_id},
                id=batch_id,
                task_queue=queue,
                start_signal="change",
                start_signal_args=[retry],
            )
            outcome = retinue.BatchOutcome.model_validate(await handle.result())

    assert await landed(outcome, home) == {"a", "a~2", "b"}
    assert outcome.spent_total.tokens.total == first.spent_total.tokens.total + TURN.tokens.total
    assert fakes.inputs(MODEL_TURN)[-1].new[-1]["content"].endswith("Added later:\nRename it.")


async def test_an_item_that_asks_goes_on_from_its_question_once_it_is_answered(fakes, home):
    del fakes[MODEL_TURN]
    coder, batch_id = agent("coder"), unique()
    coder["profile"]["tools"] = {"ask_question": True}
    ask = Reply(calls=[Call("ask_question", {"question": "Days or weeks?"})])

    async with ScriptedModel(
        lambda r: "Done." if "Weeks." in r.messages[-1].text else ask
    ) as model:
        host = {"backend": "process", "providers": {"openai": model.endpoint}}
        items = ["a", {"id": "b", "task": "Weeks.", "after": ["a"]}]
        asked = await fakes.batch(items, fakes.graph([coder]), batch_id=batch_id, **host)
        answered = await retinue.retry(f"{batch_id}.a", "Weeks.", **host)

    assert statuses(asked) == {"a": "needs-input", "b": "blocked"}
    assert asked.items[0].reason == "it asks: Days or weeks?"
    assert statuses(answered) == {"a": "landed", "b": "landed"}
    told = model.requests[1].messages[-1].text
    assert told.startswith("You asked:\nDays or weeks?\n\nThe answer:\nWeeks.")
    assert any(message.role == "assistant" for message in model.requests[1].messages)


async def test_with_no_merging_a_failed_retry_leaves_the_items_after_it_their_start(fakes):
    fakes.passes, batch_id = lambda command, files: "a~2" not in files, unique()
    await fakes.batch(["a", {"id": "b", "after": ["a"]}], batch_id=batch_id, merge=False)
    added = Add(items=[{"id": "c", "task": "Do c.", "after": ["b"]}])

    outcome = await finish(BatchWork(None, batch_id, (Retry(item="a", text="More."), added)), HOST)

    assert statuses(outcome) == dict.fromkeys("abc", "passed")
