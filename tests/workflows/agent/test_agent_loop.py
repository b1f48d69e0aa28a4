"""The built-in loop on each API, against a server that enforces the providers' rules."""

import base64
import re

import pytest

from retinue import Host, run_graph, tool
from retinue.testing import Call, Reply, ScriptedModel
from tests.core.graph.flow_samples import route
from tests.flow_runs import agent, flow
from tests.runs import ANSWER, graph, is_lead, run_scripted, spawn, team

pytestmark = pytest.mark.usefixtures("home")

MODELS = {
    "responses": {"default": "gpt-6.1-terra", "reasoningEffort": "high"},
    "messages": {"default": "claude-sonnet-5-5", "reasoningEffort": "high"},
    "chat": {"default": "deepseek-v4-pro"},
}


def graph_on(**model):
    data = graph(budget={"maxTokens": 20_000_000})
    for node in data["nodes"]:
        node["profile"]["model"] = {"provider": "openai", **model}
    return data


def bash(command, text=""):
    return Reply(text, [Call("bash", {"command": command})], reasoning="Next page.")


def reader(pages, notes=""):
    """A worker that reads pages of 3,000 tokens. It counts for itself, as a summary would."""
    left = list(range(pages))

    def worker(request):
        if not left:
            return "ANSWER=42"
        return bash(f"echo page {left.pop(0)}; yes 'some prose ' | head -c 11000", notes)

    return worker


@pytest.mark.parametrize("api", MODELS)
async def test_a_worker_reads_more_than_its_window_holds(api):
    data = graph_on(**MODELS[api], contextWindow=40_000)
    async with ScriptedModel(team("x", worker=reader(30)), strict=True, window=40_000) as model:
        outcome = await run_graph(data, providers={"openai": model.endpoint})

    assert outcome.result.kind == "winner"
    first, *_, last = [request for request in model.requests if not is_lead(request)]
    assert {request.api for request in model.requests} == {api}
    assert (last.system, last.task, last.turn) == (first.system, first.task, 30)
    assert len(last.results[0]) > 11_000
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.cached_input) == (model.billed, model.billed_cache_read)
    assert spent.cached_input > 0.65 * spent.tokens.input


async def test_an_overflow_is_compacted_and_a_summary_is_charged_like_a_turn():
    worker, summaries = reader(12, notes="note " * 1500), []

    def script(request):
        if request.tools:
            return team("x", worker=worker)(request)
        summaries.append(request.task)
        return "I have read some pages."

    options = {"strict": True, "window": 16_000, "script_summaries": True}
    async with ScriptedModel(script, **options) as model:
        outcome = await run_graph(graph_on(default="local"), providers={"openai": model.endpoint})

    assert outcome.result.kind == "winner"
    assert outcome.result.spent_total.tokens == model.billed
    assert "echo page 0" in summaries[0]
    first, *_, last = [r for r in model.requests if r.tools and not is_lead(r)]
    assert last.system == first.system
    assert last.task.startswith(first.task)
    assert "I have read some pages." in last.task


async def test_a_lead_is_told_of_its_workers_after_compaction():
    tasks = [f"try {number}" for number in range(5)]

    def script(request):
        if not is_lead(request):
            return "ANSWER=42" if request.task.endswith("try 4") else "wrong " * 2000
        return Reply(calls=[spawn(tasks.pop(0))])

    data = graph_on(default="local", contextWindow=12_000)
    outcome, model = await run_scripted(script, data)

    last = [request for request in model.requests if is_lead(request)][-1]
    assert outcome.result.kind == "winner"
    assert f"{outcome.ledger[0].worker_id} (coder): done, invalid" in last.task


async def test_replies_that_are_not_final_are_asked_for_again():
    replies = ["", '<tool_call>{"name": "bash"}</tool_call>', bash("true"), "Let me check it."]

    def worker(request):
        return replies.pop(0) if replies else "ANSWER=42"

    outcome, _ = await run_scripted(team("x", worker=worker), graph_on(**MODELS["messages"]))

    assert outcome.result.out.content == "ANSWER=42"


