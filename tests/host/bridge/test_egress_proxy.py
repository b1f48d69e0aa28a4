import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge import egress_proxy
from retinue.host.bridge.listeners import serve_proxy
from retinue.serving import listen
from tests.host.bridge.raw_servers import Scripted, reply
from tests.needs import until


class Door:
    def __init__(self, folder):
        self.folder, self.refusals = folder, []

    @asynccontextmanager
    async def serving(self, *listed, mode="strict"):
        policy = EgressPolicy(mode=mode, allow_domains=listed)
        async with serve_proxy(self.folder, policy, tcp=True, on_refusal=self.refusals.append):
            yield

    @asynccontextmanager
    async def sending(self, text):
        port = int((self.folder / "proxy.port").read_text())
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(text.encode())
        try:
            yield reader, writer
        finally:
            writer.close()

    async def ask(self, text):
        async with self.sending(text) as (reader, _):
            return (await reader.read()).decode()


def request(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: elsewhere.example.org", *headers, "", ""])


@pytest.fixture
def bridge_app(tmp_path):
    return Door(tmp_path)


@pytest.fixture
async def site():
    async with Scripted().on_loopback() as site:
        yield site


async def test_a_request_reaches_a_listed_host_under_the_name_that_was_judged(bridge_app, site):
    headers = "Content-Length: 2", "Proxy-Authorization: Basic eA=="
    async with bridge_app.serving(site.address):
        answer = await bridge_app.ask(request(f"POST http://{site.address}?q=1", *headers) + "hi")
    assert answer.endswith("ok")
    [seen] = site.seen
    assert (seen.line, seen.body) == ("POST /?q=1 HTTP/1.1", b"hi")
    assert seen.headers == {"host": site.address, "content-length": "2", "connection": "close"}


async def test_a_tunnel_carries_early_bytes_and_outlasts_a_client_that_has_finished(bridge_app):
    async def echo(reader, writer):
        writer.write(await reader.read())

    async with Scripted(echo).on_loopback() as site, bridge_app.serving(site.address):
        opening = request(f"CONNECT {site.address}") + request("GET /") + "early "
        async with bridge_app.sending(opening) as (reader, writer):
            assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
            writer.write(b"x" * 3_000_000)
            writer.write_eof()
            assert await reader.read() == b"early " + b"x" * 3_000_000


@pytest.mark.parametrize("line", ["CONNECT {}", "GET http://{}/"])
@pytest.mark.parametrize(
    ("host", "mode", "listed", "why"),
    [
        ("localhost", "strict", [], "not listed"),
        ("localhost", "strict", ["localhost:1"], "not listed"),
        ("localhost", "blocked", ["localhost"], "egress is blocked"),
        ("localhost", "strict", ["*.localhost"], "loopback or private"),
        ("localhost", "open", [], "loopback or private"),
        ("127.0.0.1", "open", [], "loopback or private"),
        ("127.1", "open", [], "loopback or private"),
        ("[::ffff:127.0.0.1]", "open", [], "loopback or private"),
    ],
)
async def test_a_refusal_names_the_host_and_the_mend(
    bridge_app, site, line, host, mode, listed, why
):
    target = f"{host}:{site.port}"
    async with bridge_app.serving(*listed, mode=mode):
        answer = await bridge_app.ask(request(line.format(target)))
    [refusal] = bridge_app.refusals
    assert refusal.startswith(f"{target}: ")
    assert why in refusal
    assert "sandbox.egressPolicy.allowDomains" in refusal
    assert answer.startswith("HTTP/1.1 403 ")
    assert answer.endswith(f"{refusal}\n")
    assert not site.tasks


async def test_a_name_is_looked_up_once_and_only_if_it_is_listed(bridge_app, site, monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def to_loopback(host, *rest):
        asked.append(host)
        return resolve("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    async with bridge_app.serving("a.example.org"):
        assert " 200 " in await bridge_app.ask(request(f"GET http://a.example.org:{site.port}/"))
        assert " 403 " in await bridge_app.ask(request(f"GET http://b.example.org:{site.port}/"))
    assert [host for host in asked if host != "127.0.0.1"] == ["a.example.org"]


async def test_a_second_request_on_a_connection_goes_nowhere(bridge_app, site):
    rest = asyncio.Future()

    async def keep_alive(reader, writer):
        writer.write(reply(200, b"first", "Connection: keep-alive"))
        rest.set_result(await reader.read())

    async with Scripted(keep_alive).on_loopback() as listed, bridge_app.serving(listed.address):
        both = [request(f"GET http://{each.address}/") for each in (listed, site)]
        assert (await bridge_app.ask("".join(both))).endswith("Connection: close\r\n\r\nfirst")
        assert await rest == b""
    assert not site.tasks


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (request("GET /"), 400),
        (request("GET ftp://localhost/"), 400),
        (request("CONNECT localhost:99999"), 400),
        (request("CONNECT local\x1bhost:1"), 400),
        ("nonsense\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nX: ".ljust(egress_proxy.MAX_HEAD_BYTES + 1, "x"), 431),
    ],
    ids=range(6),
)
async def test_a_bad_request_is_told_so(bridge_app, text, status):
    async with bridge_app.serving():
        assert (await bridge_app.ask(text)).startswith(f"HTTP/1.1 {status} ")


async def test_a_server_that_is_down_or_speaks_no_http_is_a_bad_gateway(bridge_app):
    with listen() as closed:
        down = f"127.0.0.1:{closed.getsockname()[1]}"
    async with (
        Scripted(b"what?\r\n\r\n").on_loopback() as odd,
        bridge_app.serving(down, odd.address),
    ):
        assert f"cannot connect to {down}" in await bridge_app.ask(request(f"CONNECT {down}"))
        assert " 502 " in await bridge_app.ask(request(f"GET http://{odd.address}/"))
    assert bridge_app.refusals == []


async def test_a_stalled_head_and_an_idle_tunnel_are_closed(bridge_app, site, monkeypatch):
    async with bridge_app.serving(site.address):
        monkeypatch.setattr(egress_proxy, "IDLE_SECONDS", 0.5)
        assert (await bridge_app.ask(request(f"CONNECT {site.address}"))).endswith(
            "established\r\n\r\n"
        )
        monkeypatch.setattr(egress_proxy, "HEAD_SECONDS", 0.05)
        assert await bridge_app.ask("GET http:") == ""


async def test_connections_beyond_the_limit_are_turned_away(bridge_app, site, monkeypatch):
    monkeypatch.setattr(egress_proxy, "MAX_CONNECTIONS", 1)
    async with (
        bridge_app.serving(site.address),
        bridge_app.sending(request(f"CONNECT {site.address}")),
    ):
        await until(lambda: site.tasks)
        assert "more than 1 connections" in await bridge_app.ask("")
