"""The bodies of the two large requests: create a sandbox, and run its agent."""

import base64
from collections.abc import Mapping
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.records.agent import AgentTask, McpLink
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.rules import allowed_hosts, bridge_hosts, check_spec

HOME = "/home/agent"
FOLDER = "workspace"  # under HOME, which is Tangle's own workspace and is not empty
ROUTER = "tangle-router"
KEY_FIELD, LABELS_FIELD = "retinueKey", "retinueLabels"

_SHORTEST_KEEP_SECONDS, _LONG_KEEP_SECONDS = 300, 30 * 86_400
_LONGEST_TURN_SECONDS = 6 * 3600
_MOST_DOMAINS = 100


def create_body(spec: SandboxSpec) -> dict[str, Any]:
    """The same spec produces the same body, which a repeated idempotency key requires."""
    check_spec(spec, "Tangle")
    mode = spec.egress.mode if spec.egress else "blocked"
    hosts = allowed_hosts(spec)
    kept = _LONG_KEEP_SECONDS if spec.keeps_files else _SHORTEST_KEEP_SECONDS
    body: dict[str, Any] = {
        "name": spec.key,
        "cwd": FOLDER,
        "agent": spec.agent is not None,  # with it comes a router credential that no budget bounds
        "maxLifetimeSeconds": spec.lifetime_seconds,
        "idleTimeoutSeconds": spec.lifetime_seconds,
        "deleteAfterStoppedSeconds": kept,
        "egressPolicy": {"mode": mode, "allowDomains": hosts} if hosts else {"mode": mode},
    }
    wanted = {
        "environment": spec.image,
        "env": dict(spec.env),
        "resources": spec.resources.model_dump(exclude_none=True),
    }
    body |= {field: value for field, value in wanted.items() if value} | dict(spec.options)
    ours = {KEY_FIELD: spec.key, LABELS_FIELD: dict(spec.labels)}
    return body | {
        "idempotencyKey": f"retinue-{spec.key}",
        "metadata": {**body.get("metadata", {}), **ours},
        "egressPolicy": _with_hosts(body["egressPolicy"], bridge_hosts(spec)),
    }


def _with_hosts(policy: Mapping[str, Any], hosts: list[str]) -> Mapping[str, Any]:
    if policy.get("mode") == "open":
        return policy
    listed = list(policy.get("allowDomains", ())) if policy.get("mode") == "strict" else []
    listed += [host for host in hosts if host not in listed]
    if len(listed) > _MOST_DOMAINS:
        raise BadInput(
            f"Tangle allows at most {_MOST_DOMAINS} hosts, the bridge's included, and"
            f" sandbox.egressPolicy.allowDomains makes it {len(listed)}; use wildcards"
        )
    return {**policy, "mode": "strict", "allowDomains": listed} if listed else policy


def run_body(turn_id: str, harness: str, job: AgentTask) -> dict[str, Any]:
    secrets = _Secrets()
    profile = {
        "name": "worker",
        "harness": harness,
        "model": {"provider": ROUTER, "default": job.model},
        "prompt": {"appendSystemPrompt": job.system_prompt} if job.system_prompt else {},
        "mcp": {name: _server(name, link, secrets) for name, link in job.mcp.items()},
    }
    # If only the profile names the model, the sandbox's default may override it.
    backend = {
        "type": harness,
        "profile": profile,
        "model": {"provider": ROUTER, "model": job.model},
    }
    if secrets.values:
        backend["runtimeSecrets"] = secrets.values
    text = base64.b64encode(job.task.encode(errors="replace")).decode()
    return {
        "id": "default",
        "sessionId": turn_id,
        "turnId": turn_id,
        "detach": True,  # or the turn is cancelled when its reader leaves
        "ttlMs": min(job.seconds, _LONGEST_TURN_SECONDS) * 1000,
        "parts": [{"type": "text", "text": text}],
        "backend": backend,
    }


class _Secrets:
    """A profile is public, so it only refers to values, which travel beside it."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def refer(self, value: str) -> dict[str, str]:
        key = f"RETINUE_MCP_{len(self.values)}"
        self.values[key] = value
        return {"kind": "secret-ref", "key": key}

    def refer_if_known(self, value: str) -> dict[str, str]:
        return {"kind": "public", "value": value} if redact(value) == value else self.refer(value)


def _server(name: str, link: McpLink, secrets: _Secrets) -> dict[str, Any]:
    where = link.url or link.command[0]
    if redact(where) != where:
        raise BadInput(
            f"the address of MCP server {name} holds a secret, which Tangle would keep in the"
            " open; pass it in a header or a variable"
        )
    if link.url:
        headers = {header: secrets.refer(value) for header, value in link.headers.items()}
        return {"transport": "http", "url": link.url, "headers": headers}
    return {
        "command": where,
        "args": [secrets.refer_if_known(argument) for argument in link.command[1:]],
        "env": {variable: secrets.refer(value) for variable, value in link.env.items()},
    }
