"""What is printed before and after a run of the ticket graph."""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer
from rich.text import Text

from retinue.cli.render.check import print_check_output
from retinue.cli.render.live import without_routine_events
from retinue.cli.render.output import columns, indented, plain, print_lines
from retinue.cli.signals import cancelling_on_signals
from retinue.core.errors import BadInput
from retinue.core.records.outcome import NoWinner, Outcome, Winner
from retinue.core.records.text import cut, one_line, printable
from retinue.jobs.ticket.base import BaseState
from retinue.jobs.ticket.graph import CODER, NAME, REVIEWER, Job
from retinue.jobs.ticket.options import name_of
from retinue.jobs.ticket.plan import PlanCancelled, PlanObserver, errors_about_options
from retinue.journal.view import Agent, View
from retinue.runtime.client.run_handle import Run

_WIDTH = 600


@contextmanager
def planning() -> Iterator[None]:
    """Around a `Planner`'s work: its errors name options, and Ctrl-C exits with 130."""
    try:
        with without_routine_events(), errors_about_options():
            yield
    except PlanCancelled:
        print("Cancelled. No model was called.", file=sys.stderr)
        raise typer.Exit(130) from None


class PlanPrinter(PlanObserver):
    """Prints the plan as it is made. Use stderr if stdout is kept for a graph or for JSON."""

    def __init__(self, *, to_stderr: bool) -> None:
        self._to_stderr = to_stderr

    def found(self, job: Job, notes: tuple[str, ...]) -> None:
        caps = [f"${job.budget['maxUsd']:,g}"] if "maxUsd" in job.budget else []
        caps += [f"{job.budget['maxTokens']:,} tokens"] if "maxTokens" in job.budget else []
        option = "--max-usd" if "maxUsd" in job.budget else "--max-tokens"
        task = ("Task", one_line(job.task, 100))
        cap = ("Spending cap", f"{' and '.join(caps)} (change it with {option})")
        lines = setup_lines(job, notes)
        self.tell(*([*_rows(task), *lines, *_rows(cap)] if job.task else lines))

    def will_check(self) -> None:
        self.tell("Building the environment and running the check, with no model...")

    async def watch(self, check: Run) -> None:
        with cancelling_on_signals(check):
            await print_check_output(check, has_patch=False, to_stderr=True)

    def checked(self, base: BaseState) -> None:
        left_out = _under("Left out", (f"{each}, which fails now" for each in base.left_out))
        self.tell(*_rows(("Check now", base.found), *left_out, ("Patch must", base.goal)), "")

    def unusable(self, error: BadInput) -> None:
        self.tell(f"Warning: this graph needs your changes before it can run. {error}")

    def tell(self, *lines: str) -> None:
        if self._to_stderr:
            print(printable("\n".join(lines)), file=sys.stderr, flush=True)
        else:
            print_lines(*lines)


def setup_lines(job: Job, notes: tuple[str, ...]) -> list[str]:
    """The part of the plan that is known before the check has run."""
    tries = f"up to {job.attempts} attempts" if job.attempts > 1 else "1 attempt"
    reviewer = job.review_model and f"{name_of(job.review_model)}, which must approve the change"
    uncommitted = ", with its uncommitted changes" * bool(job.workspace.get("includeUncommitted"))
    return _rows(
        ("Repository", job.workspace["repo"] + uncommitted),
        *_under("Environment", notes),
        *_under("Setup", job.workspace.get("setup", ())),
        ("Coder", f"{name_of(job.model)} on {job.harness}, with {tries}"),
        ("Reviewer", reviewer or "none, so only the check judges the change"),
        *_under("Check", job.check.commands()),
        *_under("Waived", job.check.waive),
    )


def _under(label: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if index else label, text) for index, text in enumerate(texts)]


def closing_lines(outcome: Outcome, view: View) -> list[Text]:
    """What the coder delivered, and the commands to type next."""
    run, result = shlex.quote(outcome.run_id), outcome.result
    lines = [Text()]
    if isinstance(result, Winner):
        branch = "retinue/" + (re.sub(r"\W+", "-", outcome.run_id).strip("-") or NAME)
        steps = [
            (f"retinue patch {run}", "read the change"),
            (f"retinue apply {run} --branch {branch}", "commit it on a new branch"),
            (f"retinue report {run}", "the evidence, for a pull request"),
            (f'retinue fix "TASK" --from {run}', "ask the same coder for more"),
        ]
        lines += _delivered(view.workers.get(result.worker_id))
        lines.append(plain("Your files are untouched. Next:", "bold"))
    else:
        asked = result.reason == "needs-input"
        steps = [(f"retinue logs {run}", "read what happened")]
        attempts = [row for row in outcome.ledger if row.to == CODER and row.worker_id]
        if attempts and attempts[-1].patch:
            worker = (attempts[-1].worker_id or "").rpartition(":")[2]
            steps.append((f"retinue patch {run} {worker}", "read the last attempt"))
        if attempts:
            words = "ANSWER" if asked else "HINT"
            steps.append((f'retinue retry {run} "{words}"', "let the coder go on"))
        lines.append(plain(f"{_why_none(outcome, result)} Your files are untouched. Next:", "bold"))
    return lines + [plain(f"  {row}") for row in columns([(a, f"# {b}") for a, b in steps])]


def _delivered(coder: Agent | None) -> list[Text]:
    if not (coder and (settled := coder.settled)):
        return []
    tests = settled.evidence.tests if settled.evidence else None
    counts = f": {tests.headline()}" if tests else "."
    lines = [plain(f"The change passed the check{counts}", "bold green")]
    if settled.changes:
        lines.append(plain(indented(settled.changes.text())))
    if settled.output and settled.output.content.strip():
        report = indented(cut(settled.output.content, 2_000))
        lines += [plain("The coder's report:", "bold"), plain(report)]
    return [*lines, Text()]


def _why_none(outcome: Outcome, result: NoWinner) -> str:
    plain_reasons = {
        "needs-input": "The coder has a question.",
        "gave-up": "The coder gave up.",
        "budget-exhausted": "The spending cap was reached.",
    }
    last = next((row for row in reversed(outcome.ledger) if row.worker_id), None)
    if result.reason in plain_reasons or result.reason == "cancelled" or last is None:
        return plain_reasons.get(result.reason, "There is no checked change.")
    if last.to == REVIEWER and last.status == "done":
        return "The reviewer did not approve."
    if last.to == REVIEWER:
        return "The change passed the check and is kept, but the reviewer gave no verdict."
    return "No attempt passed the check." if last.status == "done" else "The coder did not finish."


def _rows(*rows: tuple[str, str]) -> list[str]:
    return [f"{label:14}{one_line(text, _WIDTH)}" for label, text in rows]
