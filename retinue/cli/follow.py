"""Following a run or a batch from a terminal, and printing its result."""

import asyncio
import os
import shlex
import sys
from pathlib import Path

import structlog

from retinue.cli import background
from retinue.cli.bot import resume_bot
from retinue.cli.render import output
from retinue.cli.render.batch import print_ended_batch, showing_batch
from retinue.cli.render.live import showing
from retinue.cli.render.result import print_result
from retinue.cli.signals import LEFT_RUNNING, Signals
from retinue.core.errors import BadInput, RetinueError
from retinue.core.payloads.batch_changes import Change
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.hosting import (
    BatchWork,
    Started,
    Work,
    change_if_hosted,
    hosting,
    ids_without_host,
    submit,
    work_to_resume,
)
from retinue.jobs.saved_options import SavedOptions, SavedOptionsStore
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.bots import open_bot
from retinue.runtime.client.run_handle import Run
from retinue.runtime.leases import TakenOver

log = structlog.get_logger()


async def start_and_follow(
    settings: Settings,
    work: Work,
    saved: SavedOptions,
    *,
    as_json: bool,
    remote: bool = False,
    signals: Signals | None = None,
) -> int:
    """Start or resume the work, show it until it ends, and return the exit status."""
    signals = signals or Signals()
    changes = isinstance(work, BatchWork) and work.changes and work
    if changes and (note := await change_if_hosted(settings, changes)):
        if as_json:
            output.print_json({"id": work.id, "note": note}, indent=None)
        else:
            name = shlex.quote(changes.id)
            output.print_lines(output.plain(note), f"To follow the batch: retinue watch {name}")
        return 0
    if remote:
        saved.refuse_for_remote()
        started = await submit(settings, work, signals.listen)
        if background.must_detach() and not started.already_finished:
            _say_detached(started.handle, as_json, hosted_here=False)
            return 0
        outcome = await _follow(started, settings, signals)
    else:
        async with hosting(settings, work, saved, signals.listen) as started:
            if background.must_detach() and await started.handle.is_open():
                _say_detached(started.handle, as_json, hosted_here=True)
                signals.any_detached = True
            signals.count_start()
            try:
                outcome = await _follow(started, settings, signals)
            except TakenOver as why:
                log.warning(str(why), run=started.handle.id)
                return LEFT_RUNNING
    handle = started.handle
    if outcome is None:
        resume = f"retinue resume {shlex.quote(handle.id)}"
        kind = "run" if isinstance(handle, Run) else "batch"
        log.warning(f"left the {kind} as it is; go on with: {resume}", run=handle.id)
        return LEFT_RUNNING
    if isinstance(outcome, Outcome):
        assert isinstance(handle, Run)
        status = await _conclude_run(
            handle, outcome, started.already_finished, saved, settings, as_json
        )
    else:
        assert isinstance(handle, Batch)
        status = await _conclude_batch(handle, outcome, saved, settings, as_json)
    SavedOptionsStore(Home(settings)).set_aside(handle.id)
    return status


async def change_and_follow(
    settings: Settings, work: BatchWork, given: SavedOptions, as_json: bool
) -> int:
    """The batch keeps the options that it had."""
    saved = given.over(SavedOptionsStore(Home(settings)).of(work.id))
    return await start_and_follow(settings, work, saved, as_json=as_json)


async def resume_and_follow(
    settings: Settings,
    name: str | None,
    given: SavedOptions,
    as_json: bool,
    caps: tuple[Change, ...] = (),
) -> int:
    """With no `name`, resume all work that has lost its host."""
    if caps and name is None:
        raise BadInput("a new cap is for one batch; name it")
    names = await ids_without_host(settings) if name is None else [name]
    if not names:
        log.info("no run that `retinue run` began on this machine is waiting for a host")
    signals, store = Signals(len(names)), SavedOptionsStore(Home(settings))

    async def resume(each: str) -> int:
        try:
            if bot := await open_bot(settings, each):
                return await resume_bot(settings, bot.config, given, signals, has_caps=bool(caps))
            work, saved = await work_to_resume(settings, each, caps), given.over(store.of(each))
            return await start_and_follow(settings, work, saved, as_json=as_json, signals=signals)
        except RetinueError as error:
            if name is not None:
                raise
            log.error(f"cannot go on: {error}", run=each)  # and continue with the others
            signals.count_start()
            return 2 if isinstance(error, BadInput) else 3

    return max(await asyncio.gather(*map(resume, names)), default=0)


def _say_detached(handle: Run | Batch, as_json: bool, *, hosted_here: bool) -> None:
    name, file = shlex.quote(handle.id), str(background.log_file())
    if as_json:
        host = {"pid": os.getpid(), "log": file} if hosted_here else {}
        output.print_json({"id": handle.id, **host}, indent=None)
        return
    where = f"in the background (process {os.getpid()}, log {file})" if hosted_here else "remotely"
    output.print_lines(
        f"{handle.id} goes on {where}.",
        f"To follow it: retinue watch {name}",
        f"To stop it: retinue cancel {name}",
    )


async def _follow(
    started: Started, settings: Settings, signals: Signals
) -> Outcome | BatchOutcome | None:
    handle, alone = started.handle, signals.runs == 1
    if isinstance(handle, Batch):
        log.info("following the batch", batch=handle.id, ui=handle.link)
        async with showing_batch(handle, sys.stderr, live=alone and settings.log_format == "auto"):
            return await signals.until_detached(handle, started.wait())
    log.info("following the run", run=handle.id, ui=handle.link)
    async with showing(handle.temporal.client, handle.id, settings, alone=alone) as last_events:
        if outcome := await signals.until_detached(handle, started.wait()):
            await last_events()
    return outcome


async def _conclude_batch(
    batch: Batch, outcome: BatchOutcome, saved: SavedOptions, settings: Settings, as_json: bool
) -> int:
    if saved.patch and outcome.patch:  # first, since printing fails if stdout is closed
        await asyncio.to_thread(saved.patch.write_bytes, await batch.blobs.get(outcome.patch))
        log.info("wrote the patch", file=str(saved.patch))
    elif saved.patch:
        log.warning("no change landed, so the patch file was left as it was", file=str(saved.patch))
    return await print_ended_batch(settings, batch, outcome, as_json)


async def _conclude_run(
    run: Run,
    outcome: Outcome,
    earlier: str | None,
    saved: SavedOptions,
    settings: Settings,
    as_json: bool,
) -> int:
    """`earlier` is set if the run had finished before this command began."""
    won = outcome.result if isinstance(outcome.result, Winner) else None
    notes = [earlier] if earlier else []
    if not won and saved.patch and await asyncio.to_thread(saved.patch.exists):
        notes.append(f"There is no winner, so {saved.patch} was left as it was.")
    try:
        if won and saved.patch:  # first, since printing fails if stdout is closed
            await _write_patch(run, won, saved.patch)
    finally:
        if as_json:
            for note in notes:
                log.warning(note, run=run.id)
            output.print_json(outcome, indent=None)  # `resume` may print several
        else:
            output.print_lines(*(output.plain(note, "bold yellow") for note in notes))
            await print_result(settings, run)
    return 0 if won else 1


async def _write_patch(run: Run, won: Winner, file: Path) -> None:
    patch = await run.blob(won.out.patch) if won.out.patch else b""
    await asyncio.to_thread(file.write_bytes, patch)
    said = "wrote the patch" if patch else "the winner changed nothing; the patch is empty"
    log.info(said, file=str(file))
