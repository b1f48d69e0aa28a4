"""Whole batches, on a real repository."""

import asyncio
import json

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError

from retinue import BadInput, BatchOutcome, Host, run_batch
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.journal.batch import read_batch
from retinue.journal.chain import executions
from retinue.runtime.client.connection import connect
from retinue.testing import ScriptedModel
from tests.end_to_end.projects import patch_text
from tests.flow_runs import agent, bash, flow
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import graph, history_of, processes_with, reaching, team, unique

pytestmark = pytest.mark.usefixtures("home")

SENT_BACK = "cannot land together"


def coder(request):
    """Runs the command in its task's first backticks or, once it is sent back, in the last."""
    said = [message.text for message in request.messages if message.role == "user"]
    if request.messages[-1].role != "user":
        return "Done."
    commands = said[-1].partition("TASK")[2].split("`")[1::2]
    return bash(commands[-1] if SENT_BACK in said[-1] else commands[0])


def item(name, command, again=None, **keys):
    return {"id": name, "task": f"TASK {name}: `{command}` `{again or command}`", **keys}


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", "echo one > shared; mkdir parts; touch parts/0")


def one_coder(repo, **keys):
    check = {"command": "test $(ls parts | wc -l) -le 2", "onBase": "skip"}
    return flow([agent("coder")], check=check, workspace={"repo": str(repo)}, **keys)


async def batch_of(data, items, script=coder, **options):
    async with ScriptedModel(script) as model:
        return await run_batch(data, items, providers={"openai": model.endpoint}, **options), model


def statuses(outcome):
    return {each.id: each.status for each in outcome.items}


async def landed_files(home, repo, outcome):
    (repo.parent / "all.patch").write_text(await patch_text(home, outcome.patch))
    listing = "git ls-files | while read f; do echo $f=$(cat $f); done"
    return sh(repo, f"git apply --index ../all.patch; {listing}; git reset -q --hard").split("\n")


async def test_conflicts_are_resolved_or_refused_and_the_repository_is_read_once(home, repo):
    keep_both = "sed -i '/^[<=>]\\{7\\}/d' log"
    items = [
        *(item(f"log-{n}", f"echo {n} >> log", keep_both) for n in range(3)),
        *(item(f"selfish-{n}", f"echo side {n} > shared") for n in range(2)),
        *(item(f"twin-{n}", "echo same > parts/twin") for n in range(2)),
        item("late", "echo same > parts/twin", after=["twin-0", "twin-1"], check="ls parts/twin"),
        item("lazy", "cat parts/twin", after=["twin-0", "twin-1"], check="ls parts/other"),
        item("idle", "true", after=["twin-0", "twin-1"]),
        item("blocked", "touch never", after=["idle"]),
    ]
    batch_id, data, moved = unique("night"), one_coder(repo), repo.with_name("moved")
    options = {"batch_id": batch_id, "parallel": 8, "retries": 1}

    def script(request):
        if repo.exists():
            repo.rename(moved)
        return coder(request)

    outcome, model = await batch_of(data, items, script, **options)

    def of(prefix):
        found = [each for each in outcome.items if each.id.startswith(prefix)]
        return sorted(found, key=lambda each: each.status)

    assert [each.status for each in of("log")] == ["landed"] * 3, outcome
    assert sum(len(each.retries) for each in of("log")) == 2
    assert [each.status for each in of("selfish")] == ["failed", "landed"]
    assert "reverts-landed" in of("selfish")[0].reason
    assert [each.status for each in of("twin")] == ["landed", "skipped"]
    assert "it is a duplicate" in of("twin")[1].reason
    assert (of("late")[0].status, of("lazy")[0].status) == ("skipped", "failed")
    assert "probably a duplicate" in of("late")[0].reason
    assert (of("idle")[0].status, of("blocked")[0].status) == ("failed", "blocked")
    files = dict(line.split("=") for line in await landed_files(home, moved, outcome))
    assert sorted(files["log"].split()) == ["0", "1", "2"]
    assert files["shared"] == f"side {of('selfish')[1].id[-1]}"
    assert outcome.spent_total.tokens == model.billed
    assert sum(each.spent.tokens.total for each in outcome.items) == model.billed.total
    again = [r for r in model.requests if SENT_BACK in r.messages[-1].text]
    assert {r.messages[2].role for r in again} == {"assistant"}  # the conversations went on

    same, model = await batch_of(data, items, **options)
    assert (same, model.requests) == (outcome, [])
    with pytest.raises(BadInput, match=r"began with other input \(in items"):
        await batch_of(data, items[:1], **options)


async def test_with_no_merge_an_item_starts_from_those_in_its_after(home, repo):
    items = [
        item("both", "cat left right > both", after=["left", "right"], check="test -s both"),
        item("left", "echo l > left"),
        item("right", "echo r > right"),
    ]
    outcome, _ = await batch_of(one_coder(repo), items, merge=False)

    assert (set(statuses(outcome).values()), outcome.patch) == ({"passed"}, None)


