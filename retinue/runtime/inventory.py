"""The sandboxes of a deployment, as seen by a process that hosts nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

import structlog

from retinue.core.errors import RetinueError
from retinue.core.payloads.sandbox import Labels
from retinue.core.records.record import Record
from retinue.host.config.home import Home
from retinue.host.sweep import sweep
from retinue.repo.install.cache import CacheEntry, InstallCache
from retinue.runtime.client.connection import Temporal
from retinue.runtime.wiring import close_providers, label_of, labels_of, provider_of, slots_of
from retinue.sandboxes.protocol import SandboxProvider

log = structlog.get_logger()


class ListedSandbox(Record):
    key: str
    backend: str
    run_id: str
    worker_id: str
    purpose: str


async def list_sandboxes(home: Home, backend: str | None) -> list[ListedSandbox]:
    """It asks only the providers, so it works while Temporal is down."""
    async with _providers(home, backend) as providers:
        return [
            ListedSandbox(
                key=info.key,
                backend=provider.name,
                run_id=info.labels[Labels.RUN],
                worker_id=info.labels[Labels.WORKER],
                purpose=info.labels[Labels.PURPOSE],
            )
            for provider in providers
            for info in await provider.list({Labels.DEPLOYMENT: label_of(home)})
        ]


async def sweep_sandboxes(
    home: Home, temporal: Temporal, backend: str | None, *, dry_run: bool = False
) -> list[str]:
    """Delete the orphans, and give their keys."""
    async with _providers(home, backend) as providers:
        own = labels_of(home, temporal)
        return await sweep(temporal.client, providers, slots_of(home), own, dry_run=dry_run)


async def clear_installs(
    home: Home, backend: str | None, unused: timedelta, *, dry_run: bool = False
) -> list[CacheEntry]:
    """Delete the cached installs that no run has used for this long, and give them."""
    cache, deleted = InstallCache(home.folder("installs")), []
    for entry in cache.unused_for(unused.total_seconds()):
        name = entry.environment.backend
        if backend not in (None, name):
            continue
        try:
            async with _providers(home, None if entry.environment.archives else name) as own:
                if dry_run or await cache.delete(entry, {each.name: each for each in own}):
                    deleted.append(entry)
        except RetinueError as error:
            log.warning("cannot delete a cached install", backend=name, why=str(error))
    return deleted


@asynccontextmanager
async def _providers(home: Home, backend: str | None) -> AsyncIterator[list[SandboxProvider]]:
    """The one that is named, or else those that settings name or this machine has in use."""
    seated = {labels.get(Labels.BACKEND) for labels in slots_of(home).taken().values()}
    usual = {home.settings.backend, home.settings.driver_backend, "local", "process"}
    names = [backend] if backend else sorted(filter(None, usual | (seated & {"docker"})))
    providers = {name: provider_of(name, home) for name in names}
    try:
        yield list(providers.values())
    finally:
        await close_providers(providers)
