"""The validation of specs and API keys that all cloud providers share."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any
from urllib.parse import urlsplit

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.egress import check_pattern
from retinue.core.redaction import protect
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.shell import check_env
from retinue.sandboxes.validation import checked_key


def setting(given: str | None, variable: str) -> str:
    return (os.environ.get(variable, "") if given is None else given).strip()


class ApiKey:
    """A key that is read at once but validated on use, so a provider can be made without one."""

    def __init__(self, given: str | None, variable: str) -> None:
        self._variable = variable
        self._value = setting(given, variable)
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


def refuse_options(spec: SandboxSpec, backend: str) -> None:
    if spec.options:
        raise BadInput(f"the {backend} backend has no options; remove them from the spec")


def check_spec(spec: SandboxSpec, cloud: str) -> None:
    checked_key(spec.key)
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


def reachable_domains(spec: SandboxSpec, cloud: str) -> list[str]:
    """The allowed hosts and the bridge, for a service that takes no addresses."""
    hosts = allowed_hosts(spec) + bridge_hosts(spec)
    if address := next(filter(as_network, hosts), None):
        raise BadInput(
            f'{cloud} allows hosts only by name, and "{address}" is an address; use a name in'
            " sandbox.egressPolicy.allowDomains and RETINUE_BRIDGE_URL, or set"
            ' sandbox.egressPolicy.mode to "open"'
        )
    return [domain for host in hosts for domain in as_domains(host)]


def refusal(message: str, status: int, fixes: Mapping[int, str]) -> BadInput | Unavailable:
    """The error for a service's HTTP status, with what to do about it."""
    message += f"; {fixes[status]}" if status in fixes else ""
    return BadInput(message) if status in (400, 401, 402, 403, 422) else Unavailable(message)
