"""Start the relay inside a sandbox, or find the one that runs there."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from retinue.core.errors import BadInput, Unavailable
from retinue.sandboxes.protocol import Command, Output
from retinue.sandboxes.sandbox import Sandbox

# The longest silence for an MCP client; the relay's other timeouts scale by it.
RETRY_SECONDS = 15.0

_START_SECONDS = 60
_PROGRAM = Path(__file__).with_name("relay_program.py").read_bytes()

# A provider returns output immediately only when a command ends. So a second command reads the port
# from the relay through a pipe and exits. Later hosts read the port from its stored output.
_MEET = 'mkdir -p "$1" && cd "$1" || exit; mkfifo ready 2>/dev/null\n'
_TELL_PORT = _MEET + 'read -r port <ready; echo "$port"'
# Agents kill their own programs by name, so the loop restarts the relay, on the same port.
_KEEP_RELAYING = (
    _MEET
    + """cat >relay.py
python3 -I -S relay.py "$2" "$3" >ready
status=$?
while [ -s port ]; do sleep 0.2; python3 -I -S relay.py "$2" "$3"; done
exit $status"""
)


@dataclass(frozen=True)
class Relay:
    """A running relay, through which a sandbox reaches the bridge and the egress proxy."""

    url: str  # as seen from inside the sandbox

    @property
    def proxy_env(self) -> dict[str, str]:
        """The variables that send a command's traffic to the egress proxy.

        Loopback is not exempt, since it may mean a listed port of the host. The relay itself tries
        the sandbox's own loopback first.
        """
        names = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": ""}
        return names | {k.upper(): v for k, v in names.items()} | {"NODE_USE_ENV_PROXY": "1"}


async def start_relay(sandbox: Sandbox, *, bridge_url: str | None = None) -> Relay:
    """The sandbox's one relay: to `bridge_url`, or else to the sockets in its bridge folder."""
    bridge = _destination(sandbox, bridge_url)
    try:
        told = await _wait_for(sandbox, "relay-port")
    except LookupError:
        folder = f"{sandbox.info.home}/.retinue-relay"
        keep = _shell(_KEEP_RELAYING, folder, bridge, str(RETRY_SECONDS), stdin=_PROGRAM)
        # In this order, so that a host which finds the second command knows that the first was
        # started.
        await sandbox.start("relay", keep)
        await sandbox.start("relay-port", _shell(_TELL_PORT, folder))
        told = await _wait_for(sandbox, "relay-port")
    if re.fullmatch(rb"[0-9]{1,5}\n", told.stdout):
        return Relay(f"http://127.0.0.1:{int(told.stdout)}")
    if told.exit_code is None:
        raise Unavailable(f"the relay did not start within {_START_SECONDS} s in the sandbox")
    said = (await _wait_for(sandbox, "relay")).stderr[-500:]
    raise BadInput(
        "the sandbox cannot run the relay to the host, which needs python3 (3.8 or later) on its"
        " PATH; install it on this machine, or in the sandbox's image if it has one."
        f" It said: {said.decode(errors='replace').strip()!r}"
    )


def _destination(sandbox: Sandbox, bridge_url: str | None) -> str:
    if bridge_url is None:
        if sandbox.info.bridge_dir is None:
            raise BadInput("this sandbox cannot reach the host; set RETINUE_BRIDGE_URL")
        return sandbox.info.bridge_dir
    try:
        url = urlsplit(bridge_url)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in url.netloc:
        raise BadInput(
            "the bridge's address must be an http:// or https:// URL with no user or password;"
            " correct RETINUE_BRIDGE_URL"
        )
    return bridge_url


def _shell(script: str, *arguments: str, stdin: bytes = b"") -> Command:
    # The script is kept off the command line, where `pkill -f python` would match it.
    argv = ["/bin/sh", "-c", 'eval "$RETINUE_SCRIPT"', "sh", *arguments]
    return Command(argv=argv, env={"RETINUE_SCRIPT": script}, stdin=stdin)


async def _wait_for(sandbox: Sandbox, name: str) -> Output:
    return await sandbox.provider.attach(sandbox.info.key, name, wait=_START_SECONDS)
