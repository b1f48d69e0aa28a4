"""A lead that works while its workers do."""

import asyncio
import json

import pytest

from retinue import BadInput, Host
from retinue.testing import Call, Reply, ScriptedModel
from tests.end_to_end.projects import patch_text
from tests.needs import until
from tests.runs import graph, is_lead, node, run_scripted, shell_worker, spawn

pytestmark = pytest.mark.usefixtures("home")

GRANTS = ("spawn_worker", "observe_agent", "steer_agent", "cancel_worker", "submit_result")


def supervised(harness="cli-base", lead="cli-base", **keys):
    data = graph(harness, **keys)
    data["nodes"][0] = node("lead", lead, GRANTS)
    return data | ({} if lead == "cli-base" else {"driverBackend": "local"})


def calls(*each):
    return Reply(calls=list(each))


def about(tool, worker, **more):
    return Call(tool, {"workerId": worker, **more})


def last_said(request):
    return request.messages[-1].text


def lead_requests(model):
    return [request for request in model.requests if is_lead(request)]


def results(request):
    return [json.loads(text) if text.startswith("{") else text for text in request.results]


async def test_a_lead_observes_steers_and_cancels_and_then_waits_at_no_cost():
    thinking, steered = set(), asyncio.Event()

    async def lead(request):
        match request.turn:
            case 0:
                return calls(*(spawn(task, background=True) for task in ("a", "b", "c", "d")))
            case 1:
                await until(lambda: thinking == {"a", "b"})
                return calls(
                    about("observe_agent", "s0"),
                    about("observe_agent", "s9"),
                    about("steer_agent", "s0", instruction="Say ANSWER=42."),
                    about("steer_agent", "s2", instruction="Be brief."),
                    about("cancel_worker", "s3"),
                    Call("submit_result", {"result": "ANSWER=42"}),
                )
            case 2:
                return calls(about("cancel_worker", "s1", reason="wrong way"))
        if ":s2 has ended" in last_said(request):
            steered.set()
        return "" if ":s0 has ended" not in last_said(request) else "Done."

    async def worker(request):
        if "Your lead says" in last_said(request):
            return last_said(request)
        if request.task == "c":
            return "Nothing."
        if request.turn == 0:
            return calls(Call("bash", {"command": "echo looking"}))
        thinking.add(request.task)
        await (steered.wait() if request.task == "a" else asyncio.Future())
        return "I do not know."

    data = supervised(budget={"maxParallel": 2, "maxTokens": 2_000_000})
    outcome, model = await run_scripted(lambda r: (lead if is_lead(r) else worker)(r), data)

    asked = lead_requests(model)
    assert [each["status"] for each in results(asked[1])] == [*["running"] * 2, *["queued"] * 2]
    seen, unknown, *_, refused = results(asked[2])
    assert (seen["status"], seen["recent"]) == ("running", ["call bash: echo looking"])
    assert 'There is no worker "s9"' in unknown
    assert "Workers are still running" in refused
    assert outcome.result.out.content == "Your lead says: Say ANSWER=42."
    _, cancelled, late, never = outcome.ledger
    assert (cancelled.status, cancelled.reason) == ("cancelled", "the lead cancelled it: wrong way")
    assert (never.outcome, never.reason) == ("unpropagated", "the lead cancelled it")
    news = "".join(message.text for message in asked[-1].messages if message.role == "user")
    assert news.count(" has ended.") == 4
    assert f'"workerId": "{late.worker_id}"' in news
    assert "Your lead says: Be brief." in news  # a queued worker gets it when it starts
    assert len(asked) <= 7  # one for each of its own steps, and at most one for each ending


