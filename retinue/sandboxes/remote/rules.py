"""What a spec and a key must be like, in every cloud."""

import os
import re
from urllib.parse import urlsplit

from retinue.errors import BadInput
from retinue.graph.egress import check_pattern
from retinue.redaction import protect
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.shell import check_env


class ApiKey:
    """Read at once and judged on use, so that a provider can be made without one."""

    def __init__(self, given: str | None, variable: str) -> None:
        self._variable = variable
        self._value = (os.environ.get(variable, "") if given is None else given).strip()
        protect(self._value)

    def reveal(self) -> str:
        if not self._value:
            raise BadInput(f"{self._variable} is not set; set it to your API key")
        if not re.fullmatch("[!-~]+", self._value):
            raise BadInput(
                f"{self._variable} holds a space or a character outside ASCII; copy the key again"
            )
        return self._value


def check_url(url: str, variable: str) -> None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[@?#\s]", url):
        raise BadInput(f"{variable} must be an http:// or https:// URL with no user or query")


def check_spec(spec: SandboxSpec, cloud: str) -> None:
    if not re.fullmatch("[a-z0-9-]{1,40}", spec.key):
        raise BadInput(
            f"{spec.key!r} is no sandbox key; use 1 to 40 lowercase letters, digits and hyphens"
        )
    check_env(spec.env)
    if spec.resources.max_processes is not None:
        raise BadInput(f"{cloud} cannot limit processes; remove sandbox.resources.maxProcesses")
    if spec.bridge_url:
        check_url(spec.bridge_url, "RETINUE_BRIDGE_URL")
    for pattern in allowed_hosts(spec):
        if fault := check_pattern(pattern):
            raise BadInput(f"sandbox.egressPolicy.allowDomains: {fault}")
        if pattern.count(":") == 1 or "]:" in pattern:
            raise BadInput(
                f'sandbox.egressPolicy.allowDomains: "{pattern}" names a port, and {cloud} allows'
                " a host on every port or on none; remove the port"
            )


def allowed_hosts(spec: SandboxSpec) -> list[str]:
    if spec.egress is None or spec.egress.mode != "strict":
        return []
    return [pattern.lower().removesuffix(".") for pattern in spec.egress.allow_domains]


def bridge_hosts(spec: SandboxSpec) -> list[str]:
    host = urlsplit(spec.bridge_url or "").hostname
    return [host] if host else []
