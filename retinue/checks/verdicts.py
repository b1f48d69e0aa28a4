"""The verdict on one run of a check's tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from retinue.checks import comparison
from retinue.checks.junit import JUnitReport
from retinue.checks.test_files import name_prefix
from retinue.core.graph.models.check import CommandCheck, Project
from retinue.core.payloads.checks import (
    CANNOT_RUN,
    CheckFailed,
    CheckPassed,
    Evidence,
    failed_check,
)
from retinue.core.records.text import cut

OUTPUT_END = 6_000

_MOST_FAILURES = 5  # whose text is shown
_PROGRESS = re.compile(
    r"""^(?:
        (?:\S+\ )?[.sxXFE]+\ *\[\ *\d+%\] | [.sxXFE]{30,}  # pytest and unittest
        | .*\ PASSED\ +\[\ *\d+%\] | .*\ \.\.\.\ ok  # verbose pytest, and cargo
        | \s*[✓✔]\ .* | ===\ (?:RUN|PAUSE|CONT)\ .* | \s*---\ PASS:\ .*  # Node and Go
    )$""",
    re.VERBOSE,
)


def without_progress(output: str) -> str:
    """The end of a command's output, less the lines that only say that tests ran."""
    lines = [line for line in output.split("\n") if len(line) > 500 or not _PROGRESS.match(line)]
    return ("\n".join(lines).strip() or output)[-OUTPUT_END:]


@dataclass(frozen=True)
class CommandRun:
    """How the command ended, and what it left."""

    check: CommandCheck
    exit_code: int | None  # None after a timeout
    output: str  # the end of it
    report: JUnitReport | None = None
    report_problem: str | None = None  # why there is no report, although `junit` names one

    @property
    def ending(self) -> str:
        if self.exit_code is None:
            return f"was killed at its timeout of {self.check.timeout_ms / 1000:g} s"
        return f"exited with status {self.exit_code}"

    def failure_text(self, tests: Sequence[str]) -> str:
        """What the report says about these failed tests, or else the command's output."""
        said = self.report.details if self.report else {}
        shown = [name for name in tests if said.get(name)][:_MOST_FAILURES]
        texts = (cut(f"FAILED {name}\n{said[name]}", OUTPUT_END // len(shown)) for name in shown)
        return "\n\n".join(texts) or self.output


def combined(check: CommandCheck, runs: Sequence[tuple[Project, CommandRun]]) -> CommandRun:
    """The runs of several projects as one. A project with no usable report counts as one test."""
    if not check.projects:
        return runs[0][1]
    report = JUnitReport()
    for project, run in runs:
        prefix, own = name_prefix(check, project), run.report or JUnitReport()
        report.tests.update({prefix + name: status for name, status in own.tests.items()})
        report.details.update({prefix + name: text for name, text in own.details.items()})
        report.groups.update({prefix + name: of and prefix + of for name, of in own.groups.items()})
        broken = run.report_problem or (run.exit_code != 0 and not own.having("failed"))
        if broken or not project.junit:
            name = f"{prefix}::{project.command}"
            report.tests[name] = "failed" if broken else "passed"
            report.details[name] = "\n".join(filter(None, [run.report_problem, run.output]))
            if project.junit:
                report.groups[name] = None
    failed = [(project, run) for project, run in runs if run.exit_code != 0]
    codes = sorted((run.exit_code for _, run in failed), key=lambda c: c not in (None, *CANNOT_RUN))
    shown = failed or runs
    output = "\n\n".join(
        f"In {project.folder}, `{project.command}`:\n{run.output[-OUTPUT_END // len(shown) :]}"
        for project, run in shown
    )
    return CommandRun(check, codes[0] if codes else 0, output, report if check.has_report else None)


@dataclass(frozen=True)
class Judged:
    """The verdict on a run. Tests of the base that are gone or skipped are only in `evidence`."""

    verdict: CheckPassed | CheckFailed
    evidence: Evidence
    report: JUnitReport | None  # in which the flaky tests have passed
    repeatable: bool  # it failed, and no new test did


def judge_run(
    run: CommandRun,
    base: JUnitReport | None,
    *,
    earlier: JUnitReport | None = None,
    without: JUnitReport | None = None,
) -> Judged:
    """Judge a run on a whole patch, or on the base itself.

    `earlier` is the report of the same patch's last run, and `without` of a new run without it.
    """
    report, results, problems = run.report, None, list[str]()
    flaky, failed, explained = list[str](), list[str](), False
    if report:
        base = base and comparison.aligned(base, report)
        report, flaky = comparison.with_second_chance(report, earlier, base)
        if base and without and run.check.may_fail == "base":
            base, newly = comparison.with_failures_of(base, comparison.aligned(without, report))
            flaky += newly
        results = comparison.compare(run.check, report, base)
        problems = comparison.problems(results)
        failed = comparison.failures(run.check, report, base)
    if run.report and run.exit_code is not None:
        # Failed tests that do not count explain a bad exit status. Nothing else does.
        explained = bool(run.report.having("failed"))
    elif run.report_problem and run.exit_code is not None:
        problems.append(run.report_problem)
    flaky_names = comparison.names(dict.fromkeys(flaky))
    evidence = Evidence(exit_code=run.exit_code, tests=results, flaky=flaky_names)
    if not problems and (run.exit_code == 0 or explained):
        return Judged(CheckPassed(), evidence, report, repeatable=False)
    is_new = base is not None and any(name not in base.tests for name in failed)
    may_pass = bool(failed) or run.exit_code not in (0, *CANNOT_RUN)
    message = "; ".join([*problems, f"the check's command {run.ending}"])
    verdict = failed_check(message, run.failure_text(failed))
    return Judged(verdict, evidence, report, repeatable=may_pass and not is_new)
