"""Judging a worker's output. Every run, flow, batch and `retinue check` goes through `judge`."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from retinue.activities import CHECK_COMMAND, CHECK_OUTPUT
from retinue.core.graph.models.check import Check, CommandCheck, ContainsCheck
from retinue.core.payloads.checks import (
    BaseCheck,
    CheckCommandInput,
    CheckOutputInput,
    CheckPassed,
    CheckResult,
    CheckVerdict,
    Evidence,
    Stage,
    failed_check,
    verdict_of,
)
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.jobs import (
    checks_the_base,
)
from retinue.core.payloads.patches import PatchSummary
from retinue.core.records.outcome import Output, Verdict
from retinue.core.records.record import BlobRef
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import wait_until
from retinue.workflows.common.ui import literal
from retinue.workflows.sandbox.owned import OwnedSandbox
from retinue.workflows.sandbox.workspace import prepare_workspace, summarize_patch

SentBaseChecks = Mapping[str, BaseCheck | None]  # by the id of the child that ran each

_ALWAYS_PASSES = CommandCheck(command="true", allow_empty=True)  # carries the extra checks
_LABELS: dict[Stage, str] = {
    "patch": "check",
    "base": "check on the base",
    "new-tests": "check on the new tests alone",
}


@dataclass(frozen=True)
class Judgement:
    """The verdict on a worker's output, with its evidence."""

    verdict: CheckVerdict
    changes: PatchSummary | None = None
    evidence: Evidence | None = None
    failed_check: int | None = None  # the index of the extra check that failed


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
        changes = await summarize_patch(runner, output.patch)
        if not job.read_only:
            warn(*changes.warnings)
        if reason := changes.unresolved_reason():
            return Judgement(failed_check(reason), changes)
    if not isinstance(check, CommandCheck):
        verdict: CheckVerdict = CheckPassed()
        if check is not None:
            verdict = verdict_of(await check_output(runner, delegation.run_id, check, output))
        if not (verdict.valid and job.checks.extra):
            return Judgement(verdict, changes)
        check = _ALWAYS_PASSES
    stages = _CommandStages(runner, delegation, check, warn, base_checks, prepared)
    result = await stages.run(output.patch)
    return Judgement(result.judged, changes, result.evidence, result.failed_check)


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

    async def run(self, patch: BlobRef | None) -> CheckResult:
        if checks_the_base(self.delegation.job):
            return await self._stage("base", None)
        base = self.delegation.base
        if self.check.compares_with_base(has_repo=bool(base and base.commit)):
            self.on_base = self.delegation.job.checks.base_check or await self._base_result()
        whole = await self._stage("patch", patch)
        empty = patch in (None, self.delegation.job.parents.inherited)
        if not (whole.verdict.valid and self.check.new_tests) or (empty and self.check.allow_empty):
            return whole
        alone = await self._stage("new-tests", patch, whole.evidence)
        new_tests = alone.evidence.new_tests if alone.evidence else None
        evidence = whole.evidence and whole.evidence.model_copy(update={"new_tests": new_tests})
        return CheckResult(verdict=alone.verdict, failure=alone.failure, evidence=evidence)

    async def _base_result(self) -> BaseCheck | None:
        """Wait for the run's check on the base. If that has no result, run one here."""
        if (awaited := self.delegation.job.checks.awaits_base) and (sent := self.sent) is not None:
            scope = self.runner.scope
            await wait_until(lambda: awaited in sent or scope.why is not None)
            if known := sent.get(awaited):
                return known
        result = await self._stage("base", None)
        return result.evidence.as_base(result.verdict.valid) if result.evidence else None

    async def _stage(
        self, stage: Stage, patch: BlobRef | None, whole: Evidence | None = None
    ) -> CheckResult:
        delegation = self.delegation
        self.runner.scope.raise_if_stopped()
        async with self._sandbox_for(stage) as fresh:
            args = CheckCommandInput(
                box=fresh.box,
                check=self.check,
                patch=patch,
                base=fresh.base,
                stage=stage,
                on_base=self.on_base,
                whole_report=whole.report if whole else None,
                inherited=delegation.job.parents.inherited,
                landed=delegation.job.parents.landed,
                extra_checks=delegation.job.checks.extra if stage == "patch" else (),
            )
            label = f"{_LABELS[stage]}: {literal(self.check.command)}"
            result = await fresh.run(CHECK_COMMAND, args, label)
        self.warn(*result.warnings)
        return result

    @asynccontextmanager
    async def _sandbox_for(self, stage: Stage) -> AsyncIterator[OwnedSandbox]:
        if self.prepared and stage == "patch":
            yield self.prepared
            return
        purpose = "check" if stage == "patch" else f"check-{stage}"
        async with OwnedSandbox(self.runner, self.delegation, purpose, self.warn) as fresh:
            await prepare_workspace(fresh, None)
            yield fresh
