"""A run's state, events and transcripts, as `show`, `watch` and `logs` print them."""

import json
import shutil
from collections.abc import Iterable
from contextlib import aclosing
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from retinue.cli.render import events, output, tree
from retinue.cli.render.gates import gate_lines
from retinue.cli.render.live import draw_live, is_screen
from retinue.cli.render.output import indented, plain, print_lines
from retinue.cli.stdout import say, stdout
from retinue.core.payloads.patches import PatchSummary
from retinue.core.payloads.status import Approval
from retinue.core.records.agent import AgentEvent as Line
from retinue.core.records.outcome import Winner
from retinue.core.records.text import cut, one_line, printable
from retinue.core.redaction import redact
from retinue.journal import reading
from retinue.journal.changes import changes_of
from retinue.journal.entries import Entry
from retinue.journal.transcript import TranscriptReader, whole
from retinue.journal.view import Agent, View
from retinue.repo.workspaces.diffs import Diffs
from retinue.runtime.client.lookup import OpenedRun
from retinue.runtime.client.run_handle import Run

_STYLES = {"call": "cyan", "result": "dim", "note": "dim", "error": "red", "end": "bold"}


async def show_run(run: OpenedRun, as_json: bool) -> None:
    view = run.view
    approvals = [await in_full(approval, run) for approval in view.approvals]
    diffs = Diffs(run.blobs)
    changes = {name: await changes_of(it, view, diffs) for name, it in view.workers.items()}
    attempts = {
        name: (
            output.duration(view.seconds_of(view.workers[name], datetime.now(UTC))),
            summary.headline() if summary else "-",
        )
        for name, summary in changes.items()
    }
    if as_json:
        output.print_json(_overview(view, approvals, changes, run.link))
    elif view.outcome:
        output.print_outcome(
            view.outcome,
            None,
            approval_results=view.approval_results,
            attempts=attempts,
            more=_lead_lines(view),
        )
    elif view.ended:
        print_lines(plain("Failed", "bold red"), indented(view.ended.detail))
        print_lines("", *_lead_lines(view), f"Run:   {view.run_id}")
    else:
        width = shutil.get_terminal_size((200, 0)).columns
        print_lines(*tree.draw(view, width, len(view.workers) + 10, approvals=False), "")
        for approval in approvals:
            print_approval(approval, view)
            print_lines(f"  {tree.command('approve', view.run_id, approval)}")
            print_lines(f"  {tree.command('deny --reason TEXT', view.run_id, approval)}", "")
        for gate in view.gates:
            print_lines(*gate_lines(view.run_id, gate, in_full=True), "")
        print_lines(*output.ledger_lines(view.ledger, attempts))
        print_lines(*output.approval_lines(view.approval_results), *_lead_lines(view))
    if view.pinned and view.pinned.commit and not as_json:
        print_lines(f"Base:  {view.pinned.commit}")
    if run.link and not as_json:
        print_lines(f"Temporal UI: {run.link}")


def _lead_lines(view: View) -> list[str | Text]:
    lead = view.lead
    if not lead.node:
        return []
    title = Text.assemble(("Lead", "bold"), f"  {output.spend_in_words(lead.spent)}")
    said = [indented(cut(redact(lead.last_message), 4000))] if lead.last_message.strip() else []
    return [title, *said, ""]


async def in_full(approval: Approval, run: OpenedRun) -> Approval:
    return approval.model_copy(update={"arguments": await whole(approval.arguments, run.blobs)})


def print_approval(approval: Approval, view: View) -> None:
    who = view.short(approval.worker_id)
    print_lines(plain(f"{who} asks to call {approval.tool} with:", "bold yellow"))
    print_lines(indented(str(approval.arguments), 4))


def _overview(
    view: View, approvals: list[Approval], changes: dict[str, PatchSummary | None], link: str | None
) -> dict[str, object]:
    def agent(each: Agent) -> dict[str, object]:
        at_work = not (each.settled or view.ended)
        return {
            "workerId": each.worker_id,
            "node": each.node,
            "harness": each.harness,
            "task": each.task,
            "doing": each.doing if at_work else None,
            "spent": each.spent,
            "seconds": view.seconds_of(each, datetime.now(UTC)),
            "changes": changes.get(each.worker_id),
            "lastMessage": redact(each.last_message) or None,
        }

    return {
        "runId": view.run_id,
        "graph": view.started and view.started.graph,
        "state": view.state,
        "outcome": view.outcome,
        "error": view.ended.detail if view.ended and not view.outcome else None,
        "startedAt": view.started and view.started.at,
        "endedAt": view.ended and view.ended.at,
        "base": view.pinned and view.pinned.commit,
        "budget": view.started and view.started.budget,
        "spent": view.spent,
        "lead": None if view.is_flow else agent(view.lead),
        "workers": [agent(each) for each in view.workers.values()],
        "ledger": view.ledger,
        "approvals": approvals,
        "gates": view.gates,
        "rulings": view.approval_results,
        "link": link,
    }


async def watch_run(run: Run, as_json: bool) -> int:
    console = Console(file=stdout(), markup=False, emoji=False, highlight=False)
    if is_screen(console) and not as_json:
        await draw_live(run.temporal.client, run.id, console)
        output.print_outcome(await run.outcome(), run.link)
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
