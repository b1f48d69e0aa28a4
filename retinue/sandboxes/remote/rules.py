"""The validation of specs and API keys that all cloud providers share."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any
from urllib.parse import urlsplit

from retinue.core.errors import BadInput
from retinue.core.graph.egress import check_pattern
from retinue.core.redaction import protect
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.shell import check_env


class ApiKey:
    """An API key that is read immediately but validated on use, so a provider can be made without
    one.
    """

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


def missing_extra(backend: str, error: ImportError) -> BadInput:
    return BadInput(
        f"the {backend} backend needs its SDK ({error});"
        f' in the checkout of Retinue, run: pip install ".[{backend}]"'
    )


def check_options(options: Mapping[str, Any], create: Callable[..., Any], cloud: str) -> None:
    """Refuse an option that is not a named parameter of the SDK's `create`."""
    parameters = inspect.signature(create).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    if unknown := sorted(options.keys() - known):
        raise BadInput(f"{cloud} has no create option {unknown[0]}; use one of {', '.join(known)}")


def check_key(key: str) -> None:
    if not re.fullmatch("[a-z0-9-]{1,40}", key):
        raise BadInput(
            f"{key!r} is not a sandbox key; use 1 to 40 lowercase letters, digits and hyphens"
        )


def check_spec(spec: SandboxSpec, cloud: str) -> None:
    check_key(spec.key)
    check_env(spec.env)
    if spec.resources.max_processes is not None:
        raise BadInput(f"{cloud} cannot limit processes; remove sandbox.resources.maxProcesses")
    if spec.bridge_url:
        check_url(spec.bridge_url, "RETINUE_BRIDGE_URL")
    for pattern in allowed_hosts(spec):
        if problem := check_pattern(pattern):
            raise BadInput(f"sandbox.egressPolicy.allowDomains: {problem}")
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


def is_open(spec: SandboxSpec) -> bool:
    return spec.egress is not None and spec.egress.mode == "open"


def as_network(host: str) -> IPv4Network | IPv6Network | None:
    """The address or range that an allowed host is, or None for a name."""
    try:
        return ip_network(host.strip("[]"), strict=False)
    except ValueError:
        return None


def as_domains(pattern: str, wildcard: str = "*") -> list[str]:
    """Our pattern for a service whose wildcard matches subdomains only. Our `*.` matches both."""
    domain = pattern.lstrip("*.")
    if pattern == domain:
        return [domain]
    return [*([] if pattern.startswith("**") else [domain]), f"{wildcard}.{domain}"]
