"""The sandboxes of a deployment, as seen by a process that hosts nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from retinue.activities.labels import Labels
from retinue.activities.sweep import sweep
from retinue.graph.record import Record
from retinue.runtime.equipping import close_providers, label_of, labels_of, provider_of, seats_of
from retinue.runtime.home import Home
from retinue.runtime.temporal import Temporal
from retinue.sandboxes.protocol import SandboxProvider


class Listed(Record):
    key: str
    backend: str
    run_id: str
    worker_id: str
    purpose: str


async def list_sandboxes(home: Home, backend: str | None) -> list[Listed]:
    """It asks only the providers, so it works while Temporal is down."""
    async with _providers(home, backend) as providers:
        return [
            Listed(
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
        return await sweep(temporal.client, providers, seats_of(home), own, dry_run=dry_run)


@asynccontextmanager
async def _providers(home: Home, backend: str | None) -> AsyncIterator[list[SandboxProvider]]:
    """The one that is named, or else those that settings name or this machine has in use."""
    seated = {labels.get(Labels.BACKEND) for labels in seats_of(home).taken().values()}
    usual = {home.settings.backend, home.settings.driver_backend, "local", "process"}
    names = [backend] if backend else sorted(filter(None, usual | (seated & {"docker"})))
    providers = {name: provider_of(name, home) for name in names}
    try:
        yield list(providers.values())
    finally:
        await close_providers(providers)
