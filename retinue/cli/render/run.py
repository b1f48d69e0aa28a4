"""A run's events and transcripts, as `watch` and `logs` print them."""

import json
from collections.abc import Iterable
from contextlib import aclosing

from rich.console import Console

from retinue.cli.render import events, output
from retinue.cli.render.live import draw_live, is_screen
from retinue.cli.render.output import indented, plain, print_lines
from retinue.cli.render.result import print_result
from retinue.cli.stdout import say, stdout
from retinue.core.payloads.status import Approval
from retinue.core.records.agent import AgentEvent as Line
from retinue.core.records.outcome import Winner
from retinue.core.records.text import one_line, printable
from retinue.core.redaction import redact
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.entries import Entry
from retinue.journal.transcript import TranscriptReader
from retinue.journal.view import View
from retinue.runtime.client.lookup import OpenedRun
from retinue.runtime.client.run_handle import Run

_STYLES = {"call": "cyan", "result": "dim", "note": "dim", "error": "red", "end": "bold"}


def print_approval(approval: Approval, view: View) -> None:
    who = view.short(approval.worker_id)
    print_lines(plain(f"{who} asks to call {approval.tool} with:", "bold yellow"))
    print_lines(indented(str(approval.arguments), 4))


async def watch_run(settings: Settings, run: Run, as_json: bool) -> int:
    console = Console(file=stdout(), markup=False, emoji=False, highlight=False)
    if is_screen(console) and not as_json:
        await draw_live(run.temporal.client, run.id, console)
        await print_result(settings, run)
    elif await run.is_open():
        async with aclosing(reading.follow(run.temporal.client, run.id)) as batches:
            async for batch in batches:
                _print_events(batch, run.id, as_json)
                if any(entry.kind == "ended" for entry in batch):
                    break
    else:
        _print_events(await run.journal(), run.id, as_json)
    return 0 if isinstance((await run.outcome()).result, Winner) else 1


def _print_events(entries: Iterable[Entry], run_id: str, as_json: bool) -> None:
    for entry in entries:
        if as_json:
            say(json.dumps(entry.model_dump(mode="json")))
        elif line := events.line_of(entry, run_id):
            say(printable(line))


async def print_logs(run: OpenedRun, worker: str | None, follow: bool, as_json: bool) -> None:
    only = None if worker is None else run.view.agent(worker).worker_id
    transcripts, speaker = TranscriptReader(run.blobs), only
    async with aclosing(run.batches(only, follow=follow)) as batches:
        async for batch in batches:
            for entry in (each for each in batch if only in (None, each.worker_id)):
                async for line in transcripts.lines(entry):
                    line = line.model_copy(update={"text": redact(line.text)})
                    if as_json:
                        say(json.dumps({"workerId": entry.worker_id, **line.model_dump()}))
                        continue
                    if entry.worker_id != speaker:
                        speaker = entry.worker_id
                        print_lines(plain(f"== {speaker}", "bold magenta"))
                    _print_line(line)
                if entry.kind == "settled" and only not in (None, run.view.lead.worker_id):
                    return
            if any(entry.kind == "ended" for entry in batch):
                return


def _print_line(line: Line) -> None:
    tool = line.tool and one_line(line.tool)
    label = tool if line.kind == "note" and tool else f"{line.kind} {tool or ''}".strip()
    output.print_labelled(f"[{label}]", line.text, _STYLES.get(line.kind, ""))
