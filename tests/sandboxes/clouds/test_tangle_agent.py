import asyncio
import json
from contextlib import aclosing
from dataclasses import replace

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.core.records.spend import PricedModel, Rates, Spend, Tokens
from retinue.core.redaction import protect
from retinue.sandboxes.protocol import RunsAgents, SandboxGone, SandboxSpec
from retinue.sandboxes.tangle import events
from retinue.sandboxes.tangle.bodies import run_body
from retinue.sandboxes.tangle.usage import TurnUsage
from retinue.testing import Call, Reply, ScriptedModel
from tests.sandboxes.clouds.fake_tangle import FakeTangle
from tests.sandboxes.clouds.fake_tangle_agent import job_of

MODEL = PricedModel(provider="tangle-router", name="glm-5.3")
JOB = AgentTask(system_prompt="Be brief.", task="Say é.", model="glm-5.3", mcp={}, seconds=600)
USED = {"inputTokens": 1000, "outputTokens": 100}
SPENT = Spend(tokens=Tokens(input=1000, output=100), usd=None)
FINISH = [("result", {"finalText": "bye", "usage": USED}), ("done", {"tokenUsage": USED})]


def text(name, said):
    return "message.part.updated", {"part": {"id": name, "type": "text", "text": said}}


def tool(status, **state):
    part = {"id": "t", "type": "tool", "tool": "bash", "state": {"status": status, **state}}
    return "message.part.updated", {"part": part}


OPENING = [text("a", "hello"), tool("running", input="ls")]
OPENED = [AgentEvent(kind="say", text="hello"), AgentEvent(kind="call", text="ls", tool="bash")]
FINISHED = [SPENT, AgentEvent(kind="end", text="bye")]


async def scripted(tangle, *steps):
    """A sandbox whose agent sends these events, and waits at each `asyncio.Event` among them."""

    async def agent(_):
        for step in steps:
            if isinstance(step, asyncio.Event):
                await step.wait()
            else:
                yield step

    tangle.agent = agent
    await tangle.provider().create(SandboxSpec(key="box", agent="opencode"))


def turn(tangle, job=JOB):
    return tangle.provider().run_agent("box", "opencode", MODEL, job)


async def rest(items):
    return [item async for item in items]


@pytest.mark.slow
async def test_the_real_opencode_works_in_the_workspace_and_its_usage_is_priced():
    def script(request):
        command = "echo ANSWER=$((6*7)) > out.txt && cat out.txt"
        return (
            request.results[0]
            if request.turn
            else Reply(calls=[Call("bash", {"command": command})])
        )

    model = MODEL.model_copy(update={"rates": Rates(input=1, output=10)})
    async with ScriptedModel(script) as router, FakeTangle(router=router.url) as tangle:
        provider = tangle.provider()
        await provider.create(SandboxSpec(key="box", agent="opencode"))
        *entries, spend, end = await rest(provider.run_agent("box", "opencode", model, JOB))
        assert await provider.read("box", "out.txt", limit=99) == b"ANSWER=42\n"
    assert [entry.kind for entry in entries] == ["call", "result", "say"]
    assert (end.kind, end.text.strip()) == ("end", "ANSWER=42")
    assert spend.tokens == router.billed
    assert spend.usd == pytest.approx((router.billed.input + 10 * router.billed.output) / 1e6)
    assert (router.requests[0].task.strip(), router.requests[0].model) == (JOB.task, JOB.model)
    assert JOB.system_prompt in router.requests[0].system


async def test_only_agent_clis_on_the_router_take_the_route(tangle):
    provider = tangle.provider()
    assert isinstance(provider, RunsAgents)
    assert all(provider.runs(cli, "tangle-router") for cli in ("opencode", "codex", "claude-code"))
    assert not provider.runs("cli-base", "tangle-router")
    assert not provider.runs("opencode", "openai")


async def test_growing_text_and_tool_parts_are_told_once(tangle):
    await scripted(
        tangle,
        ("token", {"delta": "hel"}),
        text("a", "hel"),
        text("a", "hel\u2028lo"),
        tool("pending", input={}),
        tool("running", input={"command": "ls"}),
        text("a", "hel\u2028lo"),
        *[tool("error", input={"command": "ls"}, error="no ls")] * 2,
        ("warning", {"message": "slow"}),
        ("token", {"delta": "b"}),
        ("token", {"value": "ye"}),
        ("message.part.updated", {"part": 7}),
        *FINISH,
    )
    assert await rest(turn(tangle)) == [
        AgentEvent(kind="say", text="hel\u2028lo"),
        AgentEvent(kind="call", text='{"command": "ls"}', tool="bash"),
        AgentEvent(kind="result", text="no ls", tool="bash"),
        AgentEvent(kind="note", text="slow"),
        AgentEvent(kind="say", text="bye"),
        *FINISHED,
    ]


