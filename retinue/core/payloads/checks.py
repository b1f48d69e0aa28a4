"""The inputs and results of checks, with the evidence behind a verdict."""

from typing import Literal

from pydantic import Field

from retinue.core.graph.models.check import Check, CommandCheck
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Concern
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import Output, Verdict
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.text import cut

BASE_CHECKED = "base_checked"  # the signal that gives a `Delegation` a result on the base
BASE_STARTED = "base_started"  # the signal that tells a run that the command starts on the base
FUNCTION_TIMEOUT = 600
CANNOT_RUN = (126, 127)  # the shell's exit statuses for a program that it cannot find or start

_BASE_OUTPUT_BYTES = 4_000

# What the command runs on: the whole patch, no patch, or only the patch's part under `newTests`.
Stage = Literal["patch", "base", "new-tests"]


class CheckPassed(Record):
    """The output is valid."""

    kind: Literal["passed"] = "passed"
    reason: str | None = None  # a check function may give one

    @property
    def valid(self) -> bool:
        return True


class _NotPassed(Record):
    failure: Failure

    @property
    def valid(self) -> bool:
        return False

    @property
    def reason(self) -> str:
        return self.failure.reason


class CheckFailed(_NotPassed):
    """The output was judged, and is invalid."""

    kind: Literal["failed"] = "failed"


class NoVerdict(_NotPassed):
    """Nothing is known about the output: the job, its sandbox or its setup failed first."""

    kind: Literal["no-verdict"] = "no-verdict"


CheckVerdict = CheckPassed | CheckFailed | NoVerdict


def failed_check(message: str, output: str = "") -> CheckFailed:
    return CheckFailed(failure=Failure(kind="check", message=message, output=output))


def verdict_of(answer: Verdict) -> CheckPassed | CheckFailed:
    """From the answer of a check on a reply."""
    return CheckPassed(reason=answer.reason) if answer.valid else failed_check(answer.reason or "")


class TestNames(Record):
    """How many tests there are of some kind, and the first few of them."""

    count: int = 0
    first: tuple[str, ...] = ()


class TestResults(Record):
    """A JUnit report, compared with the base's."""

    passed: int
    skipped: int
    # Any of these three makes the patch invalid.
    failed: TestNames
    not_run: TestNames = Field(default_factory=TestNames)  # `mustPass` names them
    unmatched: TestNames  # patterns of `mustPass`
    # Either of these raises the concern `changed-tests`.
    wrongly_skipped: TestNames  # they ran on the base
    missing: TestNames  # they are in the base's report
    tolerated: TestNames  # they failed, and `mayFail` allows it
    fixed: TestNames  # they failed on the base, and now pass

    def headline(self) -> str:
        counts = {
            "failed": self.failed.count,
            "failed as `mayFail` allows": self.tolerated.count,
            "skipped": self.skipped,
            "missing": self.missing.count,
        }
        fixed = f" ({self.fixed.count} that failed on the base)" if self.fixed.count else ""
        others = (f"{count} {what}" for what, count in counts.items() if count)
        return ", ".join([f"{self.passed} passed{fixed}", *others])


class Evidence(Record):
    """One run of a check's command."""

    exit_code: int | None = None  # None after a timeout
    tests: TestResults | None = None  # with `junit`
    report: BlobRef | None = None  # every test's status, as a `retinue.checks.junit.Report`
    new_tests: TestNames | None = None  # with `newTests` and `junit`: they fail without the fix
    output: str = ""  # the end of it; kept only for the base
    # They failed and then passed, or failed without the patch although they had passed on the base.
    # Without `junit`, the command stands for its tests.
    flaky: TestNames = Field(default_factory=TestNames)
    left_out_linters: tuple[str, ...] = ()  # commands of `lint` that fail on the base
    # The patch is empty, and every check passes without it.
    is_unchanged: bool = Field(False, exclude_if=lambda it: not it)

    def as_base(self, valid: bool) -> "BaseCheck":
        return BaseCheck(
            valid=valid,
            exit_code=self.exit_code,
            report=self.report,
            flaky=self.flaky,
            left_out_linters=self.left_out_linters,
        )


class BaseCheck(Record):
    """What judging a patch needs to know about the same check on the base."""

    valid: bool
    exit_code: int | None
    report: BlobRef | None
    flaky: TestNames = Field(default_factory=TestNames)
    left_out_linters: tuple[str, ...] = ()

    @classmethod
    def passed_with(
        cls, report: BlobRef | None, base: "BaseCheck | None" = None
    ) -> "BaseCheck | None":
        """For a batch's tree, which stands in for `base` once items are merged."""
        if not (report or base):
            return None
        left_out = base.left_out_linters if base else ()
        return cls(valid=True, exit_code=0, report=report, left_out_linters=left_out)


