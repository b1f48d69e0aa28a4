import ast
import asyncio
import json
import os
import shutil
import signal
from pathlib import Path

import httpx
import psutil
import pytest
from starlette.requests import Request
from starlette.responses import Response

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge import relay, relay_program
from retinue.host.bridge.listeners import serve_app, serve_proxy
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.sandbox import Sandbox
from tests.host.bridge.raw_servers import Scripted, certificate, reply, sandbox_in, silence
from tests.needs import until

OURS = "X-Retinue-Bridge: 1"
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n"
CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call"}
RESULT = {"jsonrpc": "2.0", "id": 7, "result": {"text": "a\nb"}}
MCP = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / ("long" * 30)
    path.mkdir()
    return path


@pytest.fixture
async def sandbox(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(relay, "RETRY_SECONDS", 0.5)
    async with sandbox_in(tmp_path, bridge_dir=folder) as sandbox:
        yield sandbox


@pytest.fixture
async def client(sandbox):
    async with await client_of(sandbox) as client:
        yield client


async def client_of(sandbox, **options):
    url = (await start_relay(sandbox, **options)).url
    return httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60)


async def test_thirty_calls_at_once_each_get_an_id_and_keep_their_path_and_token(folder, client):
    together = asyncio.Barrier(30)

    async def app(scope, receive, send):
        request = Request(scope, receive)
        await together.wait()
        told = [request.url.path, request.url.query, request.headers["authorization"]]
        await Response(json.dumps([*told, request.headers["x-retinue-call"]]))(scope, receive, send)

    headers = {"Authorization": "Bearer t", "X-Retinue-Call": "chosen"}
    async with serve_app(folder, app, tcp=False):
        calls = [client.post("/v1/messages?beta=true", headers=headers) for _ in range(30)]
        answers = [answer.json() for answer in await asyncio.gather(*calls)]
    assert {tuple(answer[:3]) for answer in answers} == {("/v1/messages", "beta=true", "Bearer t")}
    assert len({answer[3] for answer in answers}) == 30


async def test_a_chunked_body_of_32_mib_arrives_whole_or_is_refused_unread(folder, client):
    piece = os.urandom(1 << 20)

    async def pieces():
        for _ in range(32):
            yield piece

    async def app(scope, receive, send):
        if scope["path"] == "/mcp":
            response = Response(await Request(scope, receive).body())
        else:
            response = Response("no", 401, {"Connection": "close"})
        await response(scope, receive, send)

    async with serve_app(folder, app, tcp=False):
        assert (await client.post("/mcp", content=pieces())).content == piece * 32
        assert (await client.post("/other", content=pieces())).status_code == 401


async def test_a_call_is_repeated_under_one_id_until_a_host_answers_in_full(folder, client):
    call = asyncio.create_task(client.post("/d/mcp", content=b"question"))
    async with Scripted(silence).as_host(folder) as dying:
        await until(lambda: dying.seen)
    busy, cut = reply(503, b"", OURS, "X-Retinue-Retry: 1"), reply(200, b"answer")[:-2]
    async with Scripted(b"", busy, cut, reply(503, b"final", OURS)).as_host(folder) as host:
        assert (await call).text == "final"
    assert host.call_ids == dying.call_ids * 4
    assert {request.body for request in host.seen} == {b"question"}


async def test_a_call_leaves_a_frozen_host_for_the_one_that_replaced_it(folder, client):
    async with Scripted(silence).as_host(folder) as frozen:
        call = asyncio.create_task(client.post("/v1/responses"))
        await until(lambda: frozen.seen)
        async with Scripted().as_host(folder) as host:
            assert (await call).text == "ok"
    assert host.call_ids == frozen.call_ids


async def test_a_call_ends_when_its_client_hangs_up(folder, client):
    async with Scripted(silence).as_host(folder) as host:
        call = asyncio.create_task(client.post("/v1/responses"))
        await until(lambda: host.seen)
        call.cancel()
        await until(lambda: all(task.done() for task in host.tasks))
    assert len(host.seen) == 1


