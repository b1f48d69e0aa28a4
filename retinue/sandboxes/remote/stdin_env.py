"""For a service that keeps no variables for a sandbox, and shows a command's to others."""

import base64
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence

from retinue.core.errors import Unavailable
from retinue.core.redaction import redact
from retinue.sandboxes.remote.shell import ExecResult, ShellProvider

# $0 is the file with the sandbox's variables. The first line of stdin has the command's.
_WITH_ENV = (
    'read -r line && eval "$(echo "$line" | base64 -d)" && { [ ! -e "$0" ] || . "$0"; }; exec "$@"'
)
_SAVE = 'umask 077 && cat >"$0.$$" && mv "$0.$$" "$0"'


class StdinEnvProvider(ShellProvider):
    """Sends variables on stdin, so that none is in a URL or on a command line."""

    @abstractmethod
    async def _run(self, key: str, argv: Sequence[str], stdin: bytes) -> ExecResult:
        """Run a program once, to its end."""

    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        lines = b"%b\n%b" % (base64.b64encode(_exports(env)), stdin.encode())
        return await self._run(key, ["/bin/sh", "-c", _WITH_ENV, self._env_file, *argv], lines)

    async def _save_env(self, key: str, env: Mapping[str, str]) -> None:
        """Set the variables that every later command of the sandbox gets."""
        if not env:
            return
        reply = await self._run(key, ["/bin/sh", "-c", _SAVE, self._env_file], _exports(env))
        if reply.exit_code != 0:
            said = redact(reply.stderr.strip()[-300:])
            raise Unavailable(f"cannot save the variables of sandbox {key}: {said!r}")

    @property
    def _env_file(self) -> str:
        return f"{self._state}/.env"


def _exports(env: Mapping[str, str]) -> bytes:
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    return "".join(lines).encode(errors="surrogateescape")
