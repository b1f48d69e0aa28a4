"""The command check: apply the patch in a fresh sandbox, and run the tests and linters there."""

import asyncio
import time
from collections.abc import Sequence

import structlog

from retinue.checks import comparison, test_files
from retinue.checks.junit import JUnitReport
from retinue.checks.patch_concerns import concern, config_concern
from retinue.checks.runner_config import changed_runner_config
from retinue.checks.runs import Runs
from retinue.checks.verdicts import OUTPUT_END, CommandRun, judge_run
from retinue.core.graph.models.check import CommandCheck, Project
from retinue.core.payloads.checks import (
    CANNOT_RUN,
    BaseCheck,
    CheckCommandInput,
    CheckFailed,
    CheckPassed,
    CheckResult,
    Evidence,
    ExtraCheck,
    TestNames,
    failed_check,
)
from retinue.core.records.concerns import Concern
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut, one_line
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.repo import workspaces
from retinue.repo.install.patches import reinstall
from retinue.repo.services import missing_service
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError, some
from retinue.repo.workspaces.rules import changes_existing, matching

_EMPTY = (
    "the patch is empty, and the check passes without any change; "
    "if that is a valid result, set `allowEmpty: true` in the check"
)
_MOST_READ = 50  # files whose text is searched for tests

log = structlog.get_logger()


async def run_check_command(args: CheckCommandInput) -> CheckResult:
    stage = _Proof(args) if args.stage == "new-tests" else _WholeSuite(args)
    result = await stage.run()
    log.info("output checked", valid=result.verdict.valid, stage=args.stage)
    return result


class _Refused(Exception):
    """The patch is invalid whatever the command would do."""


class _Stage:
    """One stage of a check, in a sandbox that has the base and the services."""

    def __init__(self, args: CheckCommandInput) -> None:
        host = current_host()
        self._args, self._check = args, args.check
        self._start = args.inherited or args.landed  # the tree without this job's own work
        self._sandbox, self._blobs = host.sandbox(args.box), host.blobs
        self._log = CommandLog()
        self._services = args.base.services if args.base else ()
        self._runs = Runs(args.box, self._services, self._log)
        self._concerns: list[Concern] = []

    async def run(self) -> CheckResult:
        try:
            await self._prepare()
        except CommandFailed as error:
            return self._result(CheckFailed(failure=error.failure), None)
        except (_Refused, WorkspaceError) as error:
            return self._result(failed_check(cut(redact(str(error)), OUTPUT_END)), None)
        return await self._judge()

    async def _prepare(self) -> None:
        raise NotImplementedError

    async def _judge(self) -> CheckResult:
        raise NotImplementedError

    async def _install(self, changed: Sequence[str]) -> Sequence[str]:
        """Install again if these files call for it. Returns the files that this changed."""
        installed = await reinstall(self._args.box, self._args.base, changed, self._log)
        self._runs.warnings += installed.warnings
        if installed.failure:
            raise CommandFailed(installed.failure)
        return installed.changed

    async def _set_up(self, patch: BlobRef | None) -> None:
        """Run the setup on the patched files, so that what it builds or copies has the patch."""
        if self._args.setup:
            await self._runs.setup(self._args.setup)
            if patch:  # what is checked is what is delivered, whatever the setup wrote
                await workspaces.apply(self._sandbox, patch, self._blobs, again=True)

    async def _run_extra(self, index: int, extra: ExtraCheck) -> CommandRun:
        forgotten = extra.may_fail == "base" and not extra.earlier  # a batch keeps only so many
        check = CommandCheck(
            command=extra.command,
            junit=extra.junit,
            folder=self._check.folder if extra.of_graph else ".",
            may_fail=("*",) if forgotten else extra.may_fail,
            must_pass=extra.must_pass,
            timeout_ms=self._check.timeout_ms,
        )
        return await self._runs.whole(f"check-{index}", check, extra.env)

    async def _versions(self, path: str) -> tuple[bytes, bytes]:
        """A file before and after the job's own work."""
        before, after = (
            parts.file_with(self._sandbox, patch, path, self._blobs)
            for patch in (self._start, self._args.patch)
        )
        return await asyncio.gather(before, after)

    async def _changed_inline_tests(self, own: Sequence[str]) -> dict[str, tuple[bytes, bytes]]:
        """Both versions of each source file whose own tests were changed."""
        rust = [path for path in own if path.endswith(".rs")]
        sources = sorted(set(rust) - set(test_files.among_tests(self._check, rust)))
        versions = {path: await self._versions(path) for path in sources[:_MOST_READ]}
        return {
            path: (before, after)
            for path, (before, after) in versions.items()
            if test_files.inline_tests(before) != test_files.inline_tests(after)
        }

    async def _load(self, report: BlobRef | None) -> JUnitReport | None:
        return JUnitReport.model_validate_json(await self._blobs.get(report)) if report else None

    async def _base_report(self) -> JUnitReport | None:
        return await self._load(self._args.on_base.report if self._args.on_base else None)

    def _result(
        self, verdict: CheckPassed | CheckFailed, evidence: Evidence | None, **more: object
    ) -> CheckResult:
        return CheckResult(
            verdict=Verdict(verdict.valid, verdict.reason),
            failure=verdict.failure if isinstance(verdict, CheckFailed) else None,
            warnings=tuple(self._runs.warnings),
            stage=self._args.stage,
            evidence=evidence,
            concerns=tuple(self._concerns),
            log=self._log.last_page,
        ).model_copy(update=more)


