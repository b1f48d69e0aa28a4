"""Converts a sandbox spec to the keyword arguments of the SDK's `create`."""

import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import Resources
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.rules import (
    allowed_hosts,
    as_domains,
    as_network,
    bridge_hosts,
    check_spec,
    is_open,
)

NAME_LABEL = "name"  # the SDK's own: it holds the sandbox's name, which is our key
MARK = {"retinue": "sandbox"}


def create_options(spec: SandboxSpec) -> dict[str, Any]:
    """Call it only once the SDK has been imported, which takes a second."""
    from daytona.v2 import DISABLED
    from daytona.v2 import Resources as Shape

    check_spec(spec, "Daytona")
    if taken := sorted(spec.labels.keys() & {NAME_LABEL, *MARK}):
        raise BadInput(f'the label "{taken[0]}" is reserved on Daytona; choose another')
    shape = _shape(spec.resources)
    options = {
        "env": dict(spec.env),
        "resources": Shape(**shape) if shape else None,
        "network_policy": None
        if is_open(spec)
        else _allowing({"block_all": True}, allowed_hosts(spec)),
        **spec.options,
    }
    if spec.keeps_files and not options.get("kvm"):  # which cannot be persistent
        options.setdefault("persistent", True)
    lifetime = {
        "timeout_seconds": spec.lifetime_seconds,
        "on_timeout": "stop" if spec.keeps_files and options.get("persistent") else "delete",
        "idle_expiry_seconds": DISABLED,
    }
    return options | {
        "name": spec.key,
        "labels": {**spec.options.get("labels", {}), **spec.labels, **MARK},
        "lifecycle_policy": {**lifetime, **spec.options.get("lifecycle_policy", {})},
        "network_policy": _with_bridge(options["network_policy"], spec),
    }


def _shape(resources: Resources) -> dict[str, Any]:
    """Each is both reserved and the limit. Daytona's core is two vCPUs, and ours is one."""
    shape: dict[str, Any] = {}
    if cores := resources.cpu_cores:
        shape |= {"cpu": cores / 2, "cpu_max": math.ceil(cores) / 2}
    if memory := resources.memory_mb:
        shape |= {"memory_mib": memory, "memory_max_mib": memory}
    if disk := resources.disk_gb:
        shape |= {"disk_mib": disk * 1024, "disk_max_mib": disk * 1024}
    return shape


def _with_bridge(policy: Mapping[str, Any] | None, spec: SandboxSpec) -> Mapping[str, Any]:
    if not policy or not (policy.get("block_all") or policy.get("allow_domains") is not None):
        return policy or {"block_all": False}
    hosts = bridge_hosts(spec)
    if hosts and _network(hosts[0]) and urlsplit(spec.bridge_url or "").port in (None, 80, 443):
        raise BadInput(
            "a Daytona sandbox reaches ports 80 and 443 only by name; give RETINUE_BRIDGE_URL a"
            " host name, or another port"
        )
    return _allowing(policy, hosts)


def _allowing(policy: Mapping[str, Any], hosts: list[str]) -> dict[str, Any]:
    """There is always a list of names, since without one data could leave in DNS look-ups."""
    names = list(policy.get("allow_domains") or ())
    networks = list(policy.get("allow_cidrs") or ())
    for host in hosts:
        if network := _network(host):
            networks.append(network)
        elif "." not in host.lstrip("*."):
            raise BadInput(f'Daytona cannot allow "{host}"; give a name of two parts or more')
        else:
            names += as_domains(host)
    return {**policy, "allow_domains": names, "allow_cidrs": networks}


def _network(host: str) -> str | None:
    if (network := as_network(host)) is None:
        return None
    if network.version != 4:
        raise BadInput(f'Daytona cannot allow the IPv6 address "{host}"; give a name or IPv4')
    return str(network)