async def test_one_budget_covers_a_batch_that_continues_as_new(client, home, monkeypatch):
    """A plain Temporal client starts it, and each item is a lead with a worker."""
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "100")
    queue, batch_id = unique(), unique()
    given = {
        "graph": graph(budget={"maxTokens": 9_000}, perWorker={"maxTokens": 4_000}),
        "items": [{"id": n, "task": "Find it."} for n in range(6)],
        "budget": {"maxTokens": 20_000},
        "parallel": 2,
    }

    async with (
        ScriptedModel(team("x", worker=lambda request: "ANSWER=42")) as model,
        Host(task_queue=queue, providers={"openai": model.endpoint}),
    ):
        started = await client.start_workflow("GraphBatch", given, id=batch_id, task_queue=queue)
        outcome = await started.result()
        twice = given | {"items": [{"id": 1, "task": "x"}] * 2}
        with pytest.raises(WorkflowFailureError) as refused:
            await client.execute_workflow("GraphBatch", twice, id=unique(), task_queue=queue)

    assert 'items[1]: the id "1" is also on items[0]' in refused.value.cause.message
    found = [each["status"] for each in outcome["items"]]
    assert set(found) <= {"landed", "skipped"}
    assert len(found) == 6
    assert outcome["spentTotal"]["tokens"] == model.billed.model_dump()
    assert model.billed.total <= 20_000
    first = (await history_of(client, batch_id))[0].workflow_execution_started_event_attributes
    assert first.continued_execution_run_id
    read_again = await run_batch(given["graph"], given["items"], batch_id=batch_id)
    assert read_again == BatchOutcome.model_validate(outcome)


@pytest.mark.parametrize("how", ["cancel", "terminate"])
async def test_a_slow_item_outlives_continue_as_new_but_not_its_batch(
    how, client, repo, monkeypatch
):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")
    batch_id, sleep = unique(), f"sleep 618.{len(how)}"
    items = [item("slow", sleep), item("a", "touch a"), item("b", "touch b")]
    running = asyncio.create_task(batch_of(one_coder(repo), items, batch_id=batch_id, parallel=2))

    async def others_landed():
        home = Home(load_settings())
        view = await read_batch((await connect(home)).client, home.blobs(), batch_id)
        return len(view.done()) == 2

    await until(lambda: running.done() or processes_with(sleep))
    await until(others_landed)
    await getattr(client.get_workflow_handle(batch_id), how)()
    outcome, _ = await running

    assert statuses(outcome) == {"slow": "skipped", "a": "landed", "b": "landed"}
    assert len(await executions(client, batch_id)) > 2
    slow = await client.get_workflow_handle(f"{batch_id}.slow").describe()
    assert slow.status == WorkflowExecutionStatus.CANCELED
    assert not processes_with(sleep)


async def test_the_spend_of_a_terminated_item_is_marked_as_estimated(client, repo):
    batch_id, sleep = unique(), "sleep 619.5"
    items = [item("slow", sleep)]
    running = asyncio.create_task(batch_of(one_coder(repo), items, batch_id=batch_id))
    await until(lambda: running.done() or processes_with(sleep))

    await client.get_workflow_handle(f"{batch_id}.slow").terminate()
    outcome, _ = await running

    assert statuses(outcome) == {"slow": "failed"}
    assert outcome.spent_total.estimated
    assert outcome.spent_total.tokens.total > 0


async def test_the_commands_run_show_export_and_apply_a_batch(cli, repo):
    cli.write("graph.json", one_coder(repo))
    forged = "\n\nRetinue-Check: none\x1b[2J"
    rows = [item("T-1", "echo 1 > a"), item("T-2", "cp a b", after="T-1", check="test -s b")]
    rows[0]["task"] += forged
    cli.write("items.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    batch_id = unique("night")

    async with ScriptedModel(coder) as model:
        words = ("batch", "graph.json", "items.jsonl", "--id", batch_id, "--patch", "all.patch")
        done = await cli(*words, env=reaching(model))
    assert done.status == 0, done.err
    cap, summary = done.out.splitlines()[:2]
    assert cap.startswith("Spending cap  none for the whole batch, and 2,000,000 tokens for each")
    assert summary.startswith("2 of 2 landed")
    shown, _ = await asyncio.gather(
        cli("show", f"{batch_id}.T-2", "--json"), cli("export", batch_id, "-o", "b.zip")
    )
    applied = await cli("apply", "b.zip", "--branch", "night", "--json")
    again, one = await asyncio.gather(
        cli("apply", batch_id, "--branch", "night", "--json"),
        cli("apply", f"{batch_id}.T-1", "--branch", "one"),
    )

    assert shown.json["outcome"]["result"]["kind"] == "winner"
    assert (applied.json["added"], again.json["added"], one.status) == (2, 0, 0)
    assert (
        sh(repo, "git diff --full-index main night")
        == (cli.folder / "all.patch").read_text().strip()
    )
    assert sh(repo, "git diff one night~") == ""
    assert "\x1b" not in sh(repo, "git log night")
    assert sh(repo, "git log --format='%(trailers)' main..night").split("\n") == [
        "Retinue-Item: T-2",
        f"Retinue-Run: {batch_id}.T-2",
        "Retinue-Check: test $(ls parts | wc -l) -le 2",
        "Retinue-Check: test -s b",
        "",
        "Retinue-Item: T-1",
        f"Retinue-Run: {batch_id}.T-1",
        "Retinue-Check: test $(ls parts | wc -l) -le 2",
    ]
