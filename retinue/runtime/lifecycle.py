"""A host while it is open: connected, polling, sweeping, and at the end draining."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import structlog
from temporalio.client import Client
from temporalio.worker import Interceptor

from retinue.core.errors import Unavailable
from retinue.host.config.home import Home
from retinue.host.context import HostContext, HostRegistry
from retinue.host.heartbeats import Heartbeater
from retinue.host.sweep import sweep
from retinue.models.call import stop_waiting
from retinue.runtime import compatibility
from retinue.runtime.client.connection import Temporal, connect, is_embedded, share_connection
from retinue.runtime.client.run_proof import RequireProof
from retinue.runtime.client.search import has_attributes
from retinue.runtime.interceptor import HostInterceptor
from retinue.runtime.leases import Keys, TakenOver
from retinue.runtime.migration import Migrator
from retinue.runtime.options import HostOptions
from retinue.runtime.pollers import Pollers
from retinue.runtime.public_bridge import PublicBridge
from retinue.runtime.traces import tracing
from retinue.runtime.wiring import build_context, close_providers
from retinue.sandboxes.daemon.provider import FolderProvider
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.wrapper import ProviderWrapper

if TYPE_CHECKING:
    from retinue.runtime.monitor import Monitor

T = TypeVar("T")

_DISK_INTERVAL = 0.25

log = structlog.get_logger()


class HostLifecycle:
    """Opens a host's connection, pollers and background tasks, and closes them."""

    # These exist once it has begun.
    temporal: Temporal
    context: HostContext
    _pollers: Pollers
    _heartbeater: Heartbeater
    _ended: asyncio.Future[None]

    def __init__(
        self, home: Home, options: HostOptions, queue: str, client: Client | None = None
    ) -> None:
        self._home, self._options, self._queue, self._client = home, options, queue, client
        self.keys: Keys | None = None  # if set, a host with another key may take its work over
        self._monitor: Monitor | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._stack = AsyncExitStack()

    async def begin(self, registry: HostRegistry, bridge: PublicBridge) -> None:
        self._ended = asyncio.get_running_loop().create_future()
        async with AsyncExitStack() as stack:
            stack.callback(self._ended.set_result, None)
            stack.push_async_callback(close_providers, registry.providers)
            await self._start_monitor(stack)
            await self._connect(stack, registry)
            stack.push_async_callback(bridge.aclose)
            await bridge.start(self.context.bridge_app)
            await self._poll(stack)
            self._stack = stack.pop_all()
        self.in_background(self._run_maintenance())
        reserve = self._home.settings.disk_reserve_gb * 1e9
        self.in_background(enforce_disk_limits(registry.providers, reserve))
        if self._monitor:
            self._monitor.ready(self.context)

    async def end(self) -> None:
        if self._monitor:
            self._monitor.draining()
        for task in self._background:
            task.cancel()
        await self._stack.aclose()

    async def restart_if_cancelled(self) -> None:
        """Serve runs again after the program cancelled all tasks, so that they can clean up."""
        if await self._pollers.restart_if_cancelled():
            self._heartbeater.start_loop()

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Do `work` until it is done or the host closes."""
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def poll_private_queue(self, private_queue: str) -> None:
        self._pollers.poll_private_queue(self._home.folder("leases") / private_queue)

    def poll_own_queue(
        self, queue: str, workflows: Sequence[type], activities: Sequence[Callable[..., Any]]
    ) -> None:
        """Also serve workflows and activities that other hosts do not have."""
        self._pollers.poll_with(queue, workflows, activities)

    async def while_polling(self, waiting: Awaitable[T]) -> T:
        task: asyncio.Future[Any] = asyncio.ensure_future(waiting)
        failure = self._pollers.failure
        try:
            await asyncio.wait([task, failure, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                result: T = task.result()
                return result
            if self._ended.done():
                raise Unavailable("the host was closed first; the run waits for the next host")
            if isinstance(error := failure.result(), TakenOver):
                raise error
            raise Unavailable(f"this host can no longer poll Temporal: {error.__cause__ or error}")
        finally:
            task.cancel()

    async def sweep(self) -> None:
        host = self.context
        providers = list(host.registry.providers.values())
        removed = await sweep(host.client, providers, host.slots, host.labels)
        if self._monitor:
            self._monitor.swept(len(removed))

    async def _start_monitor(self, stack: AsyncExitStack) -> None:
        # Not for a private host: a `retinue run` with the same settings would fight for the port.
        if self._options.task_queue and (address := self._home.settings.monitor_listen):
            from retinue.runtime.monitor import Monitor

            self._monitor = Monitor()
            await stack.enter_async_context(self._monitor.listening(*address))

    async def _connect(self, stack: AsyncExitStack, registry: HostRegistry) -> None:
        home, codec = self._home, self._options.codec
        interceptors = await stack.enter_async_context(tracing())
        if self._client:
            self.temporal = await share_connection(home, self._client, codec, interceptors)
        else:
            runtime = self._monitor.runtime if self._monitor else None
            self.temporal = await connect(home, codec, interceptors=interceptors, runtime=runtime)
        machine_queue = f"{self._queue}@{home.machine}" if self._options.task_queue else None
        self.context = await build_context(home, self.temporal, registry, machine_queue)
        stack.push_async_callback(self.context.http.aclose)
        if self.temporal.server:
            stack.callback(asyncio.create_task(self.temporal.server.keep_up()).cancel)

    async def _poll(self, stack: AsyncExitStack) -> None:
        context, drain = self.context, self._home.settings.drain_seconds
        host = HostInterceptor(context)
        self._heartbeater = host.heartbeater
        await stack.enter_async_context(host.heartbeater.running())
        stack.callback(host.deduplicator.close)
        stack.push_async_callback(self._sweep_after_stall, host.heartbeater, time.time())
        identity = await compatibility.identity_of(self._home, context)
        interceptors: list[Interceptor] = [host, *filter(None, [self._monitor])]
        if is_embedded(self._home, context.client.service_client.config.target_host):
            interceptors.insert(0, RequireProof(self._home, context.client))
        if context.machine_queue:
            interceptors.append(
                member := compatibility.CompatibilityInterceptor(context, self._queue, identity)
            )
            await member.join()
        self._pollers = Pollers(context.client, interceptors, identity, drain, self.keys)
        stack.push_async_callback(self._pollers.aclose)
        stack.push_async_callback(context.bridge_app.drain, drain)
        stack.callback(stop_waiting, context.http)
        if context.machine_queue:
            self._pollers.poll(self._queue, shared=True)
            self._pollers.poll(context.machine_queue, workflows=False)
        else:
            self.poll_private_queue(self._queue)

    async def _sweep_after_stall(self, heartbeater: Heartbeater, since: float) -> None:
        """A host that was frozen may have made a sandbox for a worker that had ended."""
        if heartbeater.stalled_since(since):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.sweep(), 10)

    async def _run_maintenance(self) -> None:
        host, migrator = self.context, Migrator(self.temporal, self.context)
        while True:
            if host.machine_queue:
                await migrator.migrate_queue(self._queue)
            try:
                await self.sweep()
                await asyncio.to_thread(self._home.tidy)
            except OSError as error:
                log.warning("cannot sweep just now", why=str(error))
            await asyncio.sleep(self._home.settings.sweep_seconds)
            # A server takes a while to learn of new attributes, and an operator may add them.
            host.searchable = host.searchable or await has_attributes(host.client)


async def enforce_disk_limits(providers: Mapping[str, SandboxProvider], reserve: float) -> None:
    """Keep `reserve` bytes free, and hold sandboxes to their `diskGB`, until cancelled."""
    while True:
        await asyncio.sleep(_DISK_INTERVAL)
        for provider in list(providers.values()):
            while isinstance(provider, ProviderWrapper):
                provider = provider.inner
            if isinstance(provider, FolderProvider):
                with suppress(OSError):  # it has made no sandbox yet, or one is being deleted
                    await asyncio.to_thread(provider.enforce_disk_limits, reserve)
