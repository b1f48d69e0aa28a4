"""A spec as the keyword arguments of the SDK's `create_sandbox`, and labels as tags."""

import base64
import json
import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from retinue.core.errors import BadInput
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.rules import (
    allowed_hosts,
    as_domains,
    as_network,
    bridge_hosts,
    check_spec,
    is_open,
)

NAME_PREFIX = "retinue-"

# Vercel allows five tags, and we have more labels. So they are packed, and one tag is left free.
_LABEL_TAGS = tuple(f"retinue-labels-{index}" for index in range(4))
_TAG_LENGTH = 256
_SNAPSHOT_SECONDS = 30 * 86_400
_FIXED = ("name", "persistent", "execution_time_limit", "network_policy", "destroy")


def create_options(spec: SandboxSpec) -> dict[str, Any]:
    from vercel.sandbox import SandboxResources

    check_spec(spec, "Vercel")
    if fixed := sorted(spec.options.keys() & _FIXED):
        raise BadInput(f"Retinue sets Vercel's create option {fixed[0]} itself; remove it")
    if len(spec.options.get("tags", {})) > 1:
        raise BadInput("Vercel allows five tags and Retinue uses four; give at most one")
    cores = spec.resources.cpu_cores
    return {
        "image": spec.image,
        "env": dict(spec.env),
        "resources": SandboxResources(vcpus=math.ceil(cores)) if cores else None,
        **({"snapshot_expiration": _SNAPSHOT_SECONDS} if spec.keeps_files else {}),
        **spec.options,
        "name": NAME_PREFIX + spec.key,
        "persistent": spec.keeps_files,  # then a stop saves a snapshot, which is billed
        "execution_time_limit": spec.lifetime_seconds,
        "network_policy": _network_policy(spec),
        "tags": {**spec.options.get("tags", {}), **tags_of(spec.labels)},
    }


def _network_policy(spec: SandboxSpec) -> object:
    from vercel.sandbox import NetworkPolicy, NetworkPolicySubnets

    if is_open(spec):
        return NetworkPolicy.allow_all()
    if not (hosts := allowed_hosts(spec) + bridge_hosts(spec)):
        return NetworkPolicy.deny_all()
    domains = [domain for host in hosts if not as_network(host) for domain in as_domains(host)]
    subnets = [str(network) for host in hosts if (network := as_network(host))]
    return NetworkPolicy.custom(
        dict.fromkeys(domains, ()), NetworkPolicySubnets(allow=subnets) if subnets else None
    )


def tags_of(labels: Mapping[str, str]) -> dict[str, str]:
    text = json.dumps(dict(labels), ensure_ascii=False, separators=(",", ":"))
    packed = base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode().rstrip("=")
    parts = [packed[at : at + _TAG_LENGTH] for at in range(0, len(packed), _TAG_LENGTH)]
    if len(parts) > len(_LABEL_TAGS):
        raise BadInput("the sandbox's labels do not fit in Vercel's tags; use a shorter run id")
    return dict(zip(_LABEL_TAGS, parts, strict=False))


def labels_of(tags: Mapping[str, str] | None) -> dict[str, str] | None:
    """None for a sandbox that Retinue did not create."""
    packed = "".join((tags or {}).get(name, "") for name in _LABEL_TAGS)
    with suppress(ValueError, zlib.error):
        return dict(json.loads(zlib.decompress(base64.urlsafe_b64decode(packed + "=="))))
    return None
