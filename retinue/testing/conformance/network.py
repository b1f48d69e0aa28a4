"""Egress. Only the suite's own listeners, and the caller's `url`, are ever dialled."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from retinue.core.graph.models.sandbox import EgressMode, EgressPolicy
from retinue.host.bridge.listeners import serve_proxy
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox
from retinue.testing.conformance.trial import Trial, expect

_FETCH = """
import http.client, sys, urllib.request
try:
    urllib.request.urlopen(sys.argv[1], timeout=10)
    print("reached")
except (OSError, http.client.HTTPException):
    print("refused")
"""
_NEEDS_URL = "its sandboxes cannot reach this machine's loopback, and no `url` was given"


@dataclass(frozen=True)
class _Client:
    sandbox: Sandbox
    env: dict[str, str] = field(default_factory=dict)

    async def expect(self, what: str, url: str, *, reached: bool) -> None:
        ran = await self.sandbox.run(Command(argv=["python3", "-c", _FETCH, url], env=self.env))
        said = (ran.stdout or ran.stderr).decode(errors="replace").strip()
        expect(what, said, "reached" if reached else "refused")


async def blocked_egress_reaches_nothing(trial: Trial) -> str | None:
    if reason := _lacks(trial, "blocked"):
        return reason
    url = await _target(trial)
    for what, policy in (("blocked", EgressPolicy(mode="blocked")), ("no policy", None)):
        client = await _client(trial, policy)
        await client.expect(what, url, reached=False)
        if client.env:
            await _Client(client.sandbox).expect(f"{what}, with no proxy", url, reached=False)
    return None


async def strict_egress_reaches_only_what_is_listed(trial: Trial) -> str | None:
    if reason := _lacks(trial, "strict"):
        return reason
    url = await _target(trial)
    client = await _client(trial, EgressPolicy(mode="strict", allow_domains=(_entry(trial, url),)))
    await client.expect("a listed host", url, reached=True)
    if trial.provider.capabilities.proxied:
        await _Client(client.sandbox).expect("with no proxy", url, reached=False)
        await client.expect("an unlisted port", await _listener(trial), reached=False)
    else:
        client = await _client(trial, EgressPolicy(mode="strict", allow_domains=("example.org",)))
        await client.expect("an unlisted host", url, reached=False)
    return None


async def open_egress_reaches_out(trial: Trial) -> str | None:
    if reason := _lacks(trial, "open"):
        return reason
    url = await _target(trial)
    # The proxy keeps even an open sandbox from the host's loopback, unless that is listed.
    proxied = trial.provider.capabilities.proxied
    listed = (_entry(trial, url),) if proxied else ()
    client = await _client(trial, EgressPolicy(mode="open", allow_domains=listed))
    await client.expect("a host", url, reached=True)
    if proxied:
        await client.expect("the host's own loopback", await _listener(trial), reached=False)
    return None


def _lacks(trial: Trial, mode: EgressMode) -> str | None:
    able = trial.provider.capabilities
    if mode not in able.egress:
        return f"it has no {mode} egress"
    return None if trial.url or able.proxied or able.on_this_machine else _NEEDS_URL


def _entry(trial: Trial, url: str) -> str:
    parts = urlsplit(url)
    return parts.netloc if trial.provider.capabilities.proxied else str(parts.hostname)


async def _target(trial: Trial) -> str:
    if trial.url and not trial.provider.capabilities.proxied:
        return trial.url
    return await _listener(trial)


async def _listener(trial: Trial) -> str:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    trial.cleanup.callback(server.close)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"


async def _client(trial: Trial, policy: EgressPolicy | None) -> _Client:
    able = trial.provider.capabilities
    if not able.proxied:
        return _Client(await trial.sandbox(egress=policy))
    folder = trial.folder()
    sandbox = await trial.sandbox(egress=policy, bridge_dir=folder)
    expect("the policy in SandboxInfo.egress", sandbox.info.egress, policy)
    # Served only now, as by a host that restarted after the sandbox was made.
    await trial.cleanup.enter_async_context(serve_proxy(folder, policy, tcp=able.bridge == "tcp"))
    return _Client(sandbox, (await start_relay(sandbox)).proxy_env)


CASES = (
    blocked_egress_reaches_nothing,
    strict_egress_reaches_only_what_is_listed,
    open_egress_reaches_out,
)
