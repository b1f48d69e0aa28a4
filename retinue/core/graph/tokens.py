"""Values in `sandbox.env` that look like tokens. Agents can read them, and history keeps them."""

import re
from collections.abc import Mapping

from retinue.core.graph.rules.mcp import CREDENTIAL

_SHORTEST = 8
_KNOWN_FORM = re.compile(
    r"\b(?:(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|sk-|xox[abps]-|AKIA)[\w-]{16,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]{0,256}:([^/@\s]{1,4096})@")


def tokens_in(env: Mapping[str, str]) -> dict[str, str]:
    """The secret part of each such value, by the variable's name."""
    found = {}
    for name, value in env.items():
        if known := _KNOWN_FORM.search(value):
            found[name] = known[0]
        elif password := _URL_PASSWORD.search(value):
            found[name] = password[1]
        elif CREDENTIAL.search(name) and not value.startswith("/"):
            found[name] = value
    return {
        name: token
        for name, token in found.items()
        if len(token) >= _SHORTEST and not name.startswith("PARAM_")
    }


def mask_tokens(text: str, mask: str) -> str:
    """`text` without tokens of a well-known form, and without passwords in URLs."""
    text = _URL_PASSWORD.sub(lambda url: f"{text[url.start() : url.start(1)]}{mask}@", text)
    return _KNOWN_FORM.sub(mask, text)


def token_warnings(env: Mapping[str, str]) -> tuple[str, ...]:
    names = ", ".join(list(tokens_in(env))[:10])
    warning = (
        f"sandbox.env: {names} looks like a token. Agents can read it, and the run's history keeps "
        "it. If only the install needs it, move it to workspace.install.env as a secret-ref"
    )
    return (warning,) if names else ()
