"""The first stage of a command check: apply the patch, and run every test and linter."""

import asyncio
import time
from collections.abc import Sequence

from retinue.checks import comparison, test_files
from retinue.checks.junit import JUnitReport
from retinue.checks.patch_concerns import concern, config_concern
from retinue.checks.proof import command_may_prove, mended_tests, no_test_concern, own_checks
from retinue.checks.runner_config import changed_runner_config
from retinue.checks.stage import MOST_READ, Refused, Stage, whole_projects
from retinue.checks.verdicts import OUTPUT_END, judge_run
from retinue.core.payloads.checks import (
    CANNOT_RUN,
    BaseCheck,
    CheckFailed,
    CheckPassed,
    CheckResult,
    Evidence,
    TestNames,
    failed_check,
)
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut, one_line
from retinue.core.redaction import redact
from retinue.repo import workspaces
from retinue.repo.services import missing_service
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.rules import changes_existing, matching

_EMPTY = (
    "the patch is empty, and the check passes without any change; "
    "if that is a valid result, set `allowEmpty: true` in the check"
)


class WholeSuite(Stage):
    """Every test and linter, on a patch or on the base. Then the base's version of changed tests.

    The patched code stays in place throughout, so one sandbox serves for both.
    """

    _own: Sequence[str] = ()  # the paths that the job's own work changes
    _applied_at = 0.0

    async def _prepare(self) -> None:
        args, patch = self._args, self._args.patch
        if patch is None:
            return
        changed = await workspaces.apply(self._sandbox, patch, self._blobs)
        if args.stage == "patch":
            await self._check_paths(changed, patch)
        # An install script that came with the patch must not do what the patch may not.
        if (touched := await self._install(changed)) and (why := await self._forbidden(touched)):
            raise Refused(f"through the install that it causes, {why}")
        await self._set_up(patch)
        self._applied_at = time.monotonic()

    async def _forbidden(
        self, changed: Sequence[str], allow: Sequence[str] | None = None
    ) -> str | None:
        check = self._check
        reason = await asyncio.to_thread(workspaces.forbidden, changed, check.protect, allow)
        if not reason and check.protect_existing:
            known = await parts.paths_with(self._sandbox, self._args.landed, self._blobs)
            reason = await asyncio.to_thread(
                changes_existing, changed, known, check.protect_existing
            )
        return reason

    async def _check_paths(self, changed: Sequence[str], patch: BlobRef) -> None:
        args, check = self._args, self._check
        since: dict[BlobRef | None, Sequence[str]] = {None: changed}
        for start in filter(None, {args.landed, self._start}):
            since[start] = await parts.changed_between(self._sandbox, start, patch, self._blobs)
        if reason := await self._forbidden(since[args.landed], check.allow):
            raise Refused(reason)
        self._own = since[self._start]
        tests = (project.command for project in check.all_projects)
        commands = "\n".join([*args.setup, *tests, *check.lint])
        config = await changed_runner_config(commands, self._own, self._versions)
        self._concerns += config_concern(config)

    async def _judge(self) -> CheckResult:
        args, on_base = self._args, self._args.stage == "base"
        run = await self._runs.whole("check", self._check)
        base = run.report if on_base else await self._base_report()
        earlier = await self._load(args.earlier.report if args.earlier else None)
        judged = await asyncio.to_thread(
            judge_run, run, base, earlier=earlier, without=await self._load(args.without)
        )
        report = judged.report and await self._blobs.put(judged.report.model_dump_json().encode())
        lint_failure, left_out = await self._lint()
        evidence = judged.evidence.model_copy(
            update={
                "report": report,
                "output": run.output if on_base else "",
                "flaky": _flaky_in(args.on_base, args.earlier, judged.evidence),
                "left_out_linters": left_out,
            }
        )
        verdict = judged.verdict
        if on_base:
            if run.exit_code != 0 and (hint := missing_service(run.output, self._services)):
                self._runs.warnings.append(hint)
                if isinstance(verdict, CheckFailed):
                    verdict = CheckFailed(failure=verdict.failure.after(f"{hint}; "))
            failed = run.report.having("failed") if run.report else not self._check.has_report
            may_pass = bool(failed) and run.exit_code not in (0, None, *CANNOT_RUN)
            return self._result(verdict, evidence, repeatable=may_pass)
        if self._is_empty() and not self._check.allow_empty:
            return await self._of_empty_patch(verdict, evidence, base)
        if lint_failure:
            both = _with_lint(verdict, lint_failure)
            return self._result(both, evidence, repeatable=judged.repeatable)
        if isinstance(verdict, CheckFailed):
            if run.exit_code == 0:  # after a failure, tests may be missing because the run ended
                self._raise_changed_tests(comparison.lost_tests(evidence.tests))
            return self._result(verdict, evidence, repeatable=judged.repeatable)
        return await self._after_passing(evidence, judged.report, base)

    async def _of_empty_patch(
        self, verdict: CheckPassed | CheckFailed, evidence: Evidence, base: JUnitReport | None
    ) -> CheckResult:
        """It is invalid. But if it passes every check, other items may have made its change."""
        if isinstance(verdict, CheckPassed) and self._start:
            verdict = (await self._after_passing(evidence, None, base)).judged
        if isinstance(verdict, CheckFailed):
            failure = verdict.failure.after("the patch is empty; ")
            return self._result(CheckFailed(failure=failure), evidence)
        unchanged = evidence.model_copy(update={"is_unchanged": bool(self._start)})
        return self._result(failed_check(_EMPTY), unchanged)

    def _is_empty(self) -> bool:
        args = self._args
        return bool(args.base and args.base.commit) and args.patch in (None, args.inherited)

    async def _lint(self) -> tuple[Failure | None, tuple[str, ...]]:
        """How the linters failed, and those that are left out.

        They run after the tests, since some of them rewrite files.
        """
        on_base = self._args.on_base
        left_out = on_base.left_out_linters if on_base else ()
        if on_base and self._args.stage == "base":  # only its tests are being repeated
            return None, left_out
        runs = {
            line: await self._runs.linter(f"lint-{number}", self._check, line)
            for number, line in enumerate(self._check.lint)
            if line not in left_out
        }
        failed = {line: run for line, run in runs.items() if run.exit_code != 0}
        if self._args.stage == "base" or not failed:
            return None, (*left_out, *failed)
        message = "; ".join(
            f"the linter `{one_line(line, 200)}` {run.ending}" for line, run in failed.items()
        )
        room = OUTPUT_END // len(failed)
        output = "\n\n".join(cut(f"$ {line}\n{run.output}", room) for line, run in failed.items())
        return Failure(kind="check", message=redact(message), output=redact(output)), left_out

    async def _after_passing(
        self, evidence: Evidence, whole: JUnitReport | None, base: JUnitReport | None
    ) -> CheckResult:
        args, check, lost = self._args, self._check, []
        for index, extra in enumerate(args.extra_checks):
            run = await self._run_extra(index, extra)
            judged = await asyncio.to_thread(judge_run, run, await self._load(extra.earlier))
            if isinstance(judged.verdict, CheckFailed):
                failure = judged.verdict.failure.after(f"the check {extra.name} failed; ")
                more = {"failed_check": index, "repeatable": judged.repeatable}
                return self._result(CheckFailed(failure=failure), evidence, **more)
            lost += comparison.lost_tests(judged.evidence.tests)
        compares = not args.proven and (check.has_report or args.reviewed)
        proves = bool(check.new_tests) and not (args.proven or self._is_empty())
        inline = await self._changed_inline_tests(self._own) if compares or proves else {}
        old, broken = await self._run_old_tests(inline, whole, base) if compares else (None, [])
        if old and whole and base:  # a name that came back with the old file does not vary
            results = comparison.compare(check, whole, comparison.aligned(base, whole, old.tests))
            if results.not_run.count:
                return self._result(failed_check(comparison.problems(results)[0]), evidence)
            lists = {"missing": results.missing, "wrongly_skipped": results.wrongly_skipped}
            tests = evidence.tests and evidence.tests.model_copy(update=lists)
            evidence = evidence.model_copy(update={"tests": tests})
        facts = [*comparison.lost_tests(evidence.tests), *lost, *broken]
        if args.reviewed and not (facts or args.proven):
            facts = await self._lost_assertions()
        self._raise_changed_tests(facts)
        needs_proof = proves and self._needs_proof(bool(inline), whole, base)
        return self._result(CheckPassed(), evidence, needs_proof=needs_proof)

    def _raise_changed_tests(self, facts: Sequence[str]) -> None:
        if facts:
            paths = test_files.among_tests(self._check, self._own)
            self._concerns.append(concern("changed-tests", "; ".join(dict.fromkeys(facts)), paths))

    async def _run_old_tests(
        self,
        inline: dict[str, tuple[bytes, bytes]],
        whole: JUnitReport | None,
        base: JUnitReport | None,
    ) -> tuple[JUnitReport | None, list[str]]:
        """Run the base's version of the changed tests. Returns its report, and what failed."""
        check = self._check
        paths = await self._restore_tests(inline)
        if not paths:
            return None, []
        wanted = {}
        for project in check.all_projects:
            if mine := test_files.paths_in(check, project, paths):
                files = test_files.runnable(check, project, mine, base or whole)
                wanted[project] = files if len(files) == len(mine) else []
        run = await self._runs.some("old-tests", check, wanted)
        what = f"the base's version of {some(paths)} fails on the patched code"
        if not (run.report and whole):
            return None, [what] if run.exit_code != 0 else await self._lost_from(paths)
        if failed := comparison.hidden_failures(run.report, whole):
            again = (await self._runs.some("old-tests-again", check, whole_projects(wanted))).report
            passed = set(comparison.aligned(again, run.report).having("passed") if again else ())
            failed = [name for name in failed if name not in passed]
        named = comparison.listed(comparison.names(failed))
        return run.report, [f"{what}: {named}"] if failed else []

    async def _lost_assertions(self) -> list[str]:
        """No run can show that a test was weakened, if its base version still passes."""
        tests = test_files.among_tests(self._check, self._own)
        known = set(
            await parts.paths_with(self._sandbox, self._start, self._blobs) if tests else ()
        )
        if known.isdisjoint(tests):
            return []
        read = sorted(tests, key=lambda path: path not in known)[:MOST_READ]
        paths = test_files.lost_assertions({path: await self._versions(path) for path in read})
        return [f"assertions of the base are changed or gone in {some(paths)}"] if paths else []

    async def _lost_from(self, paths: Sequence[str]) -> list[str]:
        """With no report, only the files' text can show that a test is gone or skipped."""
        versions = {path: await self._versions(path) for path in paths[:MOST_READ]}
        lost = [path for path, both in versions.items() if test_files.loses_tests(*both)]
        return [f"tests of the base are gone or skipped in {some(lost)}"] if lost else []

    async def _restore_tests(self, inline: dict[str, tuple[bytes, bytes]]) -> list[str]:
        """Put back the tests that the patch changed or deleted, and return their paths."""
        touched = test_files.among_tests(self._check, self._own)
        known = set(
            await parts.paths_with(self._sandbox, self._start, self._blobs) if touched else ()
        )
        existing = [path for path in touched if path in known]
        sources = {
            path: test_files.with_tests_of(after, before)
            for path, (before, after) in inline.items()
            if after and test_files.inline_tests(before)
        }
        if not (existing or sources):
            return []
        # Python takes a file of the same size and second for the one that it has compiled.
        await asyncio.sleep(self._applied_at + 1 - time.monotonic())
        if existing:
            added = [path for path in touched if path not in known]
            await parts.restore(self._sandbox, self._start, existing, added, self._blobs)
        for path, source in sources.items():
            await self._sandbox.write(path, source)
        return [*existing, *sources]

    def _needs_proof(
        self, has_inline: bool, whole: JUnitReport | None, base: JUnitReport | None
    ) -> bool:
        """Whether a run without the change can show anything. If not, this settles the proof."""
        args, check = self._args, self._check
        if has_inline or matching(self._own, check.new_tests):
            return True
        if command_may_prove(args) and not base:
            return self._start is not None  # otherwise the base has shown that the command fails
        if args.reviewed and (mended_tests(whole, base) or own_checks(args)):
            return True
        self._concerns.append(no_test_concern(check))
        return False


def _flaky_in(*runs: BaseCheck | Evidence | None) -> TestNames:
    return comparison.names(dict.fromkeys(name for run in runs if run for name in run.flaky.first))


def _with_lint(verdict: CheckPassed | CheckFailed, lint: Failure) -> CheckFailed:
    if isinstance(verdict, CheckPassed):
        return CheckFailed(failure=lint)
    tests = verdict.failure
    output = "\n\n".join(cut(each.output, OUTPUT_END // 2) for each in (tests, lint))
    return failed_check(f"{tests.message}; {lint.message}", output)
