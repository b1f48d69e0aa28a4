"""What is printed before a run of the ticket graph."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer

from retinue.cli.render.check import print_check_output
from retinue.cli.render.live import without_routine_events
from retinue.cli.render.output import print_lines
from retinue.cli.signals import cancelling_on_signals
from retinue.core.budget.defaults import BatchCaps
from retinue.core.errors import BadInput
from retinue.core.records.text import one_line, printable
from retinue.jobs.evaluation import PlannedEval
from retinue.jobs.ticket.base import BaseState
from retinue.jobs.ticket.graph import Job
from retinue.jobs.ticket.options import name_of
from retinue.jobs.ticket.plan import PlanCancelled, PlanObserver, errors_about_options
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

    def found(self, job: Job, notes: tuple[str, ...], left_out: tuple[str, ...] = ()) -> None:
        caps = [f"${job.budget['maxUsd']:,g}"] if "maxUsd" in job.budget else []
        caps += [f"{job.budget['maxTokens']:,} tokens"] if "maxTokens" in job.budget else []
        option = "--max-usd" if "maxUsd" in job.budget else "--max-tokens"
        task = ("Task", one_line(job.task, 100))
        cap = ("Spending cap", f"{' and '.join(caps)} (change it with {option})")
        lines = setup_lines(job, notes, left_out)
        self.tell(*([*_rows(task), *lines, *_rows(cap)] if job.task else lines))

    def caps(self, caps: BatchCaps) -> None:
        option = "--max-usd" if "nanodollars" in caps.total | caps.item else "--max-tokens"
        self.tell(*_rows(("Spending cap", f"{caps.in_words()} (set the total with {option})")))

    def cases(self, plan: PlannedEval) -> None:
        first, last = plan.cases[0].commit[:12], plan.cases[-1].commit[:12]
        tested = sum(case.has_tests for case in plan.cases)
        cases = (
            f"{len(plan.cases):,} changes, from {first} to {last}; {tested:,} of them bring tests"
        )
        coder = "none; each change's own patch is judged" if plan.upstream else ""
        lines = setup_lines(plan.job, plan.found.guesses, plan.found.left_out, coder)
        self.tell(
            *_rows(("Cases", cases)), "Each is set up for its own parent. For the newest:", *lines
        )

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


def setup_lines(
    job: Job, notes: tuple[str, ...], left_out: tuple[str, ...], coder: str = ""
) -> list[str]:
    """The part of the plan that is known before the check has run."""
    tries = f"up to {job.attempts} attempts" if job.attempts > 1 else "1 attempt"
    reviewer = job.review_model and f"{name_of(job.review_model)}, which must approve the change"
    uncommitted = ", with its uncommitted changes" * bool(job.workspace.get("includeUncommitted"))
    return _rows(
        ("Repository", job.workspace["repo"] + uncommitted),
        *_under("Environment", notes),
        *_under("Setup", job.workspace.get("setup", ())),
        ("Coder", coder or f"{name_of(job.model)} on {job.harness}, with {tries}"),
        ("Reviewer", reviewer or "none, so only the check judges the change"),
        *_under("Check", job.check.commands()),
        *_under("Left out", left_out),
        *_under("Waived", job.check.waive),
    )


def _under(label: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if index else label, text) for index, text in enumerate(texts)]


def _rows(*rows: tuple[str, str]) -> list[str]:
    return [f"{label:14}{one_line(text, _WIDTH)}" for label, text in rows]
