"""Values that look like tokens, in `sandbox.env` or in this process's own variables."""

import re
from collections.abc import Mapping

from retinue.core.graph.rules.mcp import CREDENTIAL
from retinue.core.redaction import protect_graph_value

_SHORTEST = 8
_SHORTEST_OWN = 16  # a shorter value of a variable such as AUTH_MODE is an ordinary word
_KNOWN_FORM = re.compile(
    r"\b(?:(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|sk-|xox[abps]-|AKIA)[\w-]{16,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
)
_URL_PASSWORD = re.compile(r"://([^/:@\s]{0,256}):([^/@\s]{1,4096})@")
# Code that builds a URL, or an example, has one of these in place of a password.
_PLACEHOLDER = re.compile(
    r""".*[{}<>"`].*|'[+.].*|\$\w+|\$\(\w+\)|%s|%\(\w+\)s|%[A-Z_]+%|\*+|(?i:pass(word)?|secret)"""
)
# A part of a name in code, such as a CSS class or a variable. A real token has a random part.
_WORD = re.compile(
    r"([A-Z]{1,15}|[A-Za-z][a-z]{0,14}([A-Z][a-z]{2,14})*)\d{0,3}|\d{1,4}[a-z]{0,2}|"
)


def tokens_in(env: Mapping[str, str]) -> dict[str, str]:
    """The secret part of each such value, by the variable's name."""
    found = {}
    for name, value in env.items():
        if known := _KNOWN_FORM.search(value):
            found[name] = known[0]
        elif password := _URL_PASSWORD.search(value):
            found[name] = password[2]
        elif CREDENTIAL.search(name) and not value.startswith("/"):
            found[name] = value
    return {
        name: token
        for name, token in found.items()
        if len(token) >= _SHORTEST and not name.startswith("PARAM_")
    }


def protect_variables(environ: Mapping[str, str]) -> None:
    """From now on, redact the values of this process's variables such as GITHUB_TOKEN."""
    for token in tokens_in(environ).values():
        if len(token) >= _SHORTEST_OWN:
            protect_graph_value(token)


def mask_tokens(text: str, mask: str) -> str:
    """`text` without tokens of a well-known form, and without passwords in URLs."""

    def url(found: re.Match[str]) -> str:
        user, password = found.groups()
        is_code = password == user or _PLACEHOLDER.fullmatch(password)
        return found[0] if is_code else f"://{user}:{mask}@"

    def token(found: re.Match[str]) -> str:
        return found[0] if all(map(_WORD.fullmatch, re.split("[-_]", found[0]))) else mask

    return _KNOWN_FORM.sub(token, _URL_PASSWORD.sub(url, text))


def token_warnings(env: Mapping[str, str]) -> tuple[str, ...]:
    names = ", ".join(list(tokens_in(env))[:10])
    warning = (
        f"sandbox.env: {names} looks like a token. Agents can read it, and the run's history keeps "
        "it. If only the install needs it, move it to workspace.install.env as a secret-ref"
    )
    return (warning,) if names else ()
