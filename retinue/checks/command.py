"""The command check: apply the patch in a fresh sandbox, and run the command there."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

import structlog

from retinue.checks.junit import BadReport, JUnitReport, parse_report
from retinue.checks.runner_config import changed_runner_config
from retinue.checks.verdicts import CommandRun, judge_new_tests, judge_run, new_tests_warnings
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.checks import (
    CheckCommandInput,
    CheckFailed,
    CheckPassed,
    CheckResult,
    Evidence,
    ExtraCheck,
    failed_check,
)
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.repo import workspaces
from retinue.repo.install.patches import reinstall
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError, some
from retinue.repo.workspaces.rules import changes_existing
from retinue.sandboxes.protocol import Command

REPORT_LIMIT = 64 << 20

_OUTPUT_END = 6_000
_EMPTY = (
    "the patch is empty, and the check passes without any change; "
    "if that is a valid result, set `allowEmpty: true` in the check"
)

log = structlog.get_logger()


async def run_check_command(args: CheckCommandInput) -> CheckResult:
    result = await _CommandCheck(args).run()
    log.info("output checked", valid=result.verdict.valid, stage=args.stage)
    return result


class _Refused(Exception):
    """The patch is invalid whatever the command would do."""


class _CommandCheck:
    """One stage of a check, in a sandbox that has the base and the setup."""

    def __init__(self, args: CheckCommandInput) -> None:
        host = current_host()
        self._args, self._check = args, args.check
        self._sandbox, self._blobs = host.sandbox(args.box), host.blobs
        self._log = CommandLog()
        self._warnings: list[str] = []

    async def run(self) -> CheckResult:
        try:
            await self._apply_patch()
        except CommandFailed as error:
            return self._result(CheckFailed(failure=error.failure), None)
        except (_Refused, WorkspaceError) as error:
            return self._result(failed_check(cut(redact(str(error)), _OUTPUT_END)), None)
        verdict, evidence = await self._judge(await self._run_check("check", self._check, {}))
        for index, extra in enumerate(self._args.extra_checks if verdict.valid else ()):
            if failure := await self._extra_failure(f"check-{index}", extra):
                result = self._result(CheckFailed(failure=failure), evidence)
                return result.model_copy(update={"failed_check": index})
        return self._result(verdict, evidence)

    async def _apply_patch(self) -> None:
        args, check, patch = self._args, self._check, self._args.patch
        if args.stage == "new-tests":
            patch = patch and await parts.select_part(
                self._sandbox, patch, check.new_tests, self._blobs, start=args.inherited
            )
            if patch is None:
                where = ", ".join(check.new_tests)
                raise _Refused(
                    f"the patch adds no test: it changes nothing in `newTests` ({where})"
                )
        if patch is None:
            return
        changed = await workspaces.apply(self._sandbox, patch, self._blobs)
        if args.stage == "patch":
            await self._check_paths(changed, patch)
        installed = await reinstall(args.box, args.base, changed, self._log)
        self._warnings += installed.warnings
        if installed.failure:
            raise CommandFailed(installed.failure)
        # An install script that came with the patch must not do what the patch may not.
        if installed.changed and (reason := await self._forbidden(installed.changed, None)):
            raise _Refused(f"through the install that it causes, {reason}")

    async def _forbidden(self, changed: Sequence[str], allow: Sequence[str] | None) -> str | None:
        check = self._check
        reason = await asyncio.to_thread(workspaces.forbidden, changed, check.protect, allow)
        if not reason and check.protect_existing:
            known = await parts.paths_with(self._sandbox, self._args.landed, self._blobs)
            reason = await asyncio.to_thread(
                changes_existing, changed, known, check.protect_existing
            )
        return reason

    async def _check_paths(self, changed: Sequence[str], patch: BlobRef) -> None:
        check, landed = self._check, self._args.landed
        if landed and (check.protect or check.protect_existing or check.allow is not None):
            changed = await parts.changed_between(self._sandbox, landed, patch, self._blobs)
        if reason := await self._forbidden(changed, check.allow):
            raise _Refused(reason)
        if config := await changed_runner_config(check.command, changed, self._versions):
            self._warnings.append(f"the patch changes how tests are run, in {some(config)}")

    async def _versions(self, path: str) -> tuple[bytes, bytes]:
        before = await parts.base_file(self._sandbox, path)
        try:
            return before, await self._sandbox.read(path, limit=1 << 20)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
            return before, b""

    async def _extra_failure(self, name: str, extra: ExtraCheck) -> Failure | None:
        keys = {key: getattr(extra, key) for key in ("command", "junit", "may_fail", "must_pass")}
        earlier = await self._load(extra.earlier)
        if extra.may_fail == "base" and earlier is None:  # a batch keeps only so many reports
            keys["may_fail"] = ("*",)
        run = await self._run_check(name, self._check.model_copy(update=keys), extra.env)
        verdict, _ = await asyncio.to_thread(judge_run, run, earlier)
        if isinstance(verdict, CheckPassed):
            return None
        return verdict.failure.after(f"the check {extra.name} failed; ")

    async def _run_check(
        self, name: str, check: CommandCheck, env: Mapping[str, str]
    ) -> CommandRun:
        junit = check.junit
        # A report that came with the patch, or from setup, must not count.
        prefix = ("sh", "-c", 'rm -f -- "$0" 2>&1 && exec "$@"', junit) if junit else ()
        run = await self._run(name, check, env=env, prefix=prefix)
        try:
            return replace(run, report=await self._read_report(junit)) if junit else run
        except BadReport as problem:
            return replace(run, report_problem=f"the JUnit report {junit} {problem}")

    async def _run(
        self, name: str, check: CommandCheck, *, env: Mapping[str, str], prefix: Sequence[str]
    ) -> CommandRun:
        line = check.command
        argv = (*prefix, "sh", "-c", f"exec 2>&1\n{line}")
        async with egress_for(self._args.box) as egress:
            command = Command(argv=argv, env={**egress.env, **env}, timeout=check.timeout_ms / 1000)
            done = await self._log.run(
                self._sandbox, command, name=name, label="check", shown=line, keep=_OUTPUT_END
            )
        output = redact((done.stdout + done.stderr).decode(errors="replace")).strip()
        exit_code = None if done.timed_out else done.exit_code
        if exit_code != 0:
            egress.read(output)
        self._warnings += egress.warnings
        return CommandRun(check, exit_code, output)

    async def _read_report(self, path: str) -> JUnitReport:
        try:
            xml = await self._sandbox.read(path, limit=REPORT_LIMIT + 1)
        except (FileNotFoundError, NotADirectoryError):
            raise BadReport("was not written") from None
        except (IsADirectoryError, PermissionError) as error:
            raise BadReport(f"cannot be read: {error.strerror}") from None
        if len(xml) > REPORT_LIMIT:
            raise BadReport(f"is over the limit of {REPORT_LIMIT >> 20} MiB")
        return await asyncio.to_thread(parse_report, xml)

    async def _judge(self, run: CommandRun) -> tuple[CheckPassed | CheckFailed, Evidence]:
        args = self._args
        base = await self._load(args.on_base.report if args.on_base else None)
        if args.stage == "new-tests":
            self._warnings += new_tests_warnings(self._check, args.on_base)
            whole = await self._load(args.whole_report)
            return await asyncio.to_thread(judge_new_tests, run, whole, base)
        on_base = args.stage == "base"
        verdict, evidence = await asyncio.to_thread(judge_run, run, run.report if on_base else base)
        has_repo = args.base is not None and args.base.commit is not None
        empty = has_repo and not on_base and args.patch in (None, args.inherited)
        if empty and not self._check.allow_empty:
            if isinstance(verdict, CheckPassed):
                verdict = failed_check(_EMPTY)
            else:
                verdict = CheckFailed(failure=verdict.failure.after("the patch is empty; "))
        report = run.report and await self._blobs.put(run.report.model_dump_json().encode())
        kept = {"report": report, "output": run.output if on_base else ""}
        return verdict, evidence.model_copy(update=kept)

    async def _load(self, report: BlobRef | None) -> JUnitReport | None:
        return JUnitReport.model_validate_json(await self._blobs.get(report)) if report else None

    def _result(self, verdict: CheckPassed | CheckFailed, evidence: Evidence | None) -> CheckResult:
        return CheckResult(
            verdict=Verdict(verdict.valid, verdict.reason),
            failure=verdict.failure if isinstance(verdict, CheckFailed) else None,
            warnings=tuple(self._warnings),
            stage=self._args.stage,
            evidence=evidence,
            log=self._log.last_page,
        )
