"""Running a graph's command checks on the base, once in a run, and passing the results on."""

import asyncio
from typing import Protocol

from temporalio import workflow

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.check import Check, CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.checks import (
    BASE_CHECKED,
    BASE_STARTED,
    CANNOT_RUN,
    BaseChecked,
    BaseResult,
    CheckPassed,
)
from retinue.core.payloads.delegation import DelegationInput, DelegationResult
from retinue.core.payloads.jobs import (
    AgentJob,
    Job,
    checks_the_base,
    is_lead,
    is_worker,
)
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.team import ChildState
from retinue.core.payloads.workspace import Base
from retinue.core.records import ids
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.text import one_line
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped, StopScope, wait_until
from retinue.workflows.common.children import send_signal

_HEAD_START = 10  # seconds that agents wait for a running command whose result no verdict needs
_GRACE = 5  # seconds that a finished run waits for a check that only warns


class Launcher(Protocol):
    """What `BaseChecks` needs of the run that starts its children."""

    run_id: str
    graph: Graph
    base: Base | None
    runner: ActivityRunner
    children: dict[str, ChildState]
    origin: RunOrigin

    def input_for_check(
        self, child_id: str, check: Check | None, patch: BlobRef | None, *, on_base: bool
    ) -> DelegationInput: ...

    async def start(self, delegation: DelegationInput) -> DelegationResult | None: ...

    async def result(
        self, worker_id: str, ceiling: Amounts, scope: StopScope
    ) -> DelegationResult: ...


