"""Network access for a sandbox while an activity runs in it."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import structlog

from retinue.core.graph.egress import own_loopback
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.text import one_line
from retinue.core.redaction import redact
from retinue.host.bridge.egress_proxy import ProxyOptions
from retinue.host.bridge.listeners import serve_proxy
from retinue.host.bridge.relay import start_relay
from retinue.host.context import current_host
from retinue.host.executions import superseded

log = structlog.get_logger()

# How libc, curl, git, npm and Go say that they found no network.
_NO_NETWORK = re.compile(
    "failure in name resolution|[Cc]ould not resolve host|[Nn]etwork is unreachable"
    "|getaddrinfo (EAI_AGAIN|ENOTFOUND)|dial tcp: lookup"
)
_NO_POLICY = (
    "a command seems to have needed the network, and the sandbox has none; to give it some, set "
    "sandbox.egressPolicy to {mode: strict, allowDomains: [...]}"
)


@dataclass
class EgressAccess:
    """An activity's network access from its sandbox, and the hosts that were blocked."""

    env: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    silent: bool = False  # there is no network, and no proxy to say so

    def refused(self, what: str) -> None:
        warning = f"egress refused: {one_line(redact(what), 200)}"
        if warning not in self.warnings and len(self.warnings) < 10:
            self.warnings += (warning,)
            log.warning(warning)

    def read(self, output: str) -> None:
        """With no proxy to record a blocked request, detect one from a command's output."""
        if self.silent and _NO_NETWORK.search(output[-20_000:]):
            self.refused(_NO_POLICY)


@asynccontextmanager
async def egress_for(
    box: SandboxRef, options: ProxyOptions | None = None, *, continued: bool = False
) -> AsyncIterator[EgressAccess]:
    """Serve the egress proxy. A sandbox with no policy needs neither the proxy nor the relay.

    `continued`: an activity of the workflow's last execution may still be serving connections.
    """
    host, egress = current_host(), EgressAccess()
    sandbox = host.sandbox(box)
    can = sandbox.provider.capabilities
    if not can.proxied or box.egress is None:
        egress.silent = bool(can.egress) and (box.egress is None or box.egress.mode == "blocked")
        yield egress
        return
    # First, because it can tell a deleted sandbox from a socket that cannot be created.
    relay = await start_relay(sandbox)
    # A test that talks to its own server must behave as it does with no proxy.
    direct = ",".join(own_loopback(box.egress))
    egress.env = relay.proxy_env | {"no_proxy": direct, "NO_PROXY": direct}
    async with serve_proxy(
        host.bridge_dir(box),
        box.egress,
        tcp=can.bridge == "tcp",
        on_refusal=egress.refused,
        options=options,
        defer=continued,
    ) as connections:
        try:
            yield egress
        except asyncio.CancelledError:
            while connections and superseded():
                await asyncio.wait(connections)
            raise
