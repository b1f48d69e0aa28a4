"""A public address for the bridge, for a laptop whose sandboxes are in a cloud."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from retinue.core.errors import BadInput, Unavailable
from retinue.core.redaction import protect, redact

# Given a loopback port, forwards a public URL to it for as long as it is open.
Tunnel = Callable[[int], AbstractAsyncContextManager[str]]

# By ngrok's error code. Trying again does not help with these.
_FIXES = {
    "105|106|107|4018": "check NGROK_AUTHTOKEN",
    "313|319|320": "set RETINUE_NGROK_DOMAIN to a domain that this ngrok account has reserved",
    "334": "another process uses this address; give each a RETINUE_NGROK_DOMAIN of its own, or"
    " send all runs to one host",
}


def ngrok_tunnel(authtoken: str, domain: str | None) -> Tunnel:
    protect(authtoken)

    @asynccontextmanager
    async def forward(port: int) -> AsyncIterator[str]:
        try:
            import ngrok
        except ImportError:
            raise BadInput(
                "NGROK_AUTHTOKEN is set, but the ngrok extra is not installed. "
                "Install Retinue with [ngrok], or set RETINUE_BRIDGE_URL"
            ) from None
        options: dict[str, Any] = {"authtoken": authtoken} | ({"domain": domain} if domain else {})
        try:
            # Inside an event loop this gives an awaitable, whatever its type stub says.
            opening: Any = ngrok.forward(f"127.0.0.1:{port}", **options)
            listener = await opening
        except Exception as error:
            message = f"ngrok opened no tunnel: {redact(str(error))}"
            for codes, fix in _FIXES.items():
                if re.search(rf"ERR_NGROK_({codes})\b", message):
                    raise BadInput(f"{message}; {fix}") from None
            raise Unavailable(message) from None
        try:
            yield listener.url()
        finally:
            await listener.close()

    return forward
