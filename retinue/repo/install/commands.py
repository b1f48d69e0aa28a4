"""Running the install's commands, with their variables, secrets and network."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from retinue.core.errors import BadInput
from retinue.core.graph.models.install import Install
from retinue.core.graph.models.secrets import SecretRef
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.failure import Failure
from retinue.core.redaction import SHORTEST, protect
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import EgressAccess
from retinue.repo.install import steps
from retinue.repo.install.indexes import CA_VARIABLES, without_credentials
from retinue.repo.install.tools import DATA
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError, some
from retinue.repo.workspaces.steps import run_commands
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox

CA_BUNDLE = f"{DATA}/ca-bundle.pem"

# The arguments are `direct_url.json` files, each in PREFIX/lib/pythonX.Y/site-packages/NAME.
_MAKE_EDITABLE = r"""exec 2>&1
for record; do
    grep -q '"dir_info"' "$record" || continue
    url=$(sed 's|.*"\(file://[^"]*\)".*|\1|' "$record")
    python=${record%/lib*/python*}/bin/python
    [ -x "$python" ] || python=python3
    echo "Installing $url again as editable, so that tests import the patch and not a copy."
    if command -v uv >/dev/null && [ "$python" != python3 ]; then
        uv pip install --python "$python" --no-deps --editable "$url"
    else
        "$python" -m pip install --no-deps --editable "$url"
    fi
done"""


async def run_install(
    box: SandboxRef,
    install: Install,
    egress: EgressAccess,
    log: CommandLog,
    *,
    secrets: bool,
    suffix: str = "",
) -> None:
    """Run the commands, then end every process that they left. Raises `WorkspaceError`.

    They run once in a sandbox for each `suffix`.
    """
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
        await run_commands(
            sandbox, "install", install.run, env=env, timeout=box.lifetime, log=log, suffix=suffix
        )
    except WorkspaceError as error:
        egress.read(str(error))
        await _stop_processes(sandbox, install, suffix)
        raise
    await _stop_processes(sandbox, install, suffix)
    if install.run and (records := await steps.copies(sandbox, f"install-copies{suffix}")):
        argv = ["sh", "-c", _MAKE_EDITABLE, "sh", *records]
        command = Command(argv=argv, env=env, timeout=box.lifetime)
        await log.run(sandbox, command, name=f"install-editable{suffix}", label="install")
        await sandbox.stop(f"install-editable{suffix}")
        _refuse_copies(await steps.copies(sandbox, f"install-copies-left{suffix}"))


def _refuse_copies(records: Sequence[str]) -> None:
    if names := sorted({record.split("/")[-2].partition("-")[0] for record in records}):
        message = (
            f"workspace.install copied {some(names)} from the repository, so a check would test "
            "that copy and not the patch. Install it as editable, with `pip install -e FOLDER`"
        )
        raise CommandFailed(Failure(kind="install", message=message))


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


async def _stop_processes(sandbox: Sandbox, install: Install, suffix: str) -> None:
    for number in range(len(install.run)):
        await sandbox.stop(f"workspace-install-{number}{suffix}")