class _WholeSuite(_Stage):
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
            raise _Refused(f"through the install that it causes, {why}")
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
            raise _Refused(reason)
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
            again = (await self._runs.some("old-tests-again", check, _entire(wanted))).report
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
        read = sorted(tests, key=lambda path: path not in known)[:_MOST_READ]
        paths = test_files.lost_assertions({path: await self._versions(path) for path in read})
        return [f"assertions of the base are changed or gone in {some(paths)}"] if paths else []

    async def _lost_from(self, paths: Sequence[str]) -> list[str]:
        """With no report, only the files' text can show that a test is gone or skipped."""
        versions = {path: await self._versions(path) for path in paths[:_MOST_READ]}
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
        if _command_may_prove(args) and not base:
            return self._start is not None  # otherwise the base has shown that the command fails
        if args.reviewed and (_mended(whole, base) or _own_checks(args)):
            return True
        self._concerns.append(_no_test(check))
        return False


class _Proof(_Stage):
    """The patch's tests without the rest of it. The stage passes if one of them fails."""

    _touched: Sequence[str] = ()  # the test files, and their data
    _unloadable: Sequence[str] = ()  # new source files with tests of their own

    async def _prepare(self) -> None:
        args, sandbox, blobs = self._args, self._sandbox, self._blobs
        if args.patch is None:
            return
        own = await parts.changed_between(sandbox, self._start, args.patch, blobs)
        part = await parts.select_part(
            sandbox, args.patch, self._check.new_tests, blobs, start=self._start
        )
        if patch := part or self._start:
            await self._install(await workspaces.apply(sandbox, patch, blobs))
        self._touched = matching(own, self._check.new_tests)
        inline = await self._changed_inline_tests(own)
        for path, (before, after) in inline.items():
            if before:
                await sandbox.write(path, test_files.with_tests_of(before, after))
                self._touched = [*self._touched, path]
            else:
                self._unloadable = [*self._unloadable, path]
        try:
            await self._set_up(None if inline else patch)
        except CommandFailed:  # as when it compiles the tests
            message = "the setup fails with only the patch's tests, so they may assert nothing"
            self._concerns.append(concern("weak-proof", message, self._touched))
            raise

    async def _judge(self) -> CheckResult:
        args, check = self._args, self._check
        whole, base = await self._load(args.whole_report), await self._base_report()
        failing, unloaded, proved = list[str](), list[str](), False
        if whole:
            failing, unloaded = await self._failing_tests(whole, base)
        elif self._touched or _command_may_prove(args):
            proved = (await self._runs.whole("check", check)).exit_code != 0
        for index, extra in _own_checks(args) if args.reviewed else ():
            proved = proved or bool(failing) or (await self._run_extra(index, extra)).exit_code != 0
        shown = comparison.names(failing or unloaded)
        evidence = Evidence(new_tests=shown if whole else None)
        if failing or proved:
            return self._result(CheckPassed(), evidence)
        if unloaded or self._unloadable:
            tests = comparison.listed(shown) or f"those in {some(self._unloadable)}"
            message = (
                "the only tests that fail without the change cannot be loaded without it, so they "
                f"may assert nothing about it: {tests}"
            )
            self._concerns.append(concern("weak-proof", message, self._touched))
            return self._result(CheckPassed(), evidence)
        message = (
            f"no test in {', '.join(check.new_tests)} fails without the rest of the change and "
            "passes with it, so nothing shows that the change works"
        )
        found = concern("no-proof", message, self._touched) if self._touched else _no_test(check)
        self._concerns.append(found)
        return self._result(failed_check(found.message), evidence)

    async def _failing_tests(
        self, whole: JUnitReport, base: JUnitReport | None
    ) -> tuple[list[str], list[str]]:
        """Try the test files that are known by name, and whole projects only if that fails."""
        first, second = await self._plans(whole, base)
        old = comparison.aligned(base, whole).tests if base else {}
        for name, wanted in {"proof": first, "proof-whole": second}.items():
            failing, unloaded = await self._try(name, wanted, whole, base)
            if failing and all(test in old for test in failing) and all(wanted.values()):
                again, _ = await self._try(f"{name}-again", _entire(wanted), whole, base)
                failing = [test for test in failing if test in again]
            if failing or unloaded:
                return failing, unloaded
        return [], []

    async def _plans(
        self, whole: JUnitReport, base: JUnitReport | None
    ) -> tuple[dict[Project, list[str]], dict[Project, list[str]]]:
        check, mended = self._check, _mended(whole, base) if self._args.reviewed else []
        if not (self._touched or mended):
            return {}, {}
        present = set(await parts.paths_with(self._sandbox, self._args.patch, self._blobs))
        by_name, entire = dict[Project, list[str]](), dict[Project, list[str]]()
        for project in check.all_projects:
            mine = [p for p in test_files.paths_in(check, project, self._touched) if p in present]
            prefix = test_files.name_prefix(check, project)
            tests = [name for name in mended if name.startswith(prefix)]
            owners = test_files.files_of(check, project, tests, present)
            paths = sorted({*mine, *owners})
            if files := test_files.runnable(check, project, paths, whole):
                by_name[project] = files
            if len(files) < len(paths) or (tests and not owners):
                entire[project] = []
        return by_name, entire

    async def _try(
        self,
        name: str,
        wanted: dict[Project, list[str]],
        whole: JUnitReport,
        base: JUnitReport | None,
    ) -> tuple[list[str], list[str]]:
        if not wanted:
            return [], []
        run = await self._runs.some(name, self._check, wanted)
        alone = run.report or (JUnitReport() if run.exit_code == 0 else None)
        any_test = self._args.reviewed
        return await asyncio.to_thread(
            comparison.failing_without_the_fix, whole, alone, base, any_test=any_test
        )


