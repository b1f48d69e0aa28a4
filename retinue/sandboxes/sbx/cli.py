"""The `sbx` command."""

import os
import re
import shutil
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from retinue.core.errors import BadInput, Unavailable
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult
from retinue.subprocesses import run_program

Reply = TypeVar("Reply", bound=BaseModel)

_OLDEST = (0, 51)  # the first that can give a sandbox no MCP server
_UPGRADE = f"upgrade sbx to {_OLDEST[0]}.{_OLDEST[1]} or later"
_SETUP_ERRORS = {
    "not logged in|not authenticated|unauthoriz|login required|sbx login": "run `sbx login`",
    "policy init|not been initialized": "run `sbx policy init deny-all`",
    "unknown (flag|command)": _UPGRADE,
}


class _Setting(BaseModel):
    value: bool | str


def program() -> str:
    if path := shutil.which("sbx"):
        return path
    raise BadInput(
        "the sbx backend needs the `sbx` command on PATH; install Docker Sandboxes and run"
        " `sbx login`, or choose another backend"
    )


def environment() -> dict[str, str]:
    """sbx would forward the user's SSH agent into the sandbox."""
    return {name: value for name, value in os.environ.items() if name != "SSH_AUTH_SOCK"}


async def require_recent_version() -> None:
    found = re.search(r"v(\d+)\.(\d+)", (await run("version")).stdout)
    if found and (int(found[1]), int(found[2])) < _OLDEST:
        raise BadInput(f"sbx {found[0]} would give sandboxes your MCP servers; {_UPGRADE}")


async def require_no_ssh_agent() -> None:
    """A fixed agent goes to every sandbox, whatever `environment` leaves out."""
    if (await query(_Setting, "settings", "get", "ssh.agentSocketPath")).value and (
        await query(_Setting, "settings", "get", "ssh.agentForwardingEnabled")
    ).value:
        raise BadInput(
            "sbx's setting ssh.agentSocketPath lets every sandbox use your SSH keys. Run `sbx"
            " settings unset ssh.agentSocketPath` or `sbx settings set ssh.agentForwardingEnabled"
            " false`, and then `sbx daemon restart`"
        )


async def run(*arguments: str, stdin: bytes = b"", timeout: float = CALL_SECONDS) -> ExecResult:
    try:
        status, *streams = await run_program(
            [program(), *arguments], stdin, timeout=timeout, env=environment()
        )
    except TimeoutError:
        raise Unavailable(
            f"`sbx {arguments[0]}` gave no answer in {timeout:g} s; run `sbx diagnose`"
        ) from None
    return ExecResult(status, *(stream.decode(errors="replace") for stream in streams))


async def call(*arguments: str, timeout: float = CALL_SECONDS) -> None:
    """Run a command that must succeed."""
    if (result := await run(*arguments, timeout=timeout)).exit_code != 0:
        raise _failure(arguments, result)


async def query(model: type[Reply], *arguments: str) -> Reply:
    """Run a command with `--json`. A valid answer counts whatever the exit status."""
    result = await run(*arguments, "--json")
    # When the command has to start its daemon, it says so before the JSON.
    _, brace, rest = result.stdout.partition("{")
    with suppress(ValidationError):
        return model.model_validate_json(brace + rest)
    if result.exit_code != 0:
        raise _failure(arguments, result)
    raise BadInput(
        f"cannot read the output of `sbx {' '.join(arguments)} --json`, so this version of sbx is"
        f" not supported: {result.stdout[:300]!r}"
    )


def _failure(arguments: tuple[str, ...], result: ExecResult) -> BadInput | Unavailable:
    said = (result.stderr or result.stdout).strip()[-600:]
    message = f"`sbx {arguments[0]}` failed with status {result.exit_code}: {said!r}"
    for pattern, fix in _SETUP_ERRORS.items():
        if re.search(pattern, said, re.IGNORECASE):
            return BadInput(f"{message}; {fix}")
    return Unavailable(message)