async def test_a_lead_reads_diffs_merges_them_and_submits_the_result(home):
    def lead(request):
        return [
            calls(spawn("Run `seq 5000 > one; echo x > other`"), spawn("Run `echo 2 > two`")),
            calls(
                about("observe_agent", "s0"),
                about("observe_agent", "s0", diff=True, path="other"),
                about("observe_agent", "s0", diff=True),
                spawn("Run `cat two other`", startFrom=["s0", "s1"]),
            ),
            calls(Call("submit_result", {"result": "Only one.", "patchFrom": "s0"})),
            calls(Call("submit_result", {"result": "Both.", "patchFrom": "s2"})),
        ][request.turn]

    data = supervised(check={"command": "test -f one -a -f two"})
    data["deliverable"]["from"] = ["lead"]
    outcome, model = await run_scripted(lambda r: (lead if is_lead(r) else shell_worker)(r), data)

    _, spawned, observed, submitted = map(results, lead_requests(model))
    assert "added one (+5000 -0)" in spawned[0]["changes"]
    ended, one_file, first_page, merged = observed
    assert (ended["valid"], ended["changes"]) == (False, spawned[0]["changes"])
    assert one_file["diff"].endswith("+x\n")
    assert "+1\n" not in one_file["diff"]
    assert "+5000" not in first_page["diff"]
    assert first_page["nextOffset"] == first_page["diff"].count("\n")
    assert merged["valid"]  # and yet it does not win
    assert submitted[0]["accepted"] is False
    assert (outcome.result.worker_id, outcome.result.out.content) == (
        f"{outcome.run_id}:lead",
        "Both.",
    )
    assert "b/two" in await patch_text(home, outcome.result.out.patch)
    assert len(outcome.ledger) == outcome.result.spent_total.iterations == 3


async def test_an_edge_resumes_the_workers_conversation_on_its_files():
    def script(request):
        if is_lead(request):
            return [calls(spawn("Begin.")), calls(spawn("Go on.")), "Done."][request.turn]
        return [
            calls(Call("bash", {"command": "echo 1 > kept"})),
            "Begun.",
            calls(Call("bash", {"command": "mv kept done"})),
            "Finished.",
        ][request.turn]

    data = graph(check={"command": "test -f done"}, edge={"continuity": "resume"})
    outcome, _ = await run_scripted(script, data)

    assert [row.valid for row in outcome.ledger] == [False, True]


@pytest.mark.parametrize("trouble", ["reservations", "turns"])
async def test_a_lead_that_cannot_go_on_does_not_end_its_workers(trouble):
    def script(request):
        if not is_lead(request):
            return "ANSWER=42"
        # Its next call needs more than the worker has left it, and less than will come back.
        first = Reply("word " * 12_000, [spawn("Answer.", background=True)])
        return "Done." if request.turn else first

    budget = {"maxTokens": 100_000} | ({"maxTurns": 1} if trouble == "turns" else {})
    outcome, model = await run_scripted(
        script, supervised(budget=budget, perWorker={"maxTokens": 90_000})
    )

    assert outcome.result.kind == "winner"
    assert [is_lead(request) for request in model.requests][:2] == [True, False]


async def test_a_person_interrupts_a_cli_worker_while_its_cli_lead_waits(cli):
    async def script(request):
        said = last_said(request)
        if not request.tools:
            return "A title"
        if is_lead(request):
            if request.turn == 0:
                return calls(spawn("Wait.", background=True))
            return "Done." if "has ended" in said else "Waiting."
        if "The user says: Answer now." in said and "Wait." in request.task:
            return "ANSWER=42"
        return calls(Call("bash", {"command": "sleep 600"}))

    async with ScriptedModel(script) as model, Host(providers={"openai": model.endpoint}) as host:
        run = await host.start(supervised("opencode", lead="codex"))
        await until(
            lambda: (
                len(model.requests) - len(lead_requests(model)) and len(lead_requests(model)) == 2
            ),
            120,
        )
        with pytest.raises(BadInput, match=r'no worker "s7" is running; running: s0 \(coder\)'):
            await run.steer("Hello.", worker="s7")

        steered = await cli("steer", run.id, "Answer now.", "--worker", "s0", "--interrupt")
        outcome = await run.outcome()

    assert steered.status == 0, steered.err
    assert outcome.result.kind == "winner", outcome.ledger[0].reason
    assert outcome.warnings == ()
    assert len(lead_requests(model)) == 3
    (message,) = [entry for entry in await run.journal() if entry.kind == "steered"]
    assert (message.worker_id, message.by) == (f"{run.id}:s0", "user")