@pytest.mark.parametrize("fate", ["dies", "freezes"])
async def test_a_stream_passes_unbuffered_and_is_cut_with_its_host(folder, client, fate):
    heard = asyncio.Event()

    async def stream(reader, writer):
        writer.write(STREAM)
        await (heard.wait() if fate == "dies" else reader.read())

    async with Scripted(stream).as_host(folder), client.stream("POST", "/v1/messages") as response:
        parts = response.aiter_bytes()
        assert await anext(parts) == b"first"
        heard.set()
        async with Scripted().as_host(folder) as successor:
            with pytest.raises(httpx.RemoteProtocolError):
                await anext(parts)
    assert successor.seen == []


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (reply(200, json.dumps(RESULT, indent=2).encode()), RESULT),
        (
            reply(401, b"closed"),
            {"jsonrpc": "2.0", "id": 7, "error": {"code": -32603, "message": "HTTP 401: closed"}},
        ),
    ],
    ids=["result", "refusal"],
)
async def test_a_slow_tool_call_becomes_an_event_stream(folder, client, late, message):
    async with client.stream("POST", "/mcp", json=CALL, headers=MCP) as response:
        assert response.headers["content-type"] == "text/event-stream"
        lines = response.aiter_lines()
        assert (await anext(lines)).startswith(":")
        async with Scripted(late).as_host(folder):
            event, data = [line async for line in lines if line and not line.startswith(":")]
    assert event == "event: message"
    assert json.loads(data.removeprefix("data: ")) == message


async def test_over_a_url_gateway_errors_and_silence_are_repeated(sandbox):
    steps = reply(502), reply(404), reply(530), silence, reply(502, b"the model failed", OURS)
    async with Scripted(*steps).on_loopback() as tunnel:
        url = f"http://{tunnel.address}/base/"
        async with await client_of(sandbox, bridge_url=url) as client:
            assert (await client.post("/mcp?a=1")).text == "the model failed"
    assert tunnel.call_ids == tunnel.call_ids[:1] * 5
    assert tunnel.seen[0].line == "POST /base/mcp?a=1 HTTP/1.1"
    assert tunnel.seen[0].headers["host"] == tunnel.address


@pytest.mark.parametrize(
    ("scheme", "trusted", "listed", "answer"),
    [
        ("http", False, True, "ok"),
        ("https", True, True, "ok"),
        ("https", False, True, "does not trust localhost"),
        ("https", True, False, "proxy answered 403"),
    ],
)
async def test_a_url_is_dialled_through_the_sandboxs_own_proxy(
    tmp_path, scheme, trusted, listed, answer
):
    tls, cert = await certificate(tmp_path)
    policy = EgressPolicy(mode="strict", allow_domains=["localhost"] if listed else [])
    async with (
        Scripted().on_loopback(tls if scheme == "https" else None) as bridge,
        serve_proxy(tmp_path, policy, tcp=True),
    ):
        proxy = f"http://user:pass@127.0.0.1:{int((tmp_path / 'proxy.port').read_text())}"
        env = {f"{scheme}_proxy": proxy} | ({"SSL_CERT_FILE": str(cert)} if trusted else {})
        url = f"{scheme}://localhost:{bridge.port}"
        async with (
            sandbox_in(tmp_path, env=env) as sandbox,
            await client_of(sandbox, bridge_url=url) as client,
        ):
            assert answer in (await client.get("/v1/models")).text
    if scheme == "http":
        assert bridge.seen[0].headers["connection"] == "close"  # which only the proxy adds


async def test_a_later_host_finds_the_same_relay_in_one_round_trip(sandbox):
    class OneAttach:
        left = 1

        async def attach(self, *arguments, **options):
            self.left -= 1
            assert self.left == 0
            return await sandbox.provider.attach(*arguments, **options)

    first, racing = await asyncio.gather(start_relay(sandbox), start_relay(sandbox))
    assert first == racing == await start_relay(Sandbox(OneAttach(), sandbox.info))


async def test_a_relay_that_the_agent_kills_comes_back_on_its_port(folder, client):
    def relays():
        lines = {p.pid: p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"])}
        return [pid for pid, line in lines.items() if "relay.py" in line and str(folder) in line]

    async def answers():
        try:
            return (await client.get("/")).text == "ok"
        except httpx.TransportError:
            return False

    [killed] = relays()
    os.kill(killed, signal.SIGKILL)
    async with Scripted().as_host(folder):
        await until(lambda: relays() not in ([], [killed]))
        await until(answers)


async def test_a_sandbox_without_python_is_told_what_to_install(tmp_path, folder):
    for program in "mkdir", "mkfifo", "cat":
        (folder / program).symlink_to(shutil.which(program))
    async with sandbox_in(tmp_path, bridge_dir=folder, env={"PATH": str(folder)}) as sandbox:
        with pytest.raises(BadInput, match=r"needs python3 \(3.8 or later\).*not found"):
            await start_relay(sandbox)


@pytest.mark.parametrize("url", [None, "example.org", "http://", "http://u:p@h", "http://h:x"])
async def test_a_missing_or_bad_address_names_the_setting(tmp_path, url):
    async with sandbox_in(tmp_path) as sandbox:
        with pytest.raises(BadInput, match="RETINUE_BRIDGE_URL"):
            await start_relay(sandbox, bridge_url=url)


def test_the_relay_keeps_to_the_grammar_of_python_3_8():
    assert ast.parse(Path(relay_program.__file__).read_text(), feature_version=(3, 8)).body