async def test_a_new_host_attaches_to_the_turn_and_hears_it_from_the_beginning(tangle):
    await scripted(tangle, *OPENING, go := asyncio.Event(), *FINISH)
    async with aclosing(turn(tangle)) as crashed:
        assert await anext(crashed) == OPENED[0]
    second = turn(tangle)
    assert await anext(second) == OPENED[0]
    go.set()
    assert await rest(second) == [OPENED[1], *FINISHED]
    assert await rest(turn(tangle)) == [*OPENED, *FINISHED]
    assert (len(tangle.runs), tangle.count("POST", "/stream")) == (1, 1)


async def test_a_start_that_is_sent_twice_makes_one_turn(tangle):
    await scripted(tangle, *FINISH)
    assert await rest(turn(tangle)) == FINISHED
    tangle.fail("GET", tangle.runs[0].body["sessionId"], 404, times=2)  # on both routes
    assert await rest(turn(tangle)) == FINISHED
    assert (len(tangle.runs), tangle.count("POST", "/stream")) == (1, 2)


async def test_a_dropped_stream_is_taken_up_with_nothing_told_twice(tangle):
    await scripted(tangle, *OPENING, ("llm_call", USED), go := asyncio.Event(), *FINISH)
    items = turn(tangle)
    assert [await anext(items) for _ in range(3)] == [*OPENED, SPENT]
    tangle.runs[0].hang_up()
    go.set()
    assert await rest(items) == FINISHED[1:]
    assert tangle.count("GET", "/events") == 1


async def test_usage_that_follows_a_dropped_result_is_fetched(tangle):
    result = ("result", {"finalText": "bye"})
    await scripted(tangle, text("a", "bye"), result, go := asyncio.Event(), FINISH[1])
    items = turn(tangle)
    await anext(items)
    tangle.runs[0].hang_up()
    go.set()
    assert await rest(items) == FINISHED


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([("error", {"code": "NO_CREDIT", "message": "pay"}), *FINISH], "NO_CREDIT: pay"),
        ([("error", "plain words")], "plain words"),
        ([("result", {"status": "failed", "error": "broke"}), ("done", {})], "broke"),
        ([("done", {"success": False, "error": {"message": "broke"}})], "broke"),
        ([("done", {"status": "timeout"})], "the agent's turn ended as timeout"),
        ([text("a", "half")], "Tangle's stream ended without saying how the agent's turn ended"),
    ],
)
async def test_a_failure_inside_a_200_stream_is_an_error(tangle, steps, said):
    await scripted(tangle, *steps)
    *before, last = await rest(turn(tangle))
    assert last == AgentEvent(kind="error", text=said)
    assert isinstance(before[-1], Spend)
    assert not any(item.kind == "end" for item in before if isinstance(item, AgentEvent))


async def test_a_turn_with_no_usage_is_estimated(tangle):
    await scripted(tangle, text("a", "x" * 400), ("result", {"finalText": "bye"}), ("done", {}))
    _, spend, _ = await rest(turn(tangle))
    assert spend == Spend(tokens=Tokens(input=4, output=100), usd=None, estimated=True)


async def test_a_stopped_turn_ends_with_what_it_spent_flagged_as_incomplete(tangle):
    await scripted(tangle, ("llm_call", USED), asyncio.Event())
    items = turn(tangle)
    assert await anext(items) == SPENT
    for _ in range(2):
        await tangle.provider().stop_agent("box")
    assert await rest(items) == [
        SPENT.model_copy(update={"estimated": True}),
        AgentEvent(kind="error", text="the agent's turn ended as cancelled"),
    ]


async def test_a_turn_on_another_model_is_stopped(tangle):
    served = [{"effectiveBackend": {"model": name}} for name in ("zai/GLM-5.3", "other-1")]
    await scripted(tangle, *(("execution.started", data) for data in served), asyncio.Event())
    *_, last = await rest(turn(tangle))
    assert last == AgentEvent(kind="error", text="Tangle ran the model other-1 in place of glm-5.3")
    assert tangle.runs[0].status == "cancelled"


async def test_a_turn_whose_sandbox_stops_raises_and_does_not_resume_it(tangle):
    await scripted(tangle, ("llm_call", USED), asyncio.Event())
    items = turn(tangle)
    await anext(items)
    await tangle.stop(tangle.box("box"))
    tangle.runs[0].hang_up()
    with pytest.raises(SandboxGone):
        await anext(items)
    assert tangle.resumed == []


