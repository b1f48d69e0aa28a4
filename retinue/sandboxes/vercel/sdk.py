"""Load the SDK with explicit credentials, and turn its errors into ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from retinue.core.errors import BadInput, Unavailable
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import SandboxGone, SandboxLimitReached
from retinue.sandboxes.remote.rules import ApiKey, check_url, missing_extra, refusal

if TYPE_CHECKING:
    from vercel.sandbox import SandboxRuntimeSession
    from vercel.sandbox.client import SandboxClient

_FIXES = {
    401: "check VERCEL_TOKEN",
    402: "raise the team's plan or spending limit",
    403: "check VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID",
}
_LIFETIME_FIX = "set sandbox.maxLifetimeSeconds within the plan's limit, which is 2700 on Hobby"


@dataclass(frozen=True)
class VercelConnection:
    """A Vercel client, and the sandbox sessions that it has opened."""

    client: SandboxClient
    # By key. A call on a session never resumes a stopped sandbox, as one on the sandbox would.
    sessions: dict[str, SandboxRuntimeSession] = field(default_factory=dict)

    async def aclose(self) -> None:
        await self.client.aclose()


def connect(token: ApiKey, team_id: str, project_id: str, url: str) -> VercelConnection:
    try:
        import httpx2
        from vercel.sandbox import SandboxCredentials, SandboxServiceOptions
        from vercel.sandbox.client import SandboxClient
    except ImportError as error:
        raise missing_extra("vercel", error) from None
    credentials = SandboxCredentials(token.reveal(), team_id, project_id)
    for variable, value in ("VERCEL_TEAM_ID", team_id), ("VERCEL_PROJECT_ID", project_id):
        if not value:
            raise BadInput(f"{variable} is not set; copy it from the settings page on Vercel")
    if url:
        check_url(url, "VERCEL_SANDBOX_URL")

    async def explicit() -> SandboxCredentials:
        """The SDK's default would prefer an OIDC token that it finds in the environment."""
        return credentials

    # Every running command holds a connection, and the SDK's own pool has 100.
    http = httpx2.AsyncClient(timeout=60, limits=httpx2.Limits(max_connections=None))
    options = SandboxServiceOptions(base_url=url or None, credentials_factory=explicit)
    return VercelConnection(
        SandboxClient.create(options=options, httpx_client_factory=lambda: http)
    )


@contextmanager
def explained(action: str, *, creating: bool = False) -> Iterator[None]:
    import httpx2
    from vercel.sandbox import SandboxApiError, SandboxError, SandboxTerminalStateError

    try:
        yield
    except SandboxApiError as error:
        status, said = error.status_code, redact(str(error))[:600]
        message = f"Vercel could not {action} ({status}): {said}"
        if creating and status == 429:
            raise SandboxLimitReached(message) from None
        if status == 404:
            raise (BadInput if creating else SandboxGone)(message) from None
        fixes = {400: _LIFETIME_FIX} if creating and "timeout" in said else {}
        raise refusal(message, status, _FIXES | fixes) from None
    except SandboxTerminalStateError as error:
        raise SandboxGone(f"Vercel could not {action}: it is {error.status}") from None
    except (SandboxError, httpx2.HTTPError, TimeoutError) as error:
        why = redact(str(error))[:600] or type(error).__name__
        raise Unavailable(f"Vercel could not {action}: {why}") from None
