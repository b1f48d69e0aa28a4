"""How a remote sandbox reaches the bridge. Its cloud is a fake, and ngrok is never dialled."""

import asyncio
import errno
import socket
import sys
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest

from retinue import BadInput, Host, Unavailable, run_graph, tool
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.host.config.settings import load_settings
from retinue.runtime.public_bridge import PublicBridge
from retinue.serving import listen
from retinue.testing import Call, Reply, ScriptedModel
from tests.host.bridge.paused_run import publish
from tests.runs import graph, run_scripted, team, unique
from tests.sandboxes.clouds.fake_daytona import FakeDaytona

REMOTE = graph("codex", tools=["double"])


@tool
def double(n: int):
    return 2 * n


def worker(request):
    if request.turn < 2:
        return Reply(calls=[Call("double", {"n": (1, 21)[request.turn]})])
    return f"ANSWER={request.results[0]}"


@pytest.fixture
async def cloud():
    async with FakeDaytona(programs=await programs_for(HARNESSES["codex"], "native")) as fake:
        yield fake


@asynccontextmanager
async def forwarding(port_for):
    """A loopback address that sends each connection to the port chosen from its first bytes."""

    async def copy(reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def carry(reader, writer):
        with suppress(OSError), closing(writer):
            first = await reader.read(1 << 16)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port_for(first))
            far_writer.write(first)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with closing(await asyncio.start_server(carry, "127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_two_hosts_behind_one_address_each_serve_the_one_agent(home, cloud, monkeypatch):
    ports, queue, served = [], unique("queue"), Counter()

    def in_turn(request):
        kind = "model" if b"/model/" in request else "call" if b"tools/call" in request else "other"
        served[kind] += 1
        return ports[served[kind] % 2]

    async with AsyncExitStack() as stack:
        address = await stack.enter_async_context(forwarding(in_turn))
        model = await stack.enter_async_context(ScriptedModel(team("x", worker=worker)))
        for _ in range(2):
            ports.append(publish(monkeypatch, f"{address}/retinue"))
            host = Host(
                tools=[double],
                backend=cloud.provider(),
                providers={"openai": model.endpoint},
                task_queue=queue,
            )
            await stack.enter_async_context(host)
        outcome = await host.run(REMOTE)

    assert outcome.result.kind == "winner", outcome.ledger
    # Each host took every other one, and none had to be sent again.
    assert (served["model"], served["call"]) == (3, 2)
    assert outcome.result.spent_total.tokens == model.billed
    assert not cloud.live


async def test_a_tunnel_carries_the_agents_calls_and_closes_before_its_listener(home, cloud):
    ports, listened_to_the_end = [], []

    @asynccontextmanager
    async def tunnel(port):
        ports.append(port)
        async with forwarding(lambda request: port) as address:
            yield address
        listened_to_the_end.append(listens(port))

    outcome, _ = await run_scripted(
        team("x", worker=worker), REMOTE, tools=[double], backend=cloud.provider(), tunnel=tunnel
    )

    assert outcome.result.kind == "winner", outcome.ledger
    assert listened_to_the_end == [True]
    assert not listens(*ports)


async def test_a_tunnel_that_fails_closes_the_listener_and_nothing_is_created(home, cloud):
    ports = []

    def tunnel(port):
        ports.append(port)
        raise Unavailable("the tunnel is down")

    async with (
        ScriptedModel(worker) as model,
        Host(
            tools=[double],
            backend=cloud.provider(),
            providers={"openai": model.endpoint},
            tunnel=tunnel,
        ) as host,
    ):
        with pytest.raises(Unavailable, match="the tunnel is down"):
            await host.run(REMOTE)
        assert not listens(*ports)
    assert (cloud.boxes, model.requests) == ({}, [])


async def test_a_remote_worker_with_no_way_to_the_bridge_is_refused(home, cloud):
    with pytest.raises(BadInput, match=r"nodes\[1\].*RETINUE_BRIDGE_URL.*NGROK_AUTHTOKEN"):
        await run_scripted(worker, REMOTE, tools=[double], backend=cloud.provider())
    assert not cloud.boxes


async def test_a_listener_that_cannot_start_fails_with_the_systems_own_error(home, monkeypatch):
    providers = {"openai": {"base_url": "http://example.org/v1"}}
    with listen(port=publish(monkeypatch)), pytest.raises(OSError, match="in use") as raised:
        await run_graph(graph(), providers=providers)
    assert raised.value.errno == errno.EADDRINUSE


class FakeNgrok:
    """As its SDK does inside an event loop, `forward` gives a task."""

    def __init__(self):
        self.asked, self.closed, self.error = [], 0, None

    def forward(self, address, **options):
        self.asked.append((address, options))
        return asyncio.create_task(self._open())

    async def _open(self):
        if self.error:
            raise self.error
        return SimpleNamespace(url=lambda: "https://tunnel.example.org", close=self._close)

    async def _close(self):
        self.closed += 1


@pytest.fixture
def ngrok(monkeypatch):
    monkeypatch.setitem(sys.modules, "ngrok", fake := FakeNgrok())
    monkeypatch.setenv("NGROK_AUTHTOKEN", "ngrok-dummy-token")
    return fake


@asynccontextmanager
async def public_bridge():
    bridge = PublicBridge(load_settings(), None)
    await bridge.start(lambda scope, receive, send: None)
    try:
        yield bridge
    finally:
        await bridge.aclose()


@pytest.mark.parametrize("fixed", [{}, {"domain": "tunnel.example.org"}])
async def test_ngrok_is_asked_once_and_only_when_a_sandbox_needs_it(ngrok, fixed, monkeypatch):
    monkeypatch.setenv("RETINUE_NGROK_DOMAIN", fixed.get("domain", ""))
    async with public_bridge() as bridge:
        assert (bridge.possible, ngrok.asked) == (True, [])
        assert set(await asyncio.gather(bridge.url(), bridge.url())) == {
            "https://tunnel.example.org"
        }

        ((address, options),) = ngrok.asked
        assert options == {"authtoken": "ngrok-dummy-token"} | fixed
        assert listens(int(address.removeprefix("127.0.0.1:")))
    assert ngrok.closed == 1


async def test_ngroks_refusal_and_its_absence_are_explained(ngrok, monkeypatch):
    ngrok.error = ValueError("failed to connect session", "bad authtoken: ngrok-dummy-token")
    async with public_bridge() as bridge:
        with pytest.raises(Unavailable, match=r"no tunnel.*bad authtoken: \[redacted\]"):
            await bridge.url()

        for code, fix in ("107", "check NGROK_AUTHTOKEN"), ("334", "another process uses"):
            ngrok.error = ValueError("failed to start listener", "refused", f"ERR_NGROK_{code}")
            with pytest.raises(BadInput, match=fix):
                await bridge.url()

        monkeypatch.setitem(sys.modules, "ngrok", None)
        with pytest.raises(BadInput, match="the ngrok extra is not installed"):
            await bridge.url()
