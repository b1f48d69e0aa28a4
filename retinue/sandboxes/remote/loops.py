"""One client for each event loop, since a connection works only on the loop that opened it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Client = TypeVar("Client")


class PerLoop(Generic[Client]):
    """`make` runs in a thread, since it may import a library or load certificates."""

    def __init__(
        self, make: Callable[[], Client], close: Callable[[Client], Coroutine[Any, Any, None]]
    ) -> None:
        self._make, self._close = make, close
        self._clients: dict[asyncio.AbstractEventLoop, Client] = {}

    async def get(self) -> Client:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            # The loser of a race has opened no connection, so it needs no closing.
            self._clients.setdefault(loop, await asyncio.to_thread(self._make))
            for known in list(self._clients):
                if known.is_closed():
                    self._clients.pop(known, None)
        return self._clients[loop]

    async def aclose(self) -> None:
        """Close every client whose loop still runs. The next `get` makes a new one."""
        while self._clients:
            loop, client = self._clients.popitem()
            if loop.is_running():
                closing = asyncio.run_coroutine_threadsafe(self._close(client), loop)
                await asyncio.wrap_future(closing)
