"""Hosts on one queue must be interchangeable. Each host's identity describes its configuration."""

import hashlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from retinue.activities.run import prepare_run
from retinue.core.graph.errors import InvalidGraph
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.sandbox import SlotRequest
from retinue.host.config.home import Home
from retinue.host.context import HostContext, WrongHost
from retinue.runtime.client.waiting import pollers_of

_HANDOFF_SECONDS = 5  # seconds for which a new run is left to other hosts
_FIXES = {
    "tools": "the same tools and checks",
    "secret": "the same RETINUE_SECRET",
    "store": "the same RETINUE_BLOBS",
}

log = structlog.get_logger()


async def identity_of(home: Home, context: HostContext) -> str:
    registry = context.registry
    schemas = sorted(tool.schema.model_dump_json() for tool in registry.tools.values())
    marks = {
        "tools": repr((schemas, sorted(registry.checks))).encode(),
        "secret": b"identity/" + home.secret(),
        "store": (await context.blobs.identity()).encode(),
    }
    told = " ".join(f"{name}={hashlib.sha256(of).hexdigest()[:6]}" for name, of in marks.items())
    return f"{os.getpid()}@{socket.gethostname()} {told}"


class CompatibilityInterceptor(Interceptor):
    """Declines activities on a shared queue that another host is better configured to run.

    A host knows the others only as recent pollers, and may be replacing one that has exited. So it
    never refuses to start, and declines a new run only for a few seconds.
    """

    def __init__(self, context: HostContext, queue: str, identity: str) -> None:
        self.context, self._queue, self._identity = context, queue, identity
        self._outsider = False  # whether it joined hosts that all had another secret or store
        self._first_declined: dict[str, float] = {}

    async def join(self) -> None:
        others = await self._differences()
        self._outsider = _none_alike(others)
        for other, differing in others.items():
            if differing:
                fix = " and ".join(_FIXES[name] for name in differing)
                log.warning(
                    f"this host differs from another on its queue in: {', '.join(differing)}. It "
                    f"will decline steps that it cannot serve. Give both {fix}",
                    queue=self._queue,
                    other=other.partition(" ")[0],
                )

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)

    async def prepare(self, preparing: Callable[[], Awaitable[Any]]) -> Any:
        """The host that prepares a run fixes its secret and blob store, or fails it permanently."""
        self._outsider = self._outsider and _none_alike(await self._differences())
        if self._outsider and self._may_decline():
            raise WrongHost("this host's secret or blob store is not that of its queue's hosts")
        try:
            return await preparing()
        except InvalidGraph as error:
            others = await self._differences()
            if any("tools" in differing for differing in others.values()) and self._may_decline():
                raise WrongHost(f"another host may have what this one lacks. {error}") from None
            raise

    def _may_decline(self) -> bool:
        now = time.monotonic()
        self._first_declined = {r: t for r, t in self._first_declined.items() if now - t < 600}
        run = activity.info().workflow_run_id or ""
        return now - self._first_declined.setdefault(run, now) < _HANDOFF_SECONDS

    async def _differences(self) -> dict[str, list[str]]:
        ours = _marks(self._identity)
        return {
            other: [name for name, mark in ours.items() if _marks(other).get(name, mark) != mark]
            for other in await pollers_of(self.context.client, self._queue)
            if other != self._identity
        }


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, member: CompatibilityInterceptor) -> None:
        super().__init__(next)
        self._member = member

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if input.fn is prepare_run:
            return await self._member.prepare(lambda: self.next.execute_activity(input))
        if isinstance(claim := input.args[0], SlotRequest):
            # Once this machine has the slot, no other machine can take over the worker.
            for name in set(claim.tools) - {SPAWN_TOOL}:
                self._member.context.registry.tool(name)
        return await self.next.execute_activity(input)


def _none_alike(others: dict[str, list[str]]) -> bool:
    return bool(others) and all({"secret", "store"} & set(each) for each in others.values())


def _marks(identity: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in identity.split() if "=" in word)
