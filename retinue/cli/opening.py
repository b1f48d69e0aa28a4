"""The run that a command names: one that Temporal knows, or an exported file."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path

from retinue.activities.agent_log import BlobSource
from retinue.runtime import runs
from retinue.runtime.home import Home
from retinue.runtime.journal import reading
from retinue.runtime.journal.archive import Archive
from retinue.runtime.journal.entries import Entry
from retinue.runtime.journal.view import View
from retinue.runtime.runs import Run
from retinue.runtime.settings import Settings
from retinue.runtime.temporal import Temporal, connect


@dataclass(frozen=True)
class Opened:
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


async def find(settings: Settings, run_id: str) -> tuple[Run, Temporal]:
    home = Home(settings)
    temporal = await connect(home)
    return await runs.find_run(run_id, temporal, home.blobs()), temporal


async def is_open(run_id: str, temporal: Temporal) -> bool:
    described = await runs.describe_run(run_id, temporal)
    return described is not None and described.close_time is None


async def open_named(settings: Settings, name: str) -> Opened:
    if _is_export(name):
        archive = Archive(Path(name))
        journal = await archive.journal()
        return Opened(journal, View(archive.id, journal), archive, None)
    return await read(settings, *await find(settings, name))


async def read(settings: Settings, run: Run, temporal: Temporal) -> Opened:
    journal = list(await run.journal())
    return Opened(journal, View(run.id, journal), Home(settings).blobs(), temporal)


def _is_export(name: str) -> bool:
    """A run may well share its name with some other file, such as its graph."""
    try:
        with open(name, "rb") as file:
            return name.endswith(".zip") or file.read(4) == b"PK\x03\x04"
    except OSError:
        return False
