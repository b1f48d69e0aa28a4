"""The second stage of a command check: do the patch's tests fail without the rest of it?"""

import asyncio
from collections.abc import Sequence

from retinue.checks import comparison, test_files
from retinue.checks.junit import JUnitReport
from retinue.checks.patch_concerns import concern
from retinue.checks.stage import Stage, whole_projects
from retinue.core.graph.models.check import CommandCheck, Project
from retinue.core.payloads.checks import (
    CheckCommandInput,
    CheckPassed,
    CheckResult,
    Evidence,
    ExtraCheck,
    failed_check,
)
from retinue.core.records.concerns import Concern
from retinue.repo import workspaces
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.base import CommandFailed, some
from retinue.repo.workspaces.rules import matching


class Proof(Stage):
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
        elif self._touched or command_may_prove(args):
            proved = (await self._runs.whole("check", check)).exit_code != 0
        for index, extra in own_checks(args) if args.reviewed else ():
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
        found = no_test_concern(check)
        if self._touched:
            found = concern("no-proof", message, self._touched)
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
                again, _ = await self._try(f"{name}-again", whole_projects(wanted), whole, base)
                failing = [test for test in failing if test in again]
            if failing or unloaded:
                return failing, unloaded
        return [], []

    async def _plans(
        self, whole: JUnitReport, base: JUnitReport | None
    ) -> tuple[dict[Project, list[str]], dict[Project, list[str]]]:
        check, mended = self._check, mended_tests(whole, base) if self._args.reviewed else []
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


def no_test_concern(check: CommandCheck) -> Concern:
    where = ", ".join(check.new_tests)
    return concern("no-proof", f"the patch adds no test: it changes nothing in {where}")


def mended_tests(whole: JUnitReport | None, base: JUnitReport | None) -> list[str]:
    """The entries that failed on the base, and do not fail with the patch."""
    if not (whole and base):
        return []
    failed = comparison.aligned(base, whole).having("failed")
    return [name for name in failed if whole.tests.get(name) != "failed"]


def command_may_prove(args: CheckCommandInput) -> bool:
    return args.reviewed and args.on_base is not None and not args.on_base.valid


def own_checks(args: CheckCommandInput) -> list[tuple[int, ExtraCheck]]:
    """The commands that came with the task, as a batch item's `check` does."""
    return [(n, extra) for n, extra in enumerate(args.extra_checks) if not extra.of_graph]
