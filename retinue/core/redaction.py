"""Keep known secrets out of text that is recorded, logged or shown to an agent."""

import base64
import json
import re
from urllib.parse import quote

MASK = "[redacted]"
SHORTEST = 8  # masking a placeholder key such as "x" or "ollama" would garble ordinary text

# Bridge tokens are known by their form, since a host never sees those that other hosts made.
_TOKEN = re.compile(r"rtn1\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+")
_secrets: list[str] = []
_from_graphs: set[str] = set()


def protect(secret: str) -> None:
    """Redact `secret` in this process from now on, also when escaped for JSON or a URL."""
    _from_graphs.difference_update(_register(secret))


def protect_graph_value(value: str) -> None:
    """Redact a value that a graph may hold. Unlike a host's secret, it gets no graph refused."""
    known = set(_secrets)
    _from_graphs.update(_register(value) - known)


def _register(secret: str) -> set[str]:
    """Returns the forms in which it is now redacted."""
    if len(secret) < SHORTEST:
        return set()
    raw = secret.encode(errors="replace")  # a variable may hold bytes that are not UTF-8
    encoded = base64.b64encode(raw).decode().rstrip("=")
    forms = {secret, json.dumps(secret)[1:-1], quote(raw, safe=""), encoded}
    _secrets[:] = sorted(forms.union(_secrets), key=len, reverse=True)
    return forms


def holds_host_secret(text: str) -> bool:
    hosts = (secret for secret in _secrets if secret not in _from_graphs)
    return any(secret in text for secret in hosts) or _TOKEN.search(text) is not None


def redact(text: str) -> str:
    """`text` without secrets, and without lone surrogates, which UTF-8 cannot carry."""
    for secret in _secrets:
        text = text.replace(secret, MASK)
    text = _TOKEN.sub(MASK, text)
    return text if text.isascii() else text.encode(errors="replace").decode()
