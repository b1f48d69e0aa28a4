"""How a sandbox reaches the host: two sockets on the host, and the relay that connects to them.

The caller makes `folder`, with mode 0755 in a private parent, and keeps it while the sandbox lives.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.types import ASGIApp

from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge.egress_proxy import ProxyOptions, proxying
from retinue.host.bridge.relay import Relay, start_relay
from retinue.host.bridge.sockets import published
from retinue.serving import serving

__all__ = ["Relay", "serve_app", "serve_proxy", "start_relay"]


@asynccontextmanager
async def serve_app(
    folder: Path, app: ASGIApp, *, tcp: bool, defer: bool = False
) -> AsyncIterator[None]:
    async with (
        published(folder, "bridge", tcp=tcp, defer=defer) as listener,
        serving(app, listener),
    ):
        yield


@asynccontextmanager
async def serve_proxy(
    folder: Path,
    policy: EgressPolicy | None,
    *,
    tcp: bool,
    on_refusal: Callable[[str], None] | None = None,
    options: ProxyOptions | None = None,
    defer: bool = False,
) -> AsyncIterator[set[asyncio.Task[None]]]:
    """Serve the egress proxy, and give the tasks of its open connections.

    `on_refusal` gets "host:port: why" for each refused request.
    """
    async with (
        published(folder, "proxy", tcp=tcp, defer=defer) as listener,
        proxying(listener, policy, on_refusal, options) as connections,
    ):
        yield connections