def _entire(wanted: dict[Project, list[str]]) -> dict[Project, list[str]]:
    """For a repeat: an old test may have failed by chance, or because it needs other files."""
    return {project: [] for project in wanted}


def _no_test(check: CommandCheck) -> Concern:
    where = ", ".join(check.new_tests)
    return concern("no-proof", f"the patch adds no test: it changes nothing in {where}")


def _mended(whole: JUnitReport | None, base: JUnitReport | None) -> list[str]:
    """The entries that failed on the base, and do not fail with the patch."""
    if not (whole and base):
        return []
    failed = comparison.aligned(base, whole).having("failed")
    return [name for name in failed if whole.tests.get(name) != "failed"]


def _command_may_prove(args: CheckCommandInput) -> bool:
    return args.reviewed and args.on_base is not None and not args.on_base.valid


def _own_checks(args: CheckCommandInput) -> list[tuple[int, ExtraCheck]]:
    """The commands that came with the task, as a batch item's `check` does."""
    return [(n, extra) for n, extra in enumerate(args.extra_checks) if not extra.of_graph]


def _flaky_in(*runs: BaseCheck | Evidence | None) -> TestNames:
    return comparison.names(dict.fromkeys(name for run in runs if run for name in run.flaky.first))


def _with_lint(verdict: CheckPassed | CheckFailed, lint: Failure) -> CheckFailed:
    if isinstance(verdict, CheckPassed):
        return CheckFailed(failure=lint)
    tests = verdict.failure
    output = "\n\n".join(cut(each.output, OUTPUT_END // 2) for each in (tests, lint))
    return failed_check(f"{tests.message}; {lint.message}", output)
