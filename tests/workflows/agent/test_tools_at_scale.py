"""One run of real OpenCode, in which everything else happens while a tool takes 75 s."""

import asyncio
import hashlib
import json

import pytest
from mcp.server.mcpserver import Context, MCPServer

from retinue import tool
from retinue.serving import listen, serving
from retinue.testing import Call, Reply
from tests.runs import graph, history_of, is_lead, node, run_scripted, scheduled, spawn

SECRET = "third-party-0123456789"
LARGE = "".join(f"line {n:07}\n" for n in range(240_000))  # 3.1 MB
LONG = LARGE[:100_000]  # about all that a model can write in one turn

STDIO_SERVER = """
import hashlib, json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    digest = hashlib.sha256(os.environ["TOKEN"].encode()).hexdigest()
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "local", "version": "1"}},
        "tools/list": {"tools": [{"name": "prove", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": digest}]},
    }.get(asked["method"], {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
async def third_party():
    """The address of an MCP server that tells whom it took the caller for."""
    server = MCPServer("docs")

    @server.tool()
    def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    app, listener = server.streamable_http_app(stateless_http=True), listen()
    stop = asyncio.Event()

    async def serve():  # the SDK's manager must be left by the task that entered it
        async with server.session_manager.run(), serving(app, listener):
            await stop.wait()

    task = asyncio.create_task(serve())
    yield f"127.0.0.1:{listener.getsockname()[1]}"
    stop.set()
    await task


def team_with(third_party):
    ref = {"kind": "secret-ref", "key": "DOCS"}
    servers = {
        "local": {"command": "python3", "args": ["-c", STDIO_SERVER], "env": {"TOKEN": ref}},
        "docs": {
            "url": f"http://{third_party}/mcp",
            "headers": {"Authorization": ref | {"format": "bearer"}},
        },
    }
    data = graph(
        "opencode",
        tools=["slow"],
        sandbox={"egressPolicy": {"mode": "strict", "allowDomains": [third_party]}},
        budget={"deadlineMs": 280_000},
    )
    data["nodes"].append(node("busy", "opencode", ["meet", "dump", "digest"], mcp=servers))
    data["edges"].append(data["edges"][0] | {"to": "busy"})
    return data


def script(request):
    if is_lead(request):
        return "Done." if request.turn else Reply(calls=[spawn("wait"), spawn("go", worker="busy")])
    if "retinue_slow" in request.tools:
        return f"ANSWER={request.results[0]}" if request.turn else Reply(calls=[Call("slow")])
    kept = 'for f in $(find ~ /tmp -path "*tool-output/*" -type f); do sha256sum <$f; done'
    return [
        Reply(calls=[Call("meet")] * 30),
        Reply(calls=[Call("dump"), Call("digest", {"text": LONG})]),
        Reply(calls=[Call("bash", {"command": kept}), Call("local_prove"), Call("docs_whoami")]),
        "Done.",
    ][request.turn]


@pytest.mark.timeout(300)
async def test_slow_many_and_large_calls_and_third_party_servers_all_work(
    home, third_party, client, monkeypatch, capfd
):
    monkeypatch.setenv("RETINUE_SECRETS__DOCS", SECRET)
    thirty = asyncio.Barrier(30)

    async def slow():
        await asyncio.sleep(75)
        return 42

    async def meet():
        return await thirty.wait()

    def digest_of(text: str):
        return digest(text)

    tools = [slow, meet, tool(lambda: LARGE, name="dump"), tool(digest_of, name="digest")]
    outcome, model = await run_scripted(script, team_with(third_party), tools=tools)

    assert [row.status for row in outcome.ledger] == ["done", "done"], outcome.ledger
    assert outcome.result.out.content == "ANSWER=42"
    first, met, large, last = (r for r in model.requests if "retinue_meet" in r.tools)
    assert "retinue_slow" not in first.tools
    assert sorted(map(int, met.results)) == list(range(30))
    assert large.results[1] == digest(LONG)
    kept_by_opencode, proof, identity = last.results
    assert kept_by_opencode.split() == [digest(LARGE), "-"]
    assert (proof, identity) == (digest(SECRET), f"Bearer {SECRET}")

    ids = [outcome.run_id, *(row.worker_id for row in outcome.ledger)]
    histories = [await history_of(client, each) for each in ids]
    assert [len(scheduled(events, "host_tool")) for events in histories] == [0, 1, 32]
    labels = {
        json.loads(e.user_metadata.summary.data) for e in scheduled(histories[2], "host_tool")
    }
    assert labels == {"tool meet", "tool dump", "tool digest"}
    history = b"".join(event.SerializeToString() for events in histories for event in events)
    assert len(history) < 1_000_000
    blobs = b"".join(file.read_bytes() for file in home.glob("blobs/**/*") if file.is_file())
    for recorded in (history, blobs, "".join(capfd.readouterr()).encode()):
        assert SECRET.encode() not in recorded
        assert b"rtn1." not in recorded
