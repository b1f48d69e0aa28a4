"""Running a check's tests and linters in its sandbox."""

from asyncio import to_thread
from collections.abc import Mapping, Sequence
from dataclasses import replace

from retinue.checks import test_files
from retinue.checks.junit import BadReport, JUnitReport, parse_report
from retinue.checks.verdicts import CommandRun, combined, without_progress
from retinue.core.graph.models.check import FILES, CommandCheck, Project
from retinue.core.graph.models.service import Service
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.repo.services import stopped_service
from retinue.repo.workspaces.base import CommandFailed
from retinue.repo.workspaces.steps import run_commands
from retinue.sandboxes.protocol import Command

REPORT_LIMIT = 64 << 20

_KEPT_OUTPUT = 200_000  # from which progress lines are dropped
# A report that came with the patch, or from setup, must not count. Each run's report is copied,
# since a retry of the activity reads it again, after later runs may have replaced it.
_IN_PROJECT = """
folder=$1 report=$2 copy=$3
shift 3
cd -- "./$folder" 2>&1 || exit 127
[ -n "$report" ] || exec "$@"
rm -f -- "$report" 2>&1 || exit
"$@"
status=$?
cp -- "$report" "$copy" 2>/dev/null
exit $status
"""
# Linters such as pre-commit see only the files that git tracks.
_TRACK_NEW_FILES = "git add --all --intent-to-add >/dev/null 2>&1\n"


class ServiceStopped(CommandFailed):
    """A server died under the tests, so their failure says nothing about the patch."""


class Runs:
    """Each command has a name, under which it runs once however often the activity is tried."""

    def __init__(self, box: SandboxRef, services: Sequence[Service], log: CommandLog) -> None:
        self._box, self._services, self._log = box, services, log
        self._sandbox = current_host().sandbox(box)
        self.warnings: list[str] = []

    async def whole(
        self, name: str, check: CommandCheck, env: Mapping[str, str] | None = None
    ) -> CommandRun:
        """Every test of every project."""
        runs = [
            (project, await self._tests(f"{name}-p{n}" if n else name, check, project, (), env))
            for n, project in enumerate(check.all_projects)
        ]
        return combined(check, runs)

    async def some(
        self, name: str, check: CommandCheck, wanted: Mapping[Project, Sequence[str]]
    ) -> CommandRun:
        """These projects' test files. A project with an empty list runs whole."""
        runs = []
        for n, (project, files) in enumerate(wanted.items()):
            run = await self._tests(f"{name}-p{n}", check, project, files)
            if files and run.report is None and run.exit_code is not None:
                # `filesCommand` itself may be wrong, which must not pass for a failed test.
                run = await self._tests(f"{name}-all-{n}", check, project, ())
            runs.append((project, run))
        return combined(check, runs)

    async def setup(self, commands: Sequence[str]) -> None:
        """Raises `CommandFailed`."""
        async with egress_for(self._box) as egress:
            try:
                await run_commands(
                    self._sandbox,
                    "setup",
                    commands,
                    env=egress.env,
                    timeout=self._box.lifetime,
                    log=self._log,
                )
            finally:
                self.warnings += egress.warnings

    async def linter(self, name: str, check: CommandCheck, line: str) -> CommandRun:
        argv = ("sh", "-c", f"exec 2>&1\n{_TRACK_NEW_FILES}{line}")
        return await self._run(name, check, argv, "lint", line, None)

    async def _tests(
        self,
        name: str,
        check: CommandCheck,
        project: Project,
        files: Sequence[str],
        env: Mapping[str, str] | None = None,
    ) -> CommandRun:
        line = shown = project.command
        arguments = test_files.as_arguments(project, files)
        if files and project.files_command:
            line = project.files_command.replace(FILES, '"$@"')
            shown = project.files_command.replace(FILES, " ".join(arguments))
        copy = f"{self._sandbox.info.home}/.retinue-{name}.xml"
        place = ("sh", "-c", _IN_PROJECT, "sh", project.folder, project.junit or "", copy)
        argv = (*place, "sh", "-c", f"exec 2>&1\n{line}", "sh", *arguments)
        run = await self._run(name, check, argv, "check", shown, env)
        if run.exit_code != 0 and (down := await stopped_service(self._sandbox, self._services)):
            raise ServiceStopped(down)
        try:
            return replace(run, report=await self._read_report(copy)) if project.junit else run
        except BadReport as problem:
            return replace(run, report_problem=f"the JUnit report {project.junit} {problem}")

    async def _run(
        self,
        name: str,
        check: CommandCheck,
        argv: Sequence[str],
        label: str,
        shown: str,
        env: Mapping[str, str] | None,
    ) -> CommandRun:
        async with egress_for(self._box) as egress:
            timeout = check.timeout_ms / 1000
            command = Command(argv=argv, env={**egress.env, **(env or {})}, timeout=timeout)
            done = await self._log.run(
                self._sandbox, command, name=name, label=label, shown=shown, keep=_KEPT_OUTPUT
            )
        output = redact((done.stdout + done.stderr).decode(errors="replace")).strip()
        exit_code = None if done.timed_out else done.exit_code
        if exit_code != 0:
            egress.read(output)
        self.warnings += egress.warnings
        return CommandRun(check, exit_code, without_progress(output))

    async def _read_report(self, path: str) -> JUnitReport:
        try:
            xml = await self._sandbox.read(path, limit=REPORT_LIMIT + 1)
        except (FileNotFoundError, NotADirectoryError):
            raise BadReport("was not written") from None
        except (IsADirectoryError, PermissionError) as error:
            raise BadReport(f"cannot be read: {error.strerror}") from None
        if len(xml) > REPORT_LIMIT:
            raise BadReport(f"is over the limit of {REPORT_LIMIT >> 20} MiB")
        return await to_thread(parse_report, xml)
