"""What `retinue check` prints: the commands' output as it comes, and the result."""

import sys
from contextlib import aclosing

from retinue.cli.render.output import indented, plain, print_json, print_lines
from retinue.core.graph.models.graph import Graph
from retinue.core.records.ids import is_base_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.text import printable
from retinue.jobs.check import NO_COMMAND
from retinue.journal import reading
from retinue.journal.transcript import TranscriptReader
from retinue.runtime.client.run_handle import Run

# By the outcome's reason: the word for --json, and the exit status.
_ENDINGS = {
    "winner": ("passed", 0),
    "no-result-selected": ("failed", 1),
    "install-failed": ("install-failed", 2),
    "setup-failed": ("setup-failed", 2),
}
_CANCELLED = ("cancelled", 130)


async def print_check_output(run: Run, *, has_patch: bool, to_stderr: bool) -> None:
    """Until the workflow ends. With --json, stdout is kept for the result."""
    transcripts, shown = TranscriptReader(run.blobs), ""

    def write(text: str, style: str = "") -> None:
        if to_stderr:
            print(printable(text), file=sys.stderr, flush=True)
        else:
            print_lines(plain(text, style))

    async with aclosing(reading.follow(run.temporal.client, run.id)) as batches:
        async for batch in batches:
            for entry in batch:
                if entry.kind != "printed":
                    continue
                where = " on the base" if has_patch and is_base_id(entry.worker_id) else ""
                async for line in transcripts.lines(entry):
                    if (heading := f"== {line.tool}{where}") != shown:
                        write(shown := heading, "bold")
                    write(indented(line.text))


def conclude_check(outcome: Outcome, graph: Graph, subject: str, as_json: bool) -> int:
    result = outcome.result
    passed = isinstance(result, Winner)
    reason = "winner" if isinstance(result, Winner) else result.reason
    word, status = _ENDINGS.get(reason, _CANCELLED)
    detail = result.out.content if isinstance(result, Winner) else result.detail
    if as_json:
        print_json({"result": word, "detail": detail or None, "warnings": outcome.warnings})
        return status
    headlines = {
        "passed": f"The check passes on {subject}",
        "failed": f"The check fails on {subject}",
        "install-failed": "The install failed",
        "setup-failed": "The setup failed",
        "cancelled": "Cancelled",
    }
    if passed and graph.checks[0] == NO_COMMAND:
        headlines["passed"] = "The environment builds. The graph has no command check to run"
    if not isinstance(result, Winner) and result.failure:  # its output has been printed
        detail = result.failure.message
    print_lines("", plain(headlines[word], "bold green" if passed else "bold red"))
    print_lines(*([indented(detail)] if detail else []))
    for warning in outcome.warnings:
        print_lines(plain(f"Warning: {indented(warning).lstrip()}", "yellow"))
    return status
