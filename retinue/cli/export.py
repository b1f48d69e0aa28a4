"""`retinue patch` and `export`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import typer

from retinue.cli.options import Json, Output, RunId, RunOrFile, Worker, command
from retinue.cli.stdout import stdout

if TYPE_CHECKING:
    from retinue.core.records.record import BlobRef
    from retinue.host.config.settings import Settings
    from retinue.journal.view import Agent, View


app = typer.Typer()


@command(app)
async def patch(
    settings: Settings,
    name: RunOrFile,
    worker: Worker = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Print the winner's patch, or another worker's.

    For a batch it is all that landed. For BATCH.ITEM it is that item's own change.
    """
    import structlog

    from retinue.cli.render.output import print_json, print_lines

    author, content, ref = await _read_patch(settings, name, worker)
    if not content:
        structlog.get_logger().warning("there are no changes; the patch is empty", of=author)
    if output:
        with replacing(output) as file:
            file.write(content)
    if as_json:
        print_json({"workerId": author, "patch": ref, "file": output})
    elif not output and stdout().isatty():  # a patch is an agent's text
        print_lines(content.decode(errors="backslashreplace").removesuffix("\n"))
    elif not output:
        stdout().buffer.write(content)


@command(app)
async def export(
    settings: Settings, run_id: RunId, output: Output = None, as_json: Json = False
) -> None:
    """Save a run as one file that needs no server."""
    import structlog

    from retinue.cli.render.output import print_json, print_lines, size
    from retinue.journal import archive
    from retinue.runtime.client.batch_handle import Batch
    from retinue.runtime.client.lookup import find_run_or_batch

    run = await find_run_or_batch(settings, run_id)
    view = await run.view() if isinstance(run, Batch) else None
    output = output or Path(re.sub(r"^[.-]|[^\w.-]", "_", run.id)[:100] + ".retinue.zip")
    with replacing(output) as file:
        manifest = await archive.export(run.temporal.client, run.blobs, run.id, file, view)
    if manifest.missing:
        count = len(manifest.missing)
        structlog.get_logger().warning(
            f"the export lacks {count} blobs that the store lacks; check RETINUE_BLOBS"
        )
    if as_json:
        print_json({"runId": run.id, "file": output, "missing": manifest.missing})
    else:
        print_lines(f"Wrote {output} ({size(output.stat().st_size)}).")


async def _read_patch(
    settings: Settings, name: str, worker: str | None
) -> tuple[str, bytes, BlobRef | None]:
    """Its author's id, the patch, and where that is stored."""
    from retinue.core.errors import BadInput
    from retinue.host.config.home import Home
    from retinue.journal.reports.batches import own_patches
    from retinue.repo.workspaces.diffs import Diffs
    from retinue.runtime.client.lookup import OpenedBatch, open_run_or_batch
    from retinue.runtime.client.reports import Reports

    run = await open_run_or_batch(settings, name)
    if isinstance(run, OpenedBatch):
        if worker:
            raise BadInput(
                f"a batch has no workers; name the run of one item, as {run.view.batch_id}.ITEM"
            )
        ref = run.view.progress.landed_tree
        return run.view.batch_id, await run.blobs.get(ref) if ref else b"", ref
    home, temporal, patches = Home(settings), run.temporal, None
    item = await Reports(home, temporal).find_item(name) if temporal else None
    if temporal and item and not worker:
        batch, state = item[1], item[1].item(item[2]).state
        if name in (f"{batch.batch_id}.{state.id}", state.run_ids[-1]):
            run = await OpenedBatch(batch, run.blobs, temporal).run(state.run_ids[-1])
            patches = own_patches(batch, state)
    author = run.view.run_id
    if patches is None:
        agent = _author(run.view, worker)
        if agent.settled is None:
            raise BadInput(f"{agent.worker_id} has not ended, so it has no patch yet")
        author, before = agent.worker_id, run.view.inherited if item else None
        patches = run.view.pinned, before, agent.settled.patch
    if patches[1] is None:
        return author, await run.blobs.get(patches[2]) if patches[2] else b"", patches[2]
    content = await Diffs(run.blobs).between(*patches)
    return author, content, await home.blobs().put(content) if content else None


def _author(view: View, name: str | None) -> Agent:
    from retinue.core.errors import BadInput
    from retinue.core.records.outcome import Winner

    if name is None and view.outcome and isinstance(view.outcome.result, Winner):
        name = view.outcome.result.worker_id
    if name is not None and (agent := view.agent(name)) is not view.lead:
        return agent
    having = [w.worker_id for w in view.workers.values() if w.settled and w.settled.patch]
    why = "a lead leaves no patch" if name else f'the run "{view.run_id}" has no winner'
    fix = f"Name one of: {', '.join(map(view.short, having))}" if having else "No worker left one"
    raise BadInput(f"{why}. {fix}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A temporary file that replaces `path` only when it is completely written."""
    from retinue.core.errors import BadInput

    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise BadInput(f"{path} cannot be written: name a file in a folder that exists")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".retinue-") as folder:
        with (draft := Path(folder) / "draft").open("wb") as file:
            yield file
        draft.replace(path)
