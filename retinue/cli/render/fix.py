"""What `retinue fix` prints before and after its run."""

import re
import shlex
import sys

from rich.text import Text

from retinue.cli.render.output import columns, indented, plain, print_lines
from retinue.cli.signals import cancelling_on_signals
from retinue.core.errors import BadInput
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.text import cut, one_line, printable
from retinue.jobs.ticket.graph import CODER, NAME, REVIEWER, Choice, Job
from retinue.jobs.ticket.plan import PlanObserver
from retinue.journal.view import Agent, View
from retinue.runtime.client.run_handle import Run

_WIDTH = 600
_UNRELATED = "(if they have nothing to do with the task, press Ctrl-C and give your own --check)"


class PlanPrinter(PlanObserver):
    """Prints the plan as it is made. Use stderr if stdout is kept for a graph or for JSON."""

    def __init__(self, *, to_stderr: bool) -> None:
        self._to_stderr = to_stderr

    def found(self, job: Job, guesses: tuple[str, ...]) -> None:
        self.tell(*setup_lines(job, guesses))

    def will_check(self) -> None:
        self.tell("Building the environment and running the check, with no model...")

    async def watch(self, check: Run) -> None:
        with cancelling_on_signals(check):
            await check.outcome()

    def chose(self, choice: Choice) -> None:
        self.tell(*check_lines(choice), "")

    def unusable(self, error: BadInput) -> None:
        self.tell(f"Warning: this graph needs your changes before it can run. {error}")

    def tell(self, *lines: str) -> None:
        if self._to_stderr:
            print(printable("\n".join(lines)), file=sys.stderr, flush=True)
        else:
            print_lines(*lines)


def setup_lines(job: Job, guesses: tuple[str, ...]) -> list[str]:
    """The part of the plan that is known before the check has run."""
    tries = f"up to {job.attempts} attempts" if job.attempts > 1 else "1 attempt"
    review = ", then a reviewer that must approve" if job.review else ""
    caps = [f"${job.budget['maxUsd']:,g}"] if "maxUsd" in job.budget else []
    caps += [f"{job.budget['maxTokens']:,} tokens"] if "maxTokens" in job.budget else []
    option = "--max-usd" if "maxUsd" in job.budget else "--max-tokens"
    uncommitted = ", with its uncommitted changes" * bool(job.workspace.get("includeUncommitted"))
    return _rows(
        ("Task", one_line(job.task, 100)),
        ("Repository", job.workspace["repo"] + uncommitted),
        *(("" if index else "Environment", guess) for index, guess in enumerate(guesses)),
        ("Model", f"{job.model.provider}/{job.model.default}"),
        ("Agents", f"a coder on {job.harness} with {tries}{review}"),
        ("Spending cap", f"{' and '.join(caps)} (change it with {option})"),
        ("Check", job.check.command),
    )


def check_lines(choice: Choice) -> list[str]:
    protected = ", ".join((*choice.check.protect_existing, *choice.check.protect))
    return _rows(
        ("Check now", choice.found),
        ("Patch must", choice.goal),
        *([("", _UNRELATED)] if choice.check.on_base == "fail" and choice.check.junit else []),
        *([("Protected", f"the existing files in {protected}")] if protected else []),
    )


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
        steps = [(f"retinue logs {run}", "read what happened")]
        changed = [row for row in outcome.ledger if row.to == CODER and row.patch]
        if changed and (last := changed[-1].worker_id):
            worker = last.rpartition(":")[2]
            steps += [
                (f"retinue patch {run} {worker}", "read the last attempt"),
                (f'retinue fix "HINT" --from {shlex.quote(last)}', "let the coder go on from it"),
            ]
        lines.append(plain(f"{_why_none(outcome)} Your files are untouched. Next:", "bold"))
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


def _why_none(outcome: Outcome) -> str:
    assert not isinstance(outcome.result, Winner)
    visits = [row for row in outcome.ledger if row.worker_id]
    if outcome.result.reason == "budget-exhausted":
        return "The spending cap was reached."
    if outcome.result.reason != "cancelled" and visits and visits[-1].status == "done":
        rejected = visits[-1].to == REVIEWER
        return "The reviewer did not approve." if rejected else "No attempt passed the check."
    return "There is no checked change."


def _rows(*rows: tuple[str, str]) -> list[str]:
    return [f"{label:14}{one_line(text, _WIDTH)}" for label, text in rows]
