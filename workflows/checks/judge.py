"""Judging a worker's output. Every run, flow, batch and `retinue check` goes through `judge`."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import CHECK_COMMAND, CHECK_OUTPUT, Out
from retinue.core.graph.models.check import Check, CommandCheck, ContainsCheck
from retinue.core.payloads.checks import (
    BASE_STARTED,
    BaseCheck,
    CheckCommandInput,
    CheckFailed,
    CheckOutputInput,
    CheckPassed,
    CheckResult,
    CheckVerdict,
    Evidence,
    Stage,
    TestNames,
    failed_check,
    verdict_of,
)
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.jobs import Checks, checks_the_base
from retinue.core.payloads.patches import PatchSummary
from retinue.core.records.concerns import Concern, Waiver, refusal, unwaived
from retinue.core.records.outcome import Output, Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.text import one_line
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import wait_until
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.failures import reason_of
from retinue.workflows.common.ui import literal
from retinue.workflows.sandbox.owned import OwnedSandbox
from retinue.workflows.sandbox.workspace import prepare_workspace, summarize_patch

SentBaseChecks = Mapping[str, BaseCheck | None]  # by the id of the child that ran each

WAIT_FOR_VERDICT = 3600  # seconds, after which a check with no verdict is not tried again
_LONGEST_PAUSE = 300
# No one watches a batch, so an item's failure is repeated this much more, unless that is slow.
_MORE_REPEATS, _MORE_SECONDS = 4, 300

_ALWAYS_PASSES = CommandCheck(command="true", allow_empty=True)  # carries the extra checks
_LABELS: dict[Stage, str] = {
    "patch": "check",
    "base": "check on the base",
    "new-tests": "check on the new tests alone",
}
_VERSION_2_CONCERNS = ("no-proof", "changed-tests")  # its graphs could waive nothing


@dataclass(frozen=True)
class Judgement:
    """The verdict on a worker's output, with its evidence."""

    verdict: CheckVerdict
    changes: PatchSummary | None = None
    evidence: Evidence | None = None
    failed_check: int | None = None  # the index of the extra check that failed
    concerns: tuple[Concern, ...] = ()
    waivers: tuple[Waiver, ...] = ()


async def judge(
    runner: ActivityRunner,
    delegation: DelegationInput,
    output: Output,
    warn: Callable[..., None],
    base_checks: SentBaseChecks | None = None,
    prepared: OwnedSandbox | None = None,
) -> Judgement:
    """Judge by the delegation's check and extra checks. With none, only a conflict is invalid.

    `base_checks` is filled in by signals, while this runs too. `prepared` is a fresh sandbox in
    which to check the patch, in place of a new one.
    """
    job = delegation.job
    check, changes = job.checks.check, None
    if delegation.base and not checks_the_base(job):
        changes = await summarize_patch(runner, output.patch, delegation)
        if not job.read_only:
            warn(*changes.warnings)
        if reason := changes.unresolved_reason():
            return Judgement(failed_check(reason), changes)
    judgement = Judgement(CheckPassed(), changes)
    if check is not None and not isinstance(check, CommandCheck):
        answer = await check_output(runner, delegation.run_id, check, output)
        judgement = Judgement(verdict_of(answer), changes)
    if isinstance(check, CommandCheck) or (judgement.verdict.valid and job.checks.extra):
        command = check if isinstance(check, CommandCheck) else _ALWAYS_PASSES
        stages = _CommandStages(runner, delegation, command, warn, base_checks, prepared)
        result = await stages.run(output.patch)
        judgement = Judgement(
            result.judged, changes, result.evidence, result.failed_check, result.concerns
        )
    found = [*(changes.concerns if changes else ()), *judgement.concerns]
    if runner.version < 3:
        warn(*(each.message for each in found if each.kind not in _VERSION_2_CONCERNS))
        found = [each for each in found if each.kind in _VERSION_2_CONCERNS]
    return with_concerns(judgement, found, job.checks)


def with_concerns(judgement: Judgement, found: Sequence[Concern], checks: Checks) -> Judgement:
    """Make the patch invalid for the concerns that no one has waived, and that no one will see.

    A patch that has no check is not delivered as it is, so a later check decides.
    """
    concerns = {concern.kind: concern for concern in found}  # the sandbox's finding is the fuller
    given = {waiver.kind: waiver for waiver in checks.waivers} | {
        waiver.kind: waiver for waiver in waivers_of(checks.check)
    }
    waivers = tuple(given[kind] for kind in concerns if kind in given)
    judgement = replace(judgement, concerns=tuple(concerns.values()), waivers=waivers)
    blocking = [each for each in unwaived(concerns.values(), waivers) if each.kind != "weak-proof"]
    if not blocking or checks.reviewed or checks.check is None:
        return judgement
    if isinstance(verdict := judgement.verdict, CheckFailed):
        message = f"{verdict.failure.message}; also {refusal(blocking)}"
        return replace(judgement, verdict=failed_check(message, verdict.failure.output))
    return replace(judgement, verdict=failed_check(refusal(blocking)))


