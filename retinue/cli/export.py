"""`retinue patch` and `export`."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import structlog

from retinue.cli.lookup import OpenedBatch, OpenedRun, find, find_batch
from retinue.cli.render.output import print_json, print_lines, size
from retinue.cli.stdout import stdout
from retinue.core.errors import BadInput
from retinue.core.records.outcome import Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal import archive
from retinue.journal.view import Agent, View

log = structlog.get_logger()


async def export_patch(
    run: OpenedRun | OpenedBatch, name: str | None, output: Path | None, as_json: bool
) -> None:
    if isinstance(run, OpenedBatch):
        if name:
            raise BadInput(
                f"a batch has no workers; name the run of one item, as {run.view.batch_id}.ITEM"
            )
        author, ref = run.view.batch_id, run.view.progress.landed_tree
    else:
        worker = _author(run.view, name)
        if worker.settled is None:
            raise BadInput(f"{worker.worker_id} has not ended, so it has no patch yet")
        author, ref = worker.worker_id, worker.settled.patch
    if ref is None:
        log.warning("there are no changes; the patch is empty", of=author)
    content = await run.blobs.get(ref) if ref else b""
    if output:
        with replacing(output) as file:
            file.write(content)
    if as_json:
        print_json({"workerId": author, "patch": ref, "file": output})
    elif not output and stdout().isatty():  # a patch is an agent's text
        print_lines(content.decode(errors="backslashreplace").removesuffix("\n"))
    elif not output:
        stdout().buffer.write(content)


def _author(view: View, name: str | None) -> Agent:
    if name is None and view.outcome and isinstance(view.outcome.result, Winner):
        name = view.outcome.result.worker_id
    if name is not None and (agent := view.agent(name)) is not view.lead:
        return agent
    having = [w.worker_id for w in view.workers.values() if w.settled and w.settled.patch]
    why = "a lead leaves no patch" if name else f'the run "{view.run_id}" has no winner'
    fix = f"Name one of: {', '.join(map(view.short, having))}" if having else "No worker left one"
    raise BadInput(f"{why}. {fix}")


async def export_run(settings: Settings, run_id: str, output: Path | None, as_json: bool) -> None:
    batch = await find_batch(settings, run_id)
    run, temporal = (batch, batch.temporal) if batch else await find(settings, run_id)
    view = await batch.view() if batch else None
    output = output or Path(re.sub(r"^[.-]|[^\w.-]", "_", run.id)[:100] + ".retinue.zip")
    with replacing(output) as file:
        manifest = await archive.export(temporal.client, Home(settings).blobs(), run.id, file, view)
    if manifest.missing:
        count = len(manifest.missing)
        log.warning(f"the export lacks {count} blobs that the store lacks; check RETINUE_BLOBS")
    if as_json:
        print_json({"runId": run.id, "file": output, "missing": manifest.missing})
    else:
        print_lines(f"Wrote {output} ({size(output.stat().st_size)}).")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A temporary file that replaces `path` only when it is completely written."""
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