async def test_a_lead_that_only_gives_empty_replies_fails_for_that_reason():
    outcome, model = await run_scripted(lambda request: "", graph_on(**MODELS["responses"]))

    assert (outcome.result.reason, len(model.requests)) == ("driver-failed", 4)
    assert "its reply was empty" in outcome.result.detail


async def test_a_worker_that_repeats_itself_is_warned_and_then_stopped():
    script = team("x", worker=lambda request: bash("cat missing.txt"))
    outcome, model = await run_scripted(script, graph())

    results = [r.results[0] for r in model.requests if r.turn and not is_lead(r)]
    assert ["repeated the same" in result for result in results[:4]] == [False] * 3 + [True]
    assert (len(results), outcome.ledger[0].status) == (19, "down")
    assert "for 20 turns, most recently bash: cat missing.txt" in outcome.ledger[0].reason


PNG = base64.b64decode(  # one black pixel
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@tool
def screenshot() -> list:
    """Take a screenshot."""
    return ["the home page", PNG]


async def looking(data, refuse=False):
    """The last request of a worker that takes a screenshot."""

    def worker(request):
        if request.turn == 0:
            name = next(name for name in request.tools if name.endswith("screenshot"))
            return Reply(calls=[Call(name)])
        refused = Reply("Could not process image", status=400)
        return refused if refuse and request.images else "ANSWER=42"

    data["nodes"][1]["profile"]["tools"] = {"screenshot": True}
    outcome, model = await run_scripted(team("x", worker=worker), data, tools=[screenshot])
    assert outcome.result.kind == "winner", outcome.ledger
    return [request for request in model.requests if request.tools and not is_lead(request)][-1]


@pytest.mark.parametrize("harness", ["cli-base", "opencode"])
async def test_a_host_tools_image_reaches_the_model(harness):
    data = graph_on(**MODELS["messages"])
    data["nodes"][1]["profile"]["harness"] = harness

    last = await looking(data)

    assert (last.images, last.results) == (1, ['["the home page","[image 1]"]'])


@pytest.mark.parametrize(
    ("api", "why"), [("chat", "does not take images"), ("responses", "refused an image")]
)
async def test_an_image_that_cannot_be_shown_is_replaced_by_the_reason(api, why):
    last = await looking(graph_on(**MODELS[api]), refuse=True)

    assert (last.images, why in last.results[0]) == (0, True)


async def test_a_run_says_that_it_waits_for_the_model_and_then_goes_on():
    waits = []

    def script(request):
        return team(ANSWER)(request) if waits else Reply("down for repairs", status=503)

    async with ScriptedModel(script) as model, Host(providers={"openai": model.endpoint}) as host:
        async for entry in (await host.start(graph())).follow():
            waits += [entry.doing] if entry.kind == "progress" else []

    assert re.fullmatch(r"waiting for the model since [\d:]+ UTC: .*down for repairs", waits[0])
    assert entry.outcome.result.kind == "winner"


async def test_a_compacted_conversation_is_resumed_and_shown_in_the_logs(cli):
    model = {"provider": "openai", **MODELS["messages"], "contextWindow": 12_000}
    data = flow(
        [agent("coder", check={"contains": "ANSWER=43"})],
        route("coder", "coder", on="invalid", maxTraversals=1, continuity="resume"),
        route("coder", {"finish": "done"}),
        check={"contains": "ANSWER=43"},
    )
    data["nodes"][0]["profile"]["model"] = model
    first_try = reader(4)

    def script(request):
        has_answered = any(message.text == "ANSWER=42" for message in request.messages)
        return "ANSWER=43" if has_answered else first_try(request)

    outcome, server = await run_scripted(script, data)

    assert outcome.result.kind == "winner", outcome.result
    assert server.requests[-1].turn == 5
    logs = await cli("logs", outcome.run_id, "s0")
    assert "by dropping old tool output" in logs.out, logs
    assert "of input read from cache" in (await cli("show", outcome.run_id)).out
