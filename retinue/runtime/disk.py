"""A host's watch over the disk, on which Temporal and the blob store may also depend."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from retinue.sandboxes.daemon.provider import FolderProvider
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.wrapper import ProviderWrapper

_INTERVAL = 0.25


async def enforce_disk_limits(providers: Mapping[str, SandboxProvider], reserve: float) -> None:
    """Keep `reserve` bytes free, and hold sandboxes to their `diskGB`, until cancelled."""
    while True:
        await asyncio.sleep(_INTERVAL)
        for provider in list(providers.values()):
            while isinstance(provider, ProviderWrapper):
                provider = provider.inner
            if isinstance(provider, FolderProvider):
                with suppress(OSError):  # it has made no sandbox yet, or one is being deleted
                    await asyncio.to_thread(provider.enforce_disk_limits, reserve)
