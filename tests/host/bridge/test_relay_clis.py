"""What the real agent CLIs make of the relay's two ways to survive a host that is away."""

import asyncio
import json

import httpx
import pytest
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import Response

from retinue.core.records.agent import AgentTask, McpLink
from retinue.harnesses.protocol import AgentEnvironment
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.host.bridge import relay
from retinue.host.bridge.listeners import serve_app
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.docker import DockerProvider
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import Command
from retinue.testing import ScriptedModel
from tests.host.bridge.raw_servers import sandbox_in
from tests.sandboxes.docker_engine import docker_engine  # noqa: F401

pytestmark = pytest.mark.slow

TURNS = [{"call": {"tool": "slow", "arguments": {}}}, {"say": "It was {{result}}"}]


def host_that_cuts_one_stream(model, client, tools):
    async def app(scope, receive, send):
        request = Request(scope, receive)
        if scope["path"] == "/mcp":
            answer = tools if request.method == "POST" else Response(status_code=405)
            return await answer(scope, receive, send)
        url, body = httpx.URL(model.url).join(scope["path"]), await request.body()
        got = await client.post(url, content=body)
        answer = Response(got.content, got.status_code, media_type=got.headers["content-type"])
        if len(model.requests) == 1:
            answer.body = answer.body[: answer.body.index(b"\n\n") + 10]  # short of its length
        return await answer(scope, receive, send)

    return app


@pytest.mark.parametrize(
    ("name", "backend"), [("opencode", "docker"), ("codex", "local"), ("claude-code", "local")]
)
async def test_an_agent_repeats_a_cut_stream_and_waits_for_a_slow_tool(
    name, backend, tmp_path, monkeypatch, request
):
    monkeypatch.setattr(relay, "RETRY_SECONDS", 0.3)
    if backend == "docker":
        request.getfixturevalue("docker_engine")
    provider = {"docker": DockerProvider, "local": LocalProvider}[backend](tmp_path / "root")
    harness, server = HARNESSES[name], MCPServer("tools")
    (folder := tmp_path / "bridge").mkdir(0o755)

    @server.tool()
    async def slow() -> str:
        await asyncio.sleep(1)
        return "worth the wait"

    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    tools = server.streamable_http_app(
        stateless_http=True, json_response=True, transport_security=any_host
    )
    programs = await programs_for(harness, provider.capabilities.programs)
    async with (
        sandbox_in(tmp_path, provider, bridge_dir=folder, programs=programs) as sandbox,
        ScriptedModel([{"turns": TURNS}]) as model,
        httpx.AsyncClient(trust_env=False) as client,
        server.session_manager.run(),
        serve_app(folder, host_that_cuts_one_stream(model, client, tools), tcp=False),
    ):
        way, info = await start_relay(sandbox), sandbox.info
        links = {"retinue": McpLink(url=f"{way.url}/mcp")}
        launch = harness.launch(
            AgentTask(system_prompt="Work.", task="Go.", model="m", mcp=links, seconds=180),
            AgentEnvironment(
                workspace=info.workspace, home=info.home, model_url=way.url, token="dummy"
            ),
        )
        for path, data in launch.files.items():
            await sandbox.write(path, data)
        env = {**way.proxy_env, **launch.env}
        ran = await sandbox.run(Command(argv=launch.argv, env=env, stdin=launch.stdin, timeout=120))

    reader = harness.reader()
    entries = [entry for line in ran.stdout.splitlines() for entry in reader.read(json.loads(line))]
    assert (ran.exit_code, entries[-1].kind) == (0, "end"), (entries, ran.stderr)
    assert "worth the wait" in entries[-1].text
    assert [asked.turn for asked in model.requests] == [0, 0, 1]