class BaseResult(Record):
    """What a run keeps of a check on the base. `check` is None if its command did not run."""

    check: BaseCheck | None
    reason: str
    failure: Failure | None = None

    @classmethod
    def of(cls, evidence: Evidence | None, failure: Failure | None) -> "BaseResult":
        """From the result of a check on the base. `failure` is None if it passed."""
        output = evidence.output if evidence else ""
        passed = f"its output ends:\n{output}" if output else "no output"
        return cls(
            check=evidence and evidence.as_base(failure is None),
            reason=cut(failure.reason if failure else passed, _BASE_OUTPUT_BYTES),
            failure=failure,
        )

    def cannot_run(self, check: CommandCheck) -> str | None:
        """Why `check` could judge no patch, so that nothing should be spent on one."""
        if self.check is None:
            return f"the check could not be run on the base: {self.reason}"
        # With `onBase: fail`, the task may be to write the program, or to make the tests load.
        expected = check.on_base == "fail"
        if self.check.exit_code in CANNOT_RUN:
            usable = expected and "/" in check.command.split()[0]
        else:
            usable = expected or not check.has_report or self.check.report is not None
        if usable:
            return None
        return (
            "the check cannot run on the base, so it could judge no patch. Correct its command or "
            f"the install; `retinue check` tries them at no cost. On the base, {self.reason}"
        )


class Resolves(Record):
    """Says that a batch item's patch resolves a conflict with the items that have landed."""

    since: BlobRef | None = None  # the tree that the item had started from; None is the base


class BaseChecked(Record):
    """The argument of the signal `base_checked`."""

    id: str
    check: BaseCheck | None


class CheckOutputInput(ActivityInput):
    """The input of the activity that checks a worker's reply."""

    run_id: str
    check: Check
    output: Output


class ExtraCheck(Record):
    """A command that must also exit 0. It runs in the check's sandbox, once the check passes."""

    name: str  # follows "the check" in a reason
    command: str
    env: dict[str, str] = Field(default_factory=dict)
    of_graph: bool = False  # it is a graph's check, with one item's params
    # As in a command check. `earlier` stands for the base's report.
    junit: str | None = None
    may_fail: tuple[str, ...] | Literal["base"] = ()
    must_pass: tuple[str, ...] = ()
    earlier: BlobRef | None = None


class CheckCommandInput(ActivityInput):
    """The input of the activity that runs a command check in a sandbox."""

    box: SandboxRef
    check: CommandCheck
    patch: BlobRef | None
    base: Base | None = None
    stage: Stage = "patch"
    setup: tuple[str, ...] = ()  # `workspace.setup`, if it is still to run, on the patched files
    on_base: BaseCheck | None = None
    whole_report: BlobRef | None = None  # for the stage "new-tests": that of the whole patch
    inherited: BlobRef | None = None  # see `Parents.inherited`
    landed: BlobRef | None = None  # see `Parents.landed`
    extra_checks: tuple[ExtraCheck, ...] = ()
    reviewed: bool = False  # see `Checks`
    proven: bool = False  # see `Checks`
    earlier: Evidence | None = None  # of this patch's last run, which failed
    without: BlobRef | None = None  # the report of a run without the patch, made since then


class CheckResult(Record):
    """The verdict of a command check, with its evidence."""

    verdict: Verdict
    warnings: tuple[str, ...] = ()
    stage: Stage = "patch"
    evidence: Evidence | None = None  # None if the command did not run
    failed_check: int | None = None  # the index of the extra check that failed
    concerns: tuple[Concern, ...] = ()  # `verdict` does not take them into account
    repeatable: bool = False  # it failed in a way that may be chance
    needs_proof: bool = False  # the stage "new-tests" has something to run
    log: BlobRef | None = None
    failure: Failure | None = None  # earlier releases stored only `verdict`

    @property
    def judged(self) -> CheckPassed | CheckFailed:
        if self.verdict.valid:
            return CheckPassed()
        return CheckFailed(failure=self.failure or stored_failure(self.verdict.reason or ""))


class GraphCheckInput(Record):
    """What `retinue check` runs a graph's check on: the base or a patch."""

    on_base: bool
    patch: BlobRef | None = None  # None: an empty patch, unless it is `on_base`