async def test_mcp_secrets_travel_beside_the_profile(tangle):
    protect("known-secret-1")
    servers = {
        "retinue": McpLink(url="https://example.org/mcp", headers={"Authorization": "Bearer hush"}),
        "db": McpLink(command=("db", "--key", "known-secret-1"), env={"PASSWORD": "hush"}),
    }
    job = replace(JOB, mcp=servers, seconds=86_400)
    await scripted(tangle, text("a", "it is known-secret-1"), *FINISH)
    assert (await rest(turn(tangle, job)))[0].text == "it is [redacted]"
    body = tangle.runs[0].body
    assert job_of(body) == replace(job, seconds=6 * 3600)
    profile = json.dumps(body["backend"]["profile"])
    assert ("hush" in profile, "known-secret-1" in profile) == (False, False)
    with pytest.raises(BadInput, match="MCP server db holds a secret"):
        run_body("", "codex", replace(JOB, mcp={"db": McpLink(url="https://x/known-secret-1")}))


async def test_a_task_over_the_body_limit_is_refused_with_its_mend(tangle):
    await scripted(tangle)
    with pytest.raises(BadInput, match="shorten the task"):
        await rest(turn(tangle, replace(JOB, task="x" * (1 << 20))))


async def test_events_are_read_however_the_bytes_are_cut(monkeypatch):
    wire = ': hi\r\nevent: token\r\ndata: {"delta":\r\ndata: "é"}\r\n\r\ndata: {"type": "done"}\n\n'

    async def chunks(data):
        for byte in data:
            yield bytes([byte])

    wanted = [("token", {"delta": "é"}), ("done", {"type": "done"})]
    assert await rest(events.events_in(chunks(wire.encode()))) == wanted
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 9)
    with pytest.raises(Unavailable, match="an event from Tangle's agent is over"):
        await rest(events.events_in(chunks(b"data: endless")))


def metered(model, *reports):
    meter = TurnUsage(model)
    for kind, data in reports:
        meter.read(kind, data)
    return meter.total()


def test_usage_told_in_several_ways_is_counted_once():
    call = [
        ("llm_call", {"tokensIn": 500, "tokensOut": 50}),
        ("message.completed", {"usage": {"prompt_tokens": 500, "completion_tokens": 50}}),
    ]
    assert metered(MODEL, *call, *call) == metered(MODEL, *call, *call, *FINISH, *FINISH) == SPENT


@pytest.mark.parametrize("junk", [-5, "9", None, [], float("nan"), float("inf")])
def test_a_count_that_is_no_count_is_ignored(junk):
    assert metered(MODEL, ("done", {"tokenUsage": {"inputTokens": junk}, "usage": junk})) is None


@pytest.mark.parametrize(
    ("stated", "reported", "usd"), [(True, 0.5, 0.00164), (False, 0.5, 0.5), (False, 0, 0.00164)]
)
def test_stated_rates_beat_a_reported_cost_which_beats_listed_rates(stated, reported, usd):
    rates = Rates(input=1, output=10, cache_read=0.1)
    model = MODEL.model_copy(update={"rates": rates, "stated": stated})
    used = {**USED, "outputTokens": 60, "reasoningTokens": 40, "cacheReadInputTokens": 400}
    spend = metered(model, ("done", {"tokenUsage": used, "totalCostUsd": reported}))
    assert spend == Spend(tokens=SPENT.tokens, usd=usd)


def test_cached_tokens_that_input_cannot_include_are_added():
    used = {"inputTokens": 100, "outputTokens": 100, "cacheReadInputTokens": 900}
    assert metered(MODEL, ("done", {"tokenUsage": used})) == SPENT


async def test_a_turn_is_detached_and_found_again_by_the_documented_routes(tangle):
    tangle.documented_routes_only = True
    await scripted(tangle, *OPENING, go := asyncio.Event(), *FINISH)
    async with aclosing(turn(tangle)) as first_host:
        await anext(first_host)
        tangle.runs[0].hang_up()
    go.set()
    assert await rest(turn(tangle)) == OPENED + FINISHED
    assert tangle.count("POST", "/run/stream") == 1


async def test_a_turn_starts_without_detach_if_the_route_does_not_take_it(tangle):
    await scripted(tangle, *FINISH)
    tangle.fail("POST", "/run/stream", 400, {"error": 'Unrecognized key: "detach"'})
    assert await rest(turn(tangle)) == FINISHED
    assert "detach" not in tangle.runs[0].body
