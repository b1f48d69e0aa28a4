"""The bearer token of one agent. Any host can make or verify it, so history never holds it."""

import base64
import hashlib
import hmac

from retinue.graph.record import Record

_VERSION = "rtn1"  # `redaction` knows tokens by this


class Bearer(Record):
    """Whom a token is for: the workflow that answers for the agent."""

    workflow_id: str
    workflow_run_id: str
    nonce: str

    @property
    def slug(self) -> str:
        """The first segment of the paths that the token opens."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


def mint(secret: bytes, bearer: Bearer) -> str:
    claim = _encode(bearer.model_dump_json().encode())
    return f"{_VERSION}.{claim}.{_signature(secret, claim)}"


def verify(secret: bytes, token: str) -> Bearer | None:
    claim = token.removeprefix(f"{_VERSION}.").partition(".")[0]
    expected = f"{_VERSION}.{claim}.{_signature(secret, claim)}"
    if not hmac.compare_digest(token.encode(), expected.encode()):
        return None
    return Bearer.model_validate_json(base64.urlsafe_b64decode(claim + "=="))


def _signature(secret: bytes, claim: str) -> str:
    return _encode(hmac.digest(secret, f"{_VERSION}.{claim}".encode(), "sha256"))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
