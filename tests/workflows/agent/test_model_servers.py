"""What a run makes of a model server that misbehaves. The client's own tests have every form."""

import pytest

from retinue.storage.blobs.directory import DirectoryStore
from retinue.storage.blobs.store import StoreUnavailable
from retinue.testing import Reply
from tests.runs import ANSWER, graph, is_lead, run_scripted, spawn, team, told_to_lead

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize("harness", ["cli-base", "opencode"])
async def test_a_run_rides_out_rate_limits_errors_resets_and_cut_streams(harness):
    faults = {
        True: [Reply("slow down", status=429, headers={"Retry-After": "0"}), Reply(reset=True)],
        False: [Reply("oops", status=503), Reply("half of this is lost", cut=True)],
    }

    def script(request):
        mine = faults[is_lead(request)]
        return mine.pop(0) if mine else team(ANSWER)(request)

    outcome, _ = await run_scripted(script, graph(harness))

    assert outcome.result.out.content.strip() == "ANSWER=42"
    assert faults == {True: [], False: []}
    assert outcome.ledger[0].spent.estimated


@pytest.mark.parametrize("harness", ["codex", "claude-code"])
async def test_an_agent_cli_survives_errors_inside_a_stream(harness):
    faults = [
        Reply(stream_error="overloaded"),
        Reply("Some text comes first.", stream_error="overloaded"),
    ]

    def worker(request):
        return faults.pop(0) if faults else "ANSWER=42"

    outcome, _ = await run_scripted(team("x", worker=worker), graph(harness))

    assert (outcome.result.kind, faults) == ("winner", [])


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply("later", status=429, headers={"Retry-After": "3600"}), "deadline"),
        (Reply("That key was revoked", status=401), "That key was revoked"),
        (Reply("No such model", status=404), "No such model"),
        (Reply("This model's maximum context length is 8192 tokens", status=400), "context"),
        (Reply("The answer is", cut_off=True), "cut off by its length limit"),
    ],
)
async def test_a_lead_that_cannot_go_on_fails_at_once_and_says_why(reply, said):
    outcome, model = await run_scripted(lambda request: reply, graph())

    assert outcome.result.reason == "driver-failed"
    assert said in outcome.result.detail
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply("Not for this key", status=403), "Not for this key"),
        (Reply("This model's maximum context length is 8192 tokens", status=400), "context"),
        (Reply("ANSWER=42, I", cut_off=True), "length limit"),
    ],
)
async def test_an_agent_cli_that_cannot_go_on_settles_down_and_says_why(reply, said):
    outcome, _ = await run_scripted(team("x", worker=lambda request: reply), graph("opencode"))

    assert outcome.ledger[0].status == "down"
    assert said in outcome.ledger[0].reason


async def test_attempts_that_are_billed_and_lost_stop_at_the_budget():
    data = graph(budget={"maxTokens": 12_000})
    data["deliverable"]["describe"] = "word " * 8_000

    outcome, model = await run_scripted(lambda request: Reply("lost " * 99, cut=True), data)

    assert len(model.requests) == 1
    assert "no room for another attempt" in outcome.result.detail
    assert outcome.result.spent_total.tokens.total < 12_000


async def test_a_turn_that_cannot_be_stored_yet_waits_and_is_not_paid_for_again(monkeypatch):
    put, refusals = DirectoryStore.put, []

    async def full_for_a_while(self, content):
        if len(refusals) < 9:
            refusals.append(content)
            raise StoreUnavailable("the disk is full")
        return await put(self, content)

    def script(request):
        monkeypatch.setattr(DirectoryStore, "put", full_for_a_while)
        return "I cannot do this."

    monkeypatch.setattr("retinue.host.store_outage._FIRST_PAUSE", 0)
    outcome, model = await run_scripted(script, graph())

    assert (outcome.result.reason, len(refusals)) == ("no-children-spawned", 9)
    assert (len(model.requests), outcome.result.spent_total.tokens) == (1, model.billed)


async def test_malformed_calls_are_tool_errors_in_a_transcript_that_a_strict_server_accepts():
    def raw(arguments, name="spawn_worker", **more):
        return {"type": "function", "function": {"name": name, "arguments": arguments}, **more}

    malformed = [
        raw('{"worker": "coder", "task": "unfinis', id="same"),
        raw("[1, 2]", id="same"),
        raw('{"worker": 7, "task": null}'),
        raw("{}", name="no such tool!", id=""),
        raw('{"worker": "coder", "task": "\\ud83d \\u0000"}', id="odd"),
    ]

    def script(request):
        if not is_lead(request):
            return "ANSWER=42" if request.task == "again" else "no"
        return [Reply(raw_calls=malformed), Reply(calls=[spawn("again")]), ""][request.turn]

    outcome, model = await run_scripted(script, graph())

    assert outcome.result.kind == "winner"
    assert len(told_to_lead(model)) == len(malformed) + 1
    assert all("workerId" not in told for told in told_to_lead(model)[:4])