def waivers_of(check: Check | None) -> tuple[Waiver, ...]:
    reason = "it is named in the check's `waive`, or with --waive"
    return tuple(Waiver(kind=k, reason=reason, by="user") for k in (check.waive if check else ()))


async def check_output(
    runner: ActivityRunner, run_id: str, check: Check, output: Output
) -> Verdict:
    """Run a check that is not a command. It needs no sandbox."""
    args = CheckOutputInput(run_id=run_id, check=check, output=output)
    quick = isinstance(check, ContainsCheck)
    return await runner.run(CHECK_OUTPUT, args, "check the output", local=quick)


@dataclass
class _CommandStages:
    """Each stage of a command check runs in a new sandbox, which no agent has touched."""

    runner: ActivityRunner
    delegation: DelegationInput
    check: CommandCheck
    warn: Callable[..., None]
    sent: SentBaseChecks | None
    prepared: OwnedSandbox | None
    on_base: BaseCheck | None = None
    used: Counter[Stage] = field(default_factory=Counter)  # how many sandboxes, for their names

    async def run(self, patch: BlobRef | None) -> CheckResult:
        if checks_the_base(self.delegation.job):
            return await self._base(patch)
        self.on_base = self.delegation.job.checks.base_check
        if not self.on_base and self._compares_with_base:
            self.on_base = await self._until_verdict(self._base_result)
        whole = await self._until_verdict(lambda: self._whole(patch))
        if not (whole.verdict.valid and self._needs_proof(whole, patch)):
            return whole
        report = whole.evidence.report if whole.evidence else None
        alone = await self._until_verdict(
            lambda: self._stage("new-tests", patch, whole_report=report)
        )
        new_tests = alone.evidence.new_tests if alone.evidence else None
        evidence = whole.evidence and whole.evidence.model_copy(update={"new_tests": new_tests})
        # With a concern, it is the waivers that decide.
        return (whole if alone.concerns else alone).model_copy(
            update={"evidence": evidence, "concerns": (*whole.concerns, *alone.concerns)}
        )

    @property
    def _compares_with_base(self) -> bool:
        base = self.delegation.base
        return self.check.compares_with_base(has_repo=bool(base and base.commit))

    def _repeats(self, failed: CheckResult) -> bool:
        return failed.repeatable and self.delegation.job.checks.repeats and self.runner.version >= 3

    async def _base(self, patch: BlobRef | None) -> CheckResult:
        """A test that failed here by chance would be allowed to fail, or be taken for the task."""
        first, expected = await self._stage("base", patch), self.check.on_base
        matters = expected == "pass" or (expected is None and self._compares_with_base)
        if not (matters and self._repeats(first) and first.evidence):
            return first
        self.on_base = first.evidence.as_base(first.verdict.valid)  # so the linters run only once
        return self._naming_flaky(first, await self._stage("base", patch, earlier=first.evidence))

    def _needs_proof(self, whole: CheckResult, patch: BlobRef | None) -> bool:
        if self.runner.version >= 3:
            return whole.needs_proof
        empty = patch in (None, self.delegation.job.parents.inherited)
        return bool(self.check.new_tests) and not (empty and self.check.allow_empty)

    async def _until_verdict(self, attempt: Callable[[], Awaitable[Out]]) -> Out:
        """Wait out a failure of the sandbox, its setup or a service, which is not the patch's."""
        scope, waits = self.runner.scope, self.delegation.job.checks.waits
        waited = 0
        while True:
            try:
                return await attempt()
            except FailureError as error:
                if self.runner.version < 3 or not waits or scope.why or waited >= WAIT_FOR_VERDICT:
                    raise
                self.warn(f"the check gave no verdict, and was tried again: {reason_of(error)}")
            pause = min(max(waited, 1), _LONGEST_PAUSE)
            await scope.sleep(pause)
            waited += pause

    async def _whole(self, patch: BlobRef | None) -> CheckResult:
        """A failure that may be chance counts once it has come again, and not without the patch.

        Each run has a new sandbox, where nothing that a failed run left can make the next pass.
        """
        first = await self._stage("patch", patch)
        if not self._repeats(first):
            return first
        began = workflow.time()
        last = await self._stage("patch", patch, earlier=first.evidence)
        for _ in range(_MORE_REPEATS if self.delegation.batch_id else 0):
            if last.repeatable and workflow.time() - began < _MORE_SECONDS:
                last = await self._stage("patch", patch, earlier=last.evidence)
        if last.repeatable and last.failed_check is None and self._passed_before():
            without = await self._stage("base", self.delegation.job.parents.landed)
            if not without.verdict.valid:
                raise ApplicationError(
                    "the check passed before, and now fails without the patch too: "
                    f"{without.verdict.reason}",
                    type="Unavailable",
                )
            report = without.evidence.report if without.evidence else None
            last = await self._stage("patch", patch, earlier=last.evidence, without=report)
        return self._naming_flaky(first, last)

    def _naming_flaky(self, first: CheckResult, last: CheckResult) -> CheckResult:
        """If no report says which test failed by chance, the command stands for it."""
        recovered = last.verdict.valid and not first.verdict.valid
        if not (recovered and last.evidence) or last.evidence.flaky.count:
            return last
        extra, index = self.delegation.job.checks.extra, first.failed_check
        command = self.check.command if index is None else extra[index].command
        flaky = TestNames(count=1, first=(one_line(command, 200),))
        return last.model_copy(
            update={"evidence": last.evidence.model_copy(update={"flaky": flaky})}
        )

    def _passed_before(self) -> bool:
        """Otherwise the task may be to make it pass, and a run without the patch shows nothing."""
        return bool(self.on_base and self.on_base.valid)

    async def _base_result(self) -> BaseCheck | None:
        """Wait for the run's check on the base. If that has no result, run one here."""
        if (awaited := self.delegation.job.checks.awaits_base) and (sent := self.sent) is not None:
            scope = self.runner.scope
            await wait_until(lambda: awaited in sent or scope.why is not None)
            if known := sent.get(awaited):
                return known
        result = await self._base(None)
        return result.evidence.as_base(result.verdict.valid) if result.evidence else None

    async def _stage(
        self,
        stage: Stage,
        patch: BlobRef | None,
        *,
        whole_report: BlobRef | None = None,
        earlier: Evidence | None = None,
        without: BlobRef | None = None,
    ) -> CheckResult:
        """An install or a setup that fails is the patch's fault only if it works without it."""
        attempt = partial(self._attempt, stage, patch, whole_report, earlier, without)
        result = await attempt()
        step = result.failure and result.failure.kind
        if step not in ("install", "setup") or stage == "base" or self.runner.version < 3:
            return result
        async with self._sandbox_for("base", with_setup=True) as fresh:
            try:
                if step == "install":
                    await fresh.try_the_install()
            except FailureError as error:
                message = f"the install now fails without the patch too: {reason_of(error)}"
                raise ApplicationError(message, type="Unavailable") from None
        result = await attempt()
        if (failure := result.failure) and failure.kind in ("install", "setup"):
            failure = failure.after("with the patch, ") if failure.kind == "setup" else failure
            own = failure.model_copy(update={"kind": "check"})
            return result.model_copy(update={"failure": own})
        return result

    async def _attempt(
        self,
        stage: Stage,
        patch: BlobRef | None,
        whole_report: BlobRef | None,
        earlier: Evidence | None,
        without: BlobRef | None,
    ) -> CheckResult:
        delegation, checks = self.delegation, self.delegation.job.checks
        self.runner.scope.raise_if_stopped()
        setup_is_later = patch is not None and self.runner.version >= 3
        async with self._sandbox_for(stage, with_setup=not setup_is_later) as fresh:
            if checks.signals_start and (parent := workflow.info().parent):
                await send_signal(parent.workflow_id, BASE_STARTED)
            args = CheckCommandInput(
                box=fresh.box,
                check=self.check,
                patch=patch,
                base=fresh.base,
                stage=stage,
                setup=delegation.setup if setup_is_later else (),
                on_base=self.on_base,
                whole_report=whole_report,
                inherited=delegation.job.parents.inherited,
                landed=delegation.job.parents.landed,
                extra_checks=checks.extra if stage != "base" else (),
                reviewed=checks.reviewed,
                proven=checks.proven or self.prepared is not None,
                earlier=earlier,
                without=without,
            )
            label = f"{_LABELS[stage]}: {literal(self.check.command)}"
            result = await fresh.run(CHECK_COMMAND, args, label)
        self.warn(*result.warnings)
        return result

    @asynccontextmanager
    async def _sandbox_for(self, stage: Stage, *, with_setup: bool) -> AsyncIterator[OwnedSandbox]:
        self.used[stage] += 1
        if self.prepared and stage == "patch" and self.used[stage] == 1:
            yield self.prepared
            return
        purpose = "check" if stage == "patch" else f"check-{stage}"
        purpose += f"-{self.used[stage]}" if self.used[stage] > 1 else ""
        async with OwnedSandbox(self.runner, self.delegation, purpose, self.warn) as fresh:
            await prepare_workspace(fresh, None, with_setup=with_setup)
            yield fresh
