"""What a patch means for the installed environment: it may change an input, or replace a file."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.core.graph.models.secrets import SecretRef
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.tools import SandboxToolInput, SandboxToolResult
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure
from retinue.host.agents.command_log import CommandLog
from retinue.host.bridge.egress_proxy import ProxyOptions
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.repo.install.commands import run_install
from retinue.repo.install.steps import changed_since, current_tree, installed_folders
from retinue.repo.services import restart_services
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError, failure_of, some
from retinue.repo.workspaces.inputs import MANIFESTS
from retinue.repo.workspaces.rules import matching

_NOT_REACHED = "an install over a patch reaches only the hosts that the install on the base reached"


@dataclass(frozen=True)
class Reinstalled:
    failure: Failure | None = None  # why the patch cannot be used
    warnings: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # the files that the install changed, other than its inputs

    @property
    def error(self) -> str | None:
        return self.failure.reason if self.failure else None


async def reinstall(
    box: SandboxRef,
    base: Base | None,
    changed: Sequence[str],
    log: CommandLog,
    *,
    for_agent: bool = False,
) -> Reinstalled:
    """Bring a sandbox up to date with the patch that was just applied, which changes `changed`.

    The install runs again if the patch changes one of its inputs, and a service starts again if it
    runs the project's code.
    """
    if base is None:
        return Reinstalled()
    sandbox, installed = current_host().sandbox(box), Reinstalled()
    if base.environment:
        folders = await installed_folders(sandbox)
        if replaced := [path for path in changed if path.startswith(folders)]:
            message = f"the patch changes {some(replaced)}, which workspace.install provides"
            return Reinstalled(Failure(kind="check", message=message))
        inputs = await asyncio.to_thread(matching, changed, _input_patterns(base))
        if inputs and base.environment.install.run:
            cause = f"the patch changes {some(inputs)}, so the install ran again"
            await log.note(
                "install", f"The patch changes {some(inputs)}, so the install runs again."
            )
            installed = await _install_again(box, base, log, cause=cause, for_agent=for_agent)
    try:
        if not installed.failure:
            await restart_services(sandbox, base.services, log)
    except CommandFailed as error:
        failure = error.failure.after("with the patch, ").model_copy(update={"kind": "check"})
        return Reinstalled(failure, installed.warnings)
    return installed


async def install_for_agent(args: SandboxToolInput) -> SandboxToolResult:
    """The tool `install_dependencies`: the install that a check would run on the agent's files."""
    base = args.base
    if not (base and base.environment and base.environment.install.run):
        text = "This workspace has no install commands, so nothing can be installed."
        return SandboxToolResult(text=text, is_error=True)
    cause, suffix = "the install ran again", f"-{args.call.id}"
    try:
        done = await _install_again(
            args.box, base, CommandLog(), cause=cause, for_agent=True, suffix=suffix
        )
    except WorkspaceError as error:  # the agent can damage what the steps need
        done = Reinstalled(failure_of(error))
    changed = f" It also changed {some(done.changed, 20)}." if done.changed else ""
    text = "\n".join([done.error or f"The dependencies are installed.{changed}", *done.warnings])
    return SandboxToolResult(text=text, is_error=done.failure is not None, warnings=done.warnings)


def _input_patterns(base: Base) -> Sequence[str]:
    """The usual manifests count too, unless `inputs` is set and each of its patterns is right."""
    assert base.environment is not None
    listed = base.environment.install.inputs
    return listed if listed is not None and base.inputs else (*MANIFESTS, *(listed or ()))


async def _install_again(
    box: SandboxRef, base: Base, log: CommandLog, *, cause: str, for_agent: bool, suffix: str = ""
) -> Reinstalled:
    """Run the install over the workspace as it is now. `cause` begins the message of a failure.

    This runs the worker's code, so it has less access than the first install, and is not cached.
    A sandbox that an agent works in never gets a secret.
    """
    assert base.environment is not None
    install, sandbox = base.environment.install, current_host().sandbox(box)
    if sandbox.provider.capabilities.proxied:
        reached = EgressPolicy(mode="strict", allow_domains=base.environment.hosts)
        box = box.model_copy(update={"egress": reached})
    before = await current_tree(sandbox, suffix)
    secrets = install.secrets_on_patch and not for_agent
    async with egress_for(box, ProxyOptions(refusal=_NOT_REACHED, upstream=True)) as egress:
        try:
            await run_install(box, install, egress, log, secrets=secrets, suffix=suffix)
        except WorkspaceError as error:
            withheld = not secrets and any(isinstance(v, SecretRef) for v in install.env.values())
            how = " without its secrets (see workspace.install.secretsOnPatch)" if withheld else ""
            return Reinstalled(failure_of(error).after(f"{cause}{how}: "), egress.warnings)
    touched = await changed_since(sandbox, before, suffix)
    inputs = await asyncio.to_thread(matching, touched, _input_patterns(base))
    return Reinstalled(warnings=egress.warnings, changed=tuple(sorted({*touched} - {*inputs})))
