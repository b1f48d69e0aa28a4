import json
from pathlib import Path

import pytest

from retinue.core.errors import BadInput
from retinue.models.connections import new_http_client
from retinue.testing import Call, Reply, ScriptedModel
from tests.models.samples import ASK, BODIES, CHAT, MESSAGES, RESPONSES, events_in

DEMO = Path(__file__).parents[2] / "examples" / "answer.script.yaml"


async def post(script, body, path=CHAT, **options):
    async with ScriptedModel(script, **options) as model, new_http_client() as http:
        return await http.post(model.url.removesuffix("/v1") + path, json=BODIES[path] | body)


def tools(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


def calling(*ids, name="f", arguments="{}"):
    calls = [{"id": i, "function": {"name": name, "arguments": arguments}} for i in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(call_id, text=""):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


async def said(script, tool, *messages):
    reply = await post(script, {"tools": tools(tool), "messages": messages})
    message = reply.json()["choices"][0]["message"]
    return message["content"] or json.loads(message["tool_calls"][0]["function"]["arguments"])


async def test_the_demo_script_takes_its_command_from_the_task_and_its_answer_from_the_tools():
    task = {"role": "user", "content": "Ask `coder` to run `date {{x}}` for me."}
    brief = (await said(DEMO, "spawn_worker", task))["task"]
    assert await said(DEMO, "bash", task | {"content": brief}) == {"command": "date {{x}}"}
    assert await said(DEMO, "bash", task, calling("1"), result("1", "noon")) == "noon"
    settled = result("1", '{"reply": "noon"}')
    assert (await said(DEMO, "spawn_worker", task, calling("1"), settled)).endswith("noon")


async def test_results_are_in_the_order_of_the_calls():
    script = [{"turns": [{"say": "-"}, {"say": "{{results}}|{{results.0.n}}|{{result}}"}]}]
    past = [*ASK, calling("1", "2"), result("2", "b"), result("1", '{"n": 7}')]
    assert await said(script, "f", *past) == '{"n": 7}\nb|7|b'


TRANSCRIPTS = {
    CHAT: {
        "messages": [{"role": "system", "content": "be"}, *ASK, calling("1"), result("1", "out")],
        "tools": tools("f"),
    },
    RESPONSES: {
        "instructions": "be",
        "input": [
            {"role": "user", "content": [{"text": "<environment_context>..."}, {"text": "go"}]},
            {"role": "assistant", "content": [{"text": "On it."}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {
                "type": "function_call_output",
                "call_id": "1",
                "output": "Wall time: 1\nOutput:\nout",
            },
        ],
        "tools": [{"type": "function", "name": "f"}],
    },
    MESSAGES: {
        "system": [{"text": "be"}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "<system-reminder>..."}]},
            *ASK,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": "out"}],
            },
        ],
        "tools": [{"name": "f"}],
    },
}


@pytest.mark.parametrize("path", BODIES)
async def test_a_script_sees_the_same_request_in_every_api(path):
    seen = []
    await post(lambda request: seen.append(request) or "ok", TRANSCRIPTS[path], path)
    (r,) = seen
    assert (r.system, r.task, r.turn, r.tools, r.results) == ("be", "go", 1, ("f",), ["out"])


@pytest.mark.parametrize(
    ("name", "offer", "sent"),
    [
        ("bash", {"name": "Bash"}, {"name": "Bash", "arguments": '{"command": "ls"}'}),
        ("bash", {"name": "shell"}, {"arguments": '{"command": ["bash", "-c", "ls"]}'}),
        ("bash", {"name": "exec_command"}, {"arguments": '{"cmd": "ls", "yield_time_ms": 30000}'}),
        ("look", {"name": "retinue_look"}, {"name": "retinue_look"}),
        ("look", {"name": "mcp__retinue__look"}, {"name": "mcp__retinue__look"}),
        ("docs_look", {"name": "mcp__docs__look"}, {"name": "mcp__docs__look"}),
        ("file", {"name": "read_file"}, {"name": "file"}),
        (
            "look",
            {"type": "namespace", "name": "mcp__retinue", "tools": [{"name": "look"}]},
            {"name": "look", "namespace": "mcp__retinue"},
        ),
    ],
)
async def test_a_call_is_spelled_as_the_client_offers_it(name, offer, sent):
    reply = Reply(calls=[Call(name, {"command": "ls"})])
    body = {"tools": [{"type": "function"} | offer], "stream": True}
    response = await post(lambda _: reply, body, RESPONSES)
    assert sent.items() <= events_in(response.text)[-1]["response"]["output"][0].items()


@pytest.mark.parametrize(
    ("past", "says"),
    [
        ([calling("1")], "has no result"),
        ([calling("1"), *ASK, result("1")], "has no result"),
        ([result("1")], "answers no open"),
        ([calling("1"), result("1"), result("1")], "answers no open"),
        ([calling("1"), result("1"), calling("1"), result("1")], "used twice"),
        ([calling(""), result("")], "has no id"),
        ([calling("1", arguments="[]"), result("1")], "not a JSON object"),
        ([calling("1", name="a b"), result("1")], "tool name"),
        ([{"role": "assistant", "content": ""}], "neither text"),
        ([{"content": "x"}], "role"),
    ],
)
async def test_a_transcript_that_a_strict_server_refuses_is_refused(past, says):
    response = await post(lambda _: "ok", {"messages": ASK + past})
    assert (response.status_code, says in response.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ([{"turns": [{"say": "one"}]}], "has run out"),
        ([{"when": {"system": "other"}, "turns": [{"say": "one"}]}], "matches the agent"),
        ([{"turns": [{"say": "one"}, {"say": "{{result.reply}}"}]}], "{{result.reply}}"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: None, "return a Reply"),
    ],
)
async def test_a_script_with_no_answer_says_why(script, says):
    response = await post(script, TRANSCRIPTS[CHAT])
    assert (response.status_code, says in response.text) == (400, True)


async def test_a_clis_request_for_a_title_does_not_reach_the_script():
    messages = [{"role": "system", "content": "You are a title generator."}, *ASK]
    assert (await post(lambda _: 1 / 0, {"messages": messages})).is_success
    assert (await post(DEMO, {})).is_success


async def test_a_missing_key_is_refused():
    assert (await post(lambda _: "ok", {}, api_key="k")).status_code == 401


@pytest.mark.parametrize(
    ("path", "field", "says"),
    [
        (CHAT, "max_tokens", '"finish_reason": "length"'),
        (RESPONSES, "max_output_tokens", '"status": "incomplete"'),
        (MESSAGES, "max_tokens", '"stop_reason": "max_tokens"'),
    ],
)
async def test_the_output_limit_cuts_a_reply(path, field, says):
    text = (await post(lambda _: "~" * 1000, {field: 20}, path)).text
    assert (text.count("~"), says in text) == (80, True)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (None, "cannot read"),
        ("", "must be a list"),
        ("- [", "is not YAML at line 1"),
        ("- turns: [{say: a, say: b}]", 'the key "say" twice'),
        ("- turns: [{sya: a}]", "[0].turns[0].sya: this key is unknown"),
        ("- turns: [{}]", 'needs "say"'),
        ("- turns: [{say: '{{reslut}}'}]", "{{reslut}} is unknown"),
        ("- turns:\n  - say: {{result}}", "quote text"),
        ("&a [*a]", "alias of itself"),
    ],
)
def test_a_bad_script_file_is_refused_with_its_name_and_the_cause(tmp_path, text, says):
    path = tmp_path / "bad.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(BadInput, match=r"bad\.yaml") as refusal:
        ScriptedModel(path)
    assert says in str(refusal.value)
