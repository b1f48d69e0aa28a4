"""A `worker.py` whose provider misbehaves for the runs whose ids ask for it."""

import asyncio
import sys
from collections import Counter
from collections.abc import Coroutine
from typing import Any

import structlog

from retinue import serve
from retinue.core.errors import RetinueError, Unavailable
from retinue.core.payloads.sandbox import Labels, SandboxInfo
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.wiring import provider_of
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec
from retinue.sandboxes.wrapper import ProviderWrapper
from retinue.workflows.common.cancellation import StopScope
from retinue.workflows.sandbox.owned import OwnedSandbox

log = structlog.get_logger()


class Faulty(ProviderWrapper):
    def __init__(self, inner: SandboxProvider) -> None:
        super().__init__(inner)
        self._calls: Counter[tuple[str, str]] = Counter()
        self._deleted: set[str] = set()

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        run = spec.labels[Labels.RUN]
        if run.endswith("cancel-in-create"):
            log.info("fault injected")
            return await asyncio.shield(self._create_slowly(spec))  # as a cloud goes on
        info = await super().create(spec)
        if run.endswith("lost-create-reply") and self._strikes("create", spec.key, times=1):
            raise Unavailable("the reply was lost")
        is_first = spec.labels[Labels.WORKER].endswith((":s0", ":shared0"))
        if run.endswith("create-fails-late") and is_first:
            log.info("fault injected")
            raise RetinueError("the sandbox was made, but is reported as refused")
        return info

    async def delete(self, key: str) -> None:
        run = structlog.contextvars.get_contextvars().get("run", "")
        if run.endswith("failing-delete") and self._strikes("delete", key, times=2):
            raise Unavailable("the provider is down")
        await super().delete(key)
        self._deleted.add(key)

    async def _create_slowly(self, spec: SandboxSpec) -> SandboxInfo:
        """Slower than a cancel takes to arrive, and than any delete that does not wait for it."""
        for _ in range(40):
            await asyncio.sleep(0.1)
            if spec.key in self._deleted:
                break
        return await super().create(spec)

    def _strikes(self, call: str, key: str, *, times: int) -> bool:
        self._calls[call, key] += 1
        if strikes := self._calls[call, key] <= times:
            log.info("fault injected")
        return strikes


def remove_the_shield() -> None:
    """Leave a plain try/finally: a cancel is thrown into the body, which then deletes."""
    enter = OwnedSandbox.__aenter__

    async def unshielded(_: StopScope, body: Coroutine[Any, Any, Any]) -> Any:
        return await body

    async def on_entry(self: OwnedSandbox) -> OwnedSandbox:
        try:
            return await enter(self)
        except asyncio.CancelledError:
            await self._delete()
            raise

    async def on_exit(self: OwnedSandbox, _: object, error: object, __: object) -> None:
        if error is None or isinstance(error, Exception | asyncio.CancelledError):
            await self._delete()

    for owner, name, method in [
        (StopScope, "shield", unshielded),
        (OwnedSandbox, "__aenter__", on_entry),
        (OwnedSandbox, "__aexit__", on_exit),
    ]:
        assert hasattr(owner, name)
        setattr(owner, name, method)


if __name__ == "__main__":
    if "--no-shield" in sys.argv:
        remove_the_shield()
    serve(backend=Faulty(provider_of("local", Home(load_settings()))))
