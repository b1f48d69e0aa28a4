"""The bearer token of one agent. Any host can make or verify it, so history never holds it."""

import base64
import hmac

from retinue.core.payloads.agent import TokenClaims

_VERSION = "rtn1"  # `redaction` recognizes tokens by this prefix


def mint(secret: bytes, claims: TokenClaims) -> str:
    claim = _encode(claims.model_dump_json().encode())
    return f"{_VERSION}.{claim}.{_signature(secret, claim)}"


def verify(secret: bytes, token: str) -> TokenClaims | None:
    claim = token.removeprefix(f"{_VERSION}.").partition(".")[0]
    expected = f"{_VERSION}.{claim}.{_signature(secret, claim)}"
    if not hmac.compare_digest(token.encode(), expected.encode()):
        return None
    return TokenClaims.model_validate_json(base64.urlsafe_b64decode(claim + "=="))


def _signature(secret: bytes, claim: str) -> str:
    return _encode(hmac.digest(secret, f"{_VERSION}.{claim}".encode(), "sha256"))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