class BaseChecks:
    """Each check runs in a `Delegation` of its own, whose id is the key of `results`.

    The deliverable's, and any with `onBase: fail` or `pass`, start before any model call. Another
    starts with the first worker that needs it, which gets the result in its input or by a signal.
    """

    def __init__(self, launcher: Launcher, results: dict[str, BaseResult]) -> None:
        self._launcher, self._results = launcher, results
        self._scope = StopScope(launcher.runner.scope)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        graph = launcher.graph
        checks = dict.fromkeys(c for c in graph.checks if isinstance(c, CommandCheck))
        self._ids = {check: ids.base_id(launcher.run_id, n) for n, check in enumerate(checks)}
        final = graph.deliverable.check
        self._final = final if isinstance(final, CommandCheck) else None
        if self._final and launcher.origin.base_result:
            results.setdefault(self._ids[self._final], launcher.origin.base_result)

    async def require(self) -> None:
        """Before any model call: stop the run if a check cannot run, or is not as `onBase` says."""
        scope = self._launcher.runner.scope
        for check, child_id in self._ids.items():
            early = self._launcher.runner.version >= 3 and self._runs_beside(check)
            if child_id in self._results:
                self._stop_if_unusable(check)
            elif check.on_base in ("fail", "pass") or (early and self._is_needed(check)):
                await self._run(check)
            elif early:
                await self._give_head_start(check)
            if scope.why is not None:
                await self.finish()
            scope.raise_if_stopped()

    async def _give_head_start(self, check: CommandCheck) -> None:
        """A command that cannot run ends at once. A long suite need not hold up the agents.

        The time counts from the command's start, since a sandbox and its setup can take longer.
        """
        started = asyncio.Event()
        workflow.set_signal_handler(BASE_STARTED, started.set)
        self._start(check, signals_start=True)
        task = self._tasks[self._ids[check]]
        await wait_until(lambda: started.is_set() or task.done())
        await workflow.wait([task], timeout=_HEAD_START)

    def _stop_if_unusable(self, check: CommandCheck) -> None:
        runner, result = self._launcher.runner, self._results[self._ids[check]]
        required = check.on_base in ("fail", "pass")
        if runner.scope.why is not None or not (required or runner.version >= 3):
            return
        if result.check is None and _failure_of(result).kind == "setup":
            runner.scope.stop("setup-failed", result.reason)
            return
        problem = result.cannot_run(check) if result.check and runner.version >= 3 else None
        if problem := problem or (_unexpected(check, result) if required else None):
            runner.scope.stop("base-check-failed", problem)

    def _runs_beside(self, check: CommandCheck) -> bool:
        """Whether it runs on the base although `onBase` does not ask for that."""
        return check == self._final and self._has_repo and check.on_base is None

    @property
    def running(self) -> bool:
        """While one is, the run does not continue as new."""
        return not all(task.done() for task in self._tasks.values())

    def add_to(self, job: Job) -> Job:
        """A child's job, with what is known of its check on the base."""
        check = job.checks.check
        lacks_it = not (checks_the_base(job) or job.checks.base_check)
        if isinstance(check, CommandCheck) and check in self._ids and lacks_it:
            if known := self._results.get(self._ids[check]):
                job = job.replacing(checks=job.checks.replacing(base_check=known.check))
            elif self._is_needed(check):
                job = job.replacing(checks=job.checks.replacing(awaits_base=self._ids[check]))
        is_first = isinstance(job, AgentJob) and not (job.parents.start or job.resume)
        if self._launcher.graph.is_flow and is_first:
            return job.replacing(task=job.task.with_notice(self.notice(check)))
        return job

    async def child_started(self, delegation: DelegationInput) -> None:
        job = delegation.job
        if is_lead(job) or checks_the_base(job):
            return
        awaited = job.checks.awaits_base
        for check, child_id in self._ids.items():
            if child_id == awaited or (self._runs_beside(check) and is_worker(job)):
                self._start(check)
        if awaited and awaited in self._results:  # it arrived while the child was being started
            await self._send(delegation.worker_id, awaited)

    async def finish(self) -> None:
        """End the checks that are still running."""
        if running := [task for task in self._tasks.values() if not task.done()]:
            await workflow.wait(running, timeout=_GRACE)
            self._scope.stop("finished", "the run has ended")
            await workflow.wait(running)

    def notice(self, check: object = None) -> str:
        """Text to append to a task: how `check`, or else the deliverable's, did on the base."""
        for each in (check, self._final):
            if not (isinstance(each, CommandCheck) and each in self._ids):
                continue
            if (known := self._results.get(self._ids[each])) and known.check:
                how = "passes" if known.check.valid else "fails"
                output = f": {known.reason}" if known.check.exit_code or known.failure else "."
                more = each.lint or each.projects
                others = "\nIts linters and other projects are checked too." if more else ""
                return (
                    f"The work will be checked with this command: {each.command}{others}\n"
                    f"Before any change, the check {how}{output}"
                )
        return ""

    @property
    def left_out_linters(self) -> tuple[str, ...]:
        result = self._results.get(self._ids[self._final]) if self._final else None
        return result.check.left_out_linters if result and result.check else ()

    def warnings(self, outcome: Outcome) -> list[str]:
        check = self._final
        result = self._results.get(self._ids[check]) if check else None
        if not (check and result and result.check):
            return []
        found = []
        if result.check.valid and not (check.on_base or check.new_tests or check.allow_empty):
            found.append(_PASSES)
        cannot_run = result.check.exit_code in CANNOT_RUN
        is_known = check.on_base and not cannot_run
        if _check_may_be_why(outcome) and not (result.check.valid or is_known):
            why = one_line(_failure_of(result).message, 300)
            found.append(
                f"the check also fails on the base: {why}. `retinue check` shows its output"
            )
        return found

    @property
    def _has_repo(self) -> bool:
        base = self._launcher.base
        return base is not None and base.commit is not None

    def _is_needed(self, check: CommandCheck) -> bool:
        return check in self._ids and check.compares_with_base(has_repo=self._has_repo)

    def _start(self, check: CommandCheck, *, signals_start: bool = False) -> None:
        child_id = self._ids[check]
        if child_id not in self._results and child_id not in self._tasks:
            self._tasks[child_id] = asyncio.create_task(self._run_and_send(check, signals_start))

    async def _run_and_send(self, check: CommandCheck, signals_start: bool) -> None:
        await self._run(check, signals_start)
        if self._is_needed(check) and self._scope.why is None:
            for worker_id in [id_ for id_ in self._launcher.children if not ids.is_base_id(id_)]:
                await self._send(worker_id, self._ids[check])

    async def _run(self, check: CommandCheck, signals_start: bool = False) -> None:
        launcher, child_id = self._launcher, self._ids[check]
        delegation = launcher.input_for_check(child_id, check, None, on_base=True)
        job = delegation.job
        job = job.replacing(checks=job.checks.replacing(signals_start=signals_start))
        delegation = delegation.model_copy(update={"job": job})
        try:
            failure = await launcher.start(delegation)
            result = failure or await launcher.result(child_id, {}, self._scope)
        except Stopped:
            return
        verdict = result.verdict
        failed = None if isinstance(verdict, CheckPassed) else verdict.failure
        self._results[child_id] = BaseResult.of(result.evidence, failed)
        self._stop_if_unusable(check)

    async def _send(self, worker_id: str, child_id: str) -> None:
        message = BaseChecked(id=child_id, check=self._results[child_id].check)
        await send_signal(worker_id, BASE_CHECKED, message)


_PASSES = (
    "the check also passes on the base, so it does not show that the task was done. Add a test "
    "that fails, or set `newTests` to require one; if this is expected, set `onBase: pass`"
)


def _check_may_be_why(outcome: Outcome) -> bool:
    """Whether the run has no winner, and either no worker or a last verdict of a failed check."""
    if isinstance(result := outcome.result, Winner):
        return False
    rows = [row for row in outcome.ledger if row.worker_id]
    last = [row.failure_kind for row in rows if row.status == "done"][-1:]
    return not rows or "check" in (*last, result.failure and result.failure.kind)


def _failure_of(result: BaseResult) -> Failure:
    return result.failure or stored_failure(result.reason, "done" if result.check else "down")


def _unexpected(check: CommandCheck, result: BaseResult) -> str | None:
    """Why the run must not go on, after a check with `onBase: fail` or `pass`."""
    if result.check is None:
        return f"the check could not be run on the base: {result.reason}"
    if result.check.valid == (check.on_base == "pass"):
        return None
    if not result.check.valid:
        return f"the check fails on the base, and `onBase` is `pass`: {result.reason}"
    tolerated = " with the failures that `mayFail` allows" if result.check.exit_code else ""
    return (
        f"the check already passes on the base{tolerated}, and `onBase` is `fail`, so it could not "
        f"show that the task was done; {result.reason}"
    )
