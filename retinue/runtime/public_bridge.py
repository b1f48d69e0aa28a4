"""The bridge as remote sandboxes reach it: at `RETINUE_BRIDGE_URL`, or through a tunnel."""

import asyncio
import os
from contextlib import AsyncExitStack

import structlog
from starlette.types import ASGIApp

from retinue.host.bridge.tunnel import Tunnel, ngrok_tunnel
from retinue.host.config.settings import Settings
from retinue.serving import listen, serving

_USUAL = ("127.0.0.1", 8770)

log = structlog.get_logger()


class PublicBridge:
    """Its address comes from settings or the tunnel, and never from a request's Host header."""

    def __init__(self, settings: Settings, tunnel: Tunnel | None) -> None:
        token = os.environ.get("NGROK_AUTHTOKEN")
        self._tunnel = tunnel or (ngrok_tunnel(token, settings.ngrok_domain) if token else None)
        self._settings = settings
        self._url: str | None = None
        self._app: ASGIApp | None = None
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    @property
    def possible(self) -> bool:
        return bool(self._settings.bridge_url or self._tunnel)

    async def start(self, app: ASGIApp) -> None:
        """A host behind a fixed URL serves other hosts' agents too, so it listens at once."""
        self._app = app
        if url := self._settings.bridge_url:
            await self._listen(self._stack, self._settings.bridge_listen or _USUAL)
            self._url = url.rstrip("/")

    async def url(self) -> str | None:
        """The public address. A tunnel is opened only when a sandbox first needs it."""
        async with self._opening:
            if self._url is None and self._tunnel:
                async with AsyncExitStack() as stack:
                    port = await self._listen(stack, self._settings.bridge_listen or (_USUAL[0], 0))
                    self._url = (await stack.enter_async_context(self._tunnel(port))).rstrip("/")
                    self._stack.push_async_exit(stack.pop_all())
                log.info("tunnel open", url=self._url)
        return self._url

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _listen(self, stack: AsyncExitStack, address: tuple[str, int]) -> int:
        assert self._app is not None
        listener = listen(*address)
        await stack.enter_async_context(serving(self._app, listener))
        return int(listener.getsockname()[1])
