"""What the stages of a command check share. Each runs in a fresh sandbox."""

import asyncio
from collections.abc import Sequence

from retinue.checks import test_files
from retinue.checks.junit import JUnitReport
from retinue.checks.runs import Runs
from retinue.checks.verdicts import OUTPUT_END, CommandRun
from retinue.core.graph.models.check import CommandCheck, Project
from retinue.core.payloads.checks import (
    CheckCommandInput,
    CheckFailed,
    CheckPassed,
    CheckResult,
    Evidence,
    ExtraCheck,
    failed_check,
)
from retinue.core.records.concerns import Concern
from retinue.core.records.outcome import Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.repo import workspaces
from retinue.repo.install.patches import reinstall
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError

MOST_READ = 50  # files whose text is searched for tests


class Refused(Exception):
    """The patch is invalid whatever the command would do."""


class Stage:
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
        except (Refused, WorkspaceError) as error:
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
        versions = {path: await self._versions(path) for path in sources[:MOST_READ]}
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


def whole_projects(wanted: dict[Project, list[str]]) -> dict[Project, list[str]]:
    """For a repeat: an old test may have failed by chance, or because it needs other files."""
    return {project: [] for project in wanted}
