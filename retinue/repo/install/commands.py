"""Running the install's commands, with their variables, secrets and network."""

import base64
import json
import os
from collections.abc import Mapping
from urllib.parse import quote

from retinue.core.errors import BadInput
from retinue.core.graph.models.install import Install
from retinue.core.graph.models.secrets import SecretRef
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.redaction import SHORTEST, protect
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import EgressAccess
from retinue.repo.install.indexes import CA_VARIABLES, without_credentials
from retinue.repo.install.tools import DATA
from retinue.repo.workspaces.base import WorkspaceError
from retinue.repo.workspaces.steps import run_commands

CA_BUNDLE = f"{DATA}/ca-bundle.pem"


async def run_install(
    box: SandboxRef, install: Install, egress: EgressAccess, log: CommandLog, *, secrets: bool
) -> None:
    """Run the commands, then end every process that they left. Raises `WorkspaceError`."""
    sandbox = current_host().sandbox(box)
    env = dict(egress.env)
    if proxy := env.get("https_proxy"):  # Yarn 2 and later read only their own variables
        env |= {"YARN_HTTP_PROXY": proxy, "YARN_HTTPS_PROXY": proxy}
    if sandbox.provider.capabilities.on_this_machine:
        env |= dict.fromkeys(CA_VARIABLES, f"{box.info.home}/{CA_BUNDLE}")
        if registry := without_credentials(os.environ.get("COREPACK_NPM_REGISTRY")):
            env["COREPACK_NPM_REGISTRY"] = registry
    for name, value in install.env.items():
        if not isinstance(value, SecretRef):
            env[name] = value if isinstance(value, str) else value.value
        elif secrets:
            env[name] = ("Bearer " if value.format == "bearer" else "") + _secret(value)
    try:
        await run_commands(sandbox, "install", install.run, env=env, timeout=box.lifetime, log=log)
    except WorkspaceError as error:
        egress.read(str(error))
        await _stop_processes(box, install)
        raise
    await _stop_processes(box, install)


def secret_forms(install: Install) -> list[str]:
    """The lines of text that would show a secret of this install to be in a file."""
    forms: set[str] = set()
    for secret in (_secret(each) for each in install.env.values() if isinstance(each, SecretRef)):
        # Of a key with many lines, the longest: its first line is in other files too.
        line = max(secret.splitlines(), key=len)
        forms |= {line, quote(line, safe=""), json.dumps(line)[1:-1], *_in_base64(line)}
    return sorted(form for form in forms if len(form) >= SHORTEST)


def _in_base64(secret: str) -> list[str]:
    """How it appears after a prefix of any length, such as the user name of Basic credentials."""
    tails = (secret.encode()[skip:] for skip in range(3))
    return [base64.b64encode(tail[: len(tail) // 3 * 3]).decode() for tail in tails]


def _secret(ref: SecretRef) -> str:
    secrets: Mapping[str, str] = current_host().registry.secrets
    if ref.key.lower() not in secrets:
        raise BadInput(
            f'workspace.install needs the secret "{ref.key}". '
            f"Set RETINUE_SECRETS__{ref.key.upper()} on every host"
        )
    secret = secrets[ref.key.lower()]
    for part in (*secret.splitlines(), *_in_base64(secret)):  # the log is redacted line by line
        protect(part)
    return secret


async def _stop_processes(box: SandboxRef, install: Install) -> None:
    for number in range(len(install.run)):
        await current_host().sandbox(box).stop(f"workspace-install-{number}")
