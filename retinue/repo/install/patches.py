"""What a patch means for the installed environment: it may change an input, or replace a file."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.core.graph.models.secrets import SecretRef
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure
from retinue.host.agents.command_log import CommandLog
from retinue.host.bridge.egress_proxy import ProxyOptions
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.repo.install.commands import run_install
from retinue.repo.install.steps import changed_since, current_tree, installed_folders
from retinue.repo.workspaces.base import WorkspaceError, failure_of, some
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
    """After a patch is applied, run the install again if `changed` has one of its inputs.

    This runs the worker's code, so it has less access than the first install, and is not cached.
    A sandbox that an agent will work in never gets a secret.
    """
    if base is None or base.environment is None:
        return Reinstalled()
    install, sandbox = base.environment.install, current_host().sandbox(box)
    folders = await installed_folders(sandbox)
    if replaced := [path for path in changed if path.startswith(folders)]:
        message = f"the patch changes {some(replaced)}, which workspace.install provides"
        return Reinstalled(Failure(kind="check", message=message))
    patterns = MANIFESTS if install.inputs is None else install.inputs
    inputs = await asyncio.to_thread(matching, changed, patterns)
    if not (inputs and install.run):
        return Reinstalled()
    await log.note("install", f"The patch changes {some(inputs)}, so the install runs again.")
    if sandbox.provider.capabilities.proxied:
        reached = EgressPolicy(mode="strict", allow_domains=base.environment.hosts)
        box = box.model_copy(update={"egress": reached})
    before = await current_tree(sandbox)
    secrets = install.secrets_on_patch and not for_agent
    async with egress_for(box, ProxyOptions(refusal=_NOT_REACHED, upstream=True)) as egress:
        try:
            await run_install(box, install, egress, log, secrets=secrets)
        except WorkspaceError as error:
            withheld = not secrets and any(isinstance(v, SecretRef) for v in install.env.values())
            how = " without its secrets (see workspace.install.secretsOnPatch)" if withheld else ""
            failure = failure_of(error).after(
                f"the patch changes {some(inputs)}, so the install ran again{how}: "
            )
            return Reinstalled(failure, egress.warnings)
    touched = await changed_since(sandbox, before)
    others = set(touched).difference(await asyncio.to_thread(matching, touched, patterns))
    return Reinstalled(warnings=egress.warnings, changed=tuple(sorted(others)))
