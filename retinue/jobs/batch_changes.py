"""Changing a batch, whether it is open or has ended."""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from temporalio.converter import PayloadCodec

from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.payloads.batch_changes import Add, BatchBudget, Change, CheckEach, Drop, Resume
from retinue.core.records.batch import BatchOutcome
from retinue.host.config.home import Home
from retinue.host.config.logs import library_settings
from retinue.host.config.settings import Settings
from retinue.jobs.hosting import BatchWork, hosting
from retinue.jobs.item_files import load_items
from retinue.jobs.saved_options import SavedOptions, SavedOptionsStore
from retinue.journal.batch_view import BatchView
from retinue.runtime.client.batch_handle import Batch, is_batch
from retinue.runtime.client.connection import connect
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostArguments, HostOptions

Items = Iterable[Mapping[str, Any]] | str | os.PathLike[str]


@dataclass(frozen=True)
class Caps:
    """New caps for all that the work spends, with its earlier attempts."""

    max_usd: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        try:
            BatchBudget(**vars(self))
        except ValueError:
            raise BadInput("--max-usd and --max-tokens must be numbers above 0") from None

    @property
    def changes(self) -> tuple[Change, ...]:
        """What sets them for a batch."""
        return () if self == Caps() else (Resume(budget=BatchBudget(**vars(self))),)


async def drop(item: str, **arguments: Unpack[HostArguments]) -> BatchOutcome:
    """Take the item BATCH.ITEM out, with those that come after it, and return the new outcome.

    It takes the arguments of `Host`.
    """
    work = await plan_drop(library_settings(), item, arguments.get("codec"))
    return await finish(work, arguments)


async def add(
    batch_id: str,
    items: Items,
    *,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    **arguments: Unpack[HostArguments],
) -> BatchOutcome:
    """Add items to a batch, and return its new outcome. It takes the arguments of `Host`."""
    caps = Caps(max_usd, max_tokens)
    work = await plan_add(library_settings(), batch_id, items, caps, arguments.get("codec"))
    return await finish(work, arguments)


async def finish(work: BatchWork, arguments: HostArguments) -> BatchOutcome:
    """Send the changes, and host the batch until it ends if no other process does."""
    async with RunLauncher(HostOptions.of(arguments)) as launcher:
        return await launcher.run_batch(work.given, work.id, work.changes)


async def plan_drop(settings: Settings, name: str, codec: PayloadCodec | None = None) -> BatchWork:
    batch, item = await find_item(settings, name, codec) or (None, None)
    if batch is None or item is None:
        what = "is a whole batch" if batch else "is no item of a batch"
        raise BadInput(f"{quoted(name)} {what}; name the item to drop as BATCH.ITEM")
    return BatchWork(None, batch.id, (Drop(item=item),))


async def plan_add(
    settings: Settings,
    batch_id: str,
    items: Items,
    caps: Caps,
    codec: PayloadCodec | None = None,
) -> BatchWork:
    home = Home(settings)
    view = await Batch(batch_id, await connect(home, codec), home.blobs()).view()
    if isinstance(items, str | os.PathLike):
        loaded = await asyncio.to_thread(load_items, items, [it.id for it in view.backlog.items])
        items = [item.model_dump(mode="json", exclude_defaults=True) for item in loaded]
    listed = list(items)
    # The same items again are a repeat of this change, and not a clash of ids.
    digest = hashlib.sha256(json.dumps(listed, sort_keys=True, default=str).encode()).hexdigest()
    return BatchWork(None, batch_id, (*caps.changes, Add(id=f"add-{digest[:16]}", items=listed)))


async def find_item(
    settings: Settings, name: str, codec: PayloadCodec | None = None
) -> tuple[Batch, str | None] | None:
    """The batch and the item that `name` stands for, as BATCH, BATCH.ITEM or BATCH.ITEM~N."""
    home = Home(settings)
    temporal = await connect(home, codec)
    if await is_batch(name, temporal):
        return Batch(name, temporal, home.blobs()), None
    # Both ids may have dots in them.
    found = [
        (Batch(name[:at], temporal, home.blobs()), name[at + 1 :].partition("~")[0])
        for at in reversed(range(1, min(len(name), 200)))
        if name[at] == "." and await is_batch(name[:at], temporal)
    ]
    for batch, item in found[:-1]:
        if any(each.id == item for each in (await batch.view()).backlog.items):
            return batch, item
    return found[-1] if found else None


async def checked_trees(settings: Settings, batch_id: str) -> BatchView:
    """The batch once it has ended, with each landed item checked alone. No model is called."""
    store = SavedOptionsStore(Home(settings))
    saved, work = store.of(batch_id) or SavedOptions(), BatchWork(None, batch_id, (CheckEach(),))
    async with hosting(settings, work, saved, lambda: None) as started:
        await started.wait()
        assert isinstance(started.handle, Batch)
        store.set_aside(batch_id)
        return await started.handle.view()
