"""`retinue batch`, and resuming a batch."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

import structlog

from retinue.cli.batch_view import print_batch, showing
from retinue.cli.render import output
from retinue.cli.saved_options import SavedOptions, SavedOptionsStore
from retinue.cli.signals import LEFT_RUNNING, Signals
from retinue.core.backlog.plan import parse_input
from retinue.core.errors import BadInput
from retinue.core.records.batch import BatchOutcome
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal.batch_start import check_batch
from retinue.runtime import batch_launcher, compatibility
from retinue.runtime.client import batch_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import connect
from retinue.runtime.launcher import RunLauncher

log = structlog.get_logger()


async def start_batch(
    settings: Settings,
    data: dict[str, Any],
    items: Path,
    batch_id: str | None,
    saved: SavedOptions,
    remote: bool,
    as_json: bool,
) -> int:
    home, signals = Home(settings), Signals()
    if saved.patch and not data["merge"]:
        raise BadInput("with --no-merge there is no one patch; use `retinue patch BATCH.ITEM`")
    earlier = Batch(data["from"], await connect(home), home.blobs()) if data["from"] else None
    given = parse_input(data | {"items": await batch_launcher.items_from(items, earlier)})
    batch_id = batch_handle.new_batch_id() if batch_id is None else batch_id
    if remote:
        saved.refuse_for_remote()
        batch = Batch(batch_id, await connect(home), home.blobs())
        await check_batch(batch_id, given, batch.temporal.client, batch.blobs)
        signals.listen()
        await batch_handle.start_batch(batch, given, settings.task_queue)
        if not await compatibility.pollers_of(batch.temporal.client, settings.task_queue):
            log.warning(
                "no host polls the queue; start `retinue worker`", queue=settings.task_queue
            )
        return await _follow(batch, batch.outcome(), settings, saved, signals, as_json)
    saved = saved.model_copy(update={"run_id": batch_id})

    def before_start() -> None:
        SavedOptionsStore(home).keep(saved)
        signals.listen()

    async with saved.options(settings) as options, RunLauncher(options) as launcher:
        batch = await batch_launcher.start(launcher, given, batch_id, passed_preflight=before_start)
        ending = batch_launcher.wait_for_outcome(launcher, batch)
        return await _follow(batch, ending, settings, saved, signals, as_json)


async def resume_batch(
    settings: Settings, batch_id: str, saved: SavedOptions, as_json: bool, signals: Signals
) -> int:
    async with saved.options(settings) as options, RunLauncher(options) as launcher:
        batch = Batch(batch_id, launcher.temporal, launcher.context.blobs)
        signals.listen()
        await batch_launcher.resume(launcher, batch)
        ending = batch_launcher.wait_for_outcome(launcher, batch)
        return await _follow(batch, ending, settings, saved, signals, as_json)


async def _follow(
    batch: Batch,
    ending: Awaitable[BatchOutcome],
    settings: Settings,
    saved: SavedOptions,
    signals: Signals,
    as_json: bool,
) -> int:
    log.info("following the batch", batch=batch.id, ui=batch.link)
    async with showing(batch, sys.stderr, live=signals.runs == 1 and settings.log_format == "auto"):
        outcome = await signals.until_detached(batch, ending)
    if outcome is None:
        log.warning(f"left the batch as it is; go on with: retinue resume {shlex.quote(batch.id)}")
        return LEFT_RUNNING
    if saved.patch and outcome.patch:  # first, since printing fails if stdout is closed
        await asyncio.to_thread(saved.patch.write_bytes, await batch.blobs.get(outcome.patch))
        log.info("wrote the patch", file=str(saved.patch))
    elif saved.patch:
        log.warning("no change landed, so the patch file was left as it was", file=str(saved.patch))
    SavedOptionsStore(Home(settings)).drop(batch.id)
    if as_json:
        output.print_json(outcome, indent=None)
    else:
        print_batch(await batch.view(), batch.link, scripted=saved.all_scripted(settings))
    return 0 if outcome.succeeded else 1
