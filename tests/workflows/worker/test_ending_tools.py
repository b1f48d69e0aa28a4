"""`ask_question` and `give_up`."""

import pytest

from retinue.activities import CHECK_COMMAND, MODEL_TURN
from retinue.testing import Call, Reply, ScriptedModel
from tests.core.graph.flow_samples import mapping, route
from tests.flow_runs import agent, flow, node_of
from tests.runs import graph, is_lead, node, run_scripted, spawn, told_to_lead, unique

TOOLS = ("ask_question", "give_up")
ASK = Reply(calls=[Call("ask_question", {"question": "Days or weeks?"})])
GIVE_UP = Reply(calls=[Call("give_up", {"reason": "The API is gone."})])


@pytest.fixture
def run(fakes):
    async def run(script, data, **options):
        async with ScriptedModel(script, strict=True) as model:
            return await fakes.run(data, providers={"openai": model.endpoint}, **options), model

    del fakes[MODEL_TURN]
    return run


async def test_giving_up_ends_a_flow_unchecked_and_follows_no_edge(fakes, run):
    replies = iter([Reply(calls=[Call("give_up", {"reason": " "})]), GIVE_UP])
    data = fakes.graph(
        [node("coder", tools=TOOLS)], route("coder", "coder", on="down", maxTraversals=2)
    )

    outcome, model = await run(lambda request: next(replies), data)

    assert (outcome.result.reason, outcome.result.detail) == ("gave-up", "The API is gone.")
    assert 'needs the argument "reason"' in model.requests[1].results[0]
    assert "Nobody can answer" not in model.requests[0].system
    assert (len(model.requests), fakes.inputs(CHECK_COMMAND)) == (2, [])
    assert [row.patch is not None for row in outcome.ledger] == [True]


async def test_the_question_of_an_item_ends_its_map(fakes, run):
    nodes = [agent("plan"), node("item", tools=TOOLS), agent("join")]
    data = fakes.graph(nodes, mapping("plan", "item", "join"))

    outcome, _ = await run(lambda r: '{"items": [1]}' if node_of(r) == "plan" else ASK, data)

    assert (outcome.result.reason, outcome.result.detail) == ("needs-input", "Days or weeks?")


@pytest.mark.parametrize(
    ("lead_replies", "reason"),
    [(["I cannot say."], "needs-input"), ([GIVE_UP], "gave-up")],
)
async def test_a_lead_hears_its_workers_question_and_may_end_too(run, lead_replies, reason):
    replies = [Reply(calls=[spawn("Do it.")]), *lead_replies]
    data = graph(tools=TOOLS, lead_tools=TOOLS)

    outcome, model = await run(lambda r: replies[r.turn] if is_lead(r) else ASK, data)

    assert "it asks: Days or weeks?" in told_to_lead(model)[0]
    assert outcome.result.reason == reason


async def test_a_lead_that_answers_its_worker_can_still_win(run):
    leading = [Reply(calls=[spawn("Do it.")]), Reply(calls=[spawn("Days.", continuity="resume")])]

    def script(request):
        if is_lead(request):
            return leading[request.turn] if request.turn < 2 else "Done."
        return "ANSWER=42" if request.turn else ASK

    outcome, _ = await run(script, graph(tools=TOOLS))

    assert outcome.result.kind == "winner"


async def test_a_host_tool_of_the_same_name_stays_a_host_tool(fakes, run):
    def ask_question(question: str) -> str:
        """Ask in the chat."""
        return "Days."

    data = fakes.graph([node("coder", tools=TOOLS)])

    outcome, model = await run(lambda r: "Done." if r.turn else ASK, data, tools=[ask_question])

    assert (outcome.result.kind, list(model.requests[1].results)) == ("winner", ["Days."])


@pytest.mark.parametrize("harness", ["cli-base", "codex", "claude-code", "opencode", "grok-build"])
async def test_a_question_stops_the_agent_and_the_answer_continues_its_conversation(home, harness):
    data, run_id = flow([node("coder", harness, TOOLS)]), unique()

    asked, model = await run_scripted(lambda request: ASK, data, run_id=run_id)
    data["deliverable"]["describe"] = "Take days."
    answered, later = await run_scripted(lambda request: "Done.", data, from_run=f"{run_id}:s0")

    assert (asked.result.reason, asked.result.detail) == ("needs-input", "Days or weeks?")
    assert sum(bool(request.tools) for request in model.requests) == 1
    assert answered.result.kind == "winner"
    request = next(request for request in later.requests if request.tools)
    calls = [call for message in request.messages for call in message.calls]
    assert "Fix the bug." in request.task
    if calls or harness != "opencode":  # which may be stopped before it has saved the call
        assert ["Days or weeks?" in str(call.arguments) for call in calls] == [True]
    (told,) = (message.text for message in request.messages[-3:] if "Take days." in message.text)
    assert "Days or weeks?" in told
