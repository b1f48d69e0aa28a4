"""The run that a command names: one that Temporal knows, or an exported file."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.archive import Archive
from retinue.journal.batch_view import BatchView
from retinue.journal.entries import Entry
from retinue.journal.view import View
from retinue.runtime.client import run_handle
from retinue.runtime.client.batch_handle import Batch, is_batch
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.run_handle import Run
from retinue.storage.agent_log import BlobSource


@dataclass(frozen=True)
class OpenedRun:
    """A run's journal and blobs, from Temporal or from an exported file."""

    journal: list[Entry]
    view: View
    blobs: BlobSource
    temporal: Temporal | None  # None for a file

    @property
    def link(self) -> str | None:
        return self.temporal.link(self.view.run_id) if self.temporal else None

    async def batches(self, only: str | None, *, follow: bool) -> AsyncGenerator[list[Entry], None]:
        if follow and self.temporal and not self.view.ended:
            async for batch in reading.follow(self.temporal.client, self.view.run_id, only=only):
                yield batch
        else:  # one agent after another reads better than all of them in order of time
            order = {name: place for place, name in enumerate(self.view.workers)}
            yield sorted(self.journal, key=lambda entry: order.get(entry.worker_id, -1))


@dataclass(frozen=True)
class OpenedBatch:
    """A batch's state and blobs, from Temporal or from an exported file."""

    view: BatchView
    blobs: BlobSource
    source: Temporal | Archive

    @property
    def link(self) -> str | None:
        return self.source.link(self.view.batch_id) if isinstance(self.source, Temporal) else None

    async def run(self, run_id: str) -> OpenedRun:
        """One of its items' runs. The journal is empty if that has passed Temporal's retention."""
        if isinstance(self.source, Archive):
            journal = await self.source.journal(run_id)
            return OpenedRun(journal, View(run_id, journal), self.blobs, None)
        known = await run_handle.describe_run(run_id, self.source)
        journal = await reading.read(self.source.client, run_id) if known else []
        return OpenedRun(journal, View(run_id, journal), self.blobs, self.source)


async def find_batch(settings: Settings, name: str) -> Batch | None:
    home = Home(settings)
    temporal = await connect(home)
    return Batch(name, temporal, home.blobs()) if await is_batch(name, temporal) else None


async def find(settings: Settings, run_id: str) -> tuple[Run, Temporal]:
    home = Home(settings)
    temporal = await connect(home)
    return await run_handle.find_run(run_id, temporal, home.blobs()), temporal


async def is_open(run_id: str, temporal: Temporal) -> bool:
    described = await run_handle.describe_workflow(run_id, temporal)
    return described is not None and described.close_time is None


async def open_named(settings: Settings, name: str) -> OpenedRun:
    opened = await open_run_or_batch(settings, name)
    if isinstance(opened, OpenedBatch):
        batch_id = opened.view.batch_id
        raise BadInput(f'"{batch_id}" is a batch; name the run of one item, as {batch_id}.ITEM')
    return opened


async def open_run_or_batch(settings: Settings, name: str) -> OpenedRun | OpenedBatch:
    if _is_export(name):
        archive = Archive(Path(name))
        if view := archive.batch():
            return OpenedBatch(view, archive, archive)
        journal = await archive.journal()
        return OpenedRun(journal, View(archive.id, journal), archive, None)
    if batch := await find_batch(settings, name):
        return OpenedBatch(await batch.view(), batch.blobs, batch.temporal)
    return await read(settings, *await find(settings, name))


async def read(settings: Settings, run: Run, temporal: Temporal) -> OpenedRun:
    journal = list(await run.journal())
    return OpenedRun(journal, View(run.id, journal), Home(settings).blobs(), temporal)


def _is_export(name: str) -> bool:
    """A run may well share its name with some other file, such as its graph."""
    try:
        with open(name, "rb") as file:
            return name.endswith(".zip") or file.read(4) == b"PK\x03\x04"
    except OSError:
        return False
