"""A sandbox's network rules. The machine-wide policy is read, and never changed."""

from ipaddress import ip_network

from pydantic import BaseModel

from retinue.core.errors import BadInput
from retinue.core.graph.egress import check_pattern
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.remote.rules import allowed_hosts, as_domains, as_network, is_open
from retinue.sandboxes.sbx import cli

HOST = "host.docker.internal"  # this machine, from inside. sbx's rules call it localhost

# Loopback, and the link-local address that sbx gives to the host.
_THIS_MACHINE = tuple(map(ip_network, ("127.0.0.0/8", "::1/128", "169.254.0.0/16", "fe80::/10")))


class _Rule(BaseModel):
    scope: str
    resource_type: str
    decision: str
    resources: tuple[str, ...] = ()


class _Policy(BaseModel):
    rules: tuple[_Rule, ...] | None

    def allowed(self, *, per_sandbox: bool) -> list[str]:
        return [
            resource
            for rule in self.rules or ()
            if rule.decision == "allow" and not rule.resource_type.startswith("filesystem")
            if rule.scope.startswith("sandbox:") == per_sandbox
            for resource in rule.resources
        ]


class _Decision(BaseModel):
    allowed: bool


def resources_for(spec: SandboxSpec) -> list[str]:
    """What the spec allows, in sbx's syntax."""
    if is_open(spec):
        raise BadInput(
            "sbx cannot open the internet without opening this machine's own ports too; set"
            " sandbox.egressPolicy.mode to strict, and list the hosts in allowDomains"
        )
    resources = []
    for pattern in allowed_hosts(spec):
        if problem := check_pattern(pattern):
            raise BadInput(f"sandbox.egressPolicy.allowDomains: {problem}")
        network = as_network(pattern)
        own_address = network and any(map(network.overlaps, _THIS_MACHINE))
        if own_address or pattern.lstrip("*.") in (
            "localhost",
            HOST,
            "docker.internal",
            "internal",
        ):
            raise BadInput(
                f'sandbox.egressPolicy.allowDomains: "{pattern}" would open every port of this'
                " machine to the agent, Temporal's included; name one, as in localhost:8080"
            )
        resources += [str(network)] if network else as_domains(pattern, wildcard="**")
    return resources


async def require_deny_all() -> None:
    """A sandbox's own rules only add to the machine's, so the machine's must allow nothing."""
    if allowed := (await cli.query(_Policy, "policy", "ls")).allowed(per_sandbox=False):
        raise BadInput(
            f"sbx's policy lets every sandbox reach {', '.join(allowed[:3])}"
            f"{' and more' if allowed[3:] else ''}, so egress policies cannot be enforced."
            " Retinue does not change that policy. Run `sbx policy reset` and"
            " `sbx policy init deny-all`, which affects all your sandboxes, or use another backend"
        )


async def restrict(name: str, resources: list[str]) -> None:
    """Allow a new sandbox these resources, and deny those that sbx's agent kit has added."""
    policy = await cli.query(_Policy, "policy", "ls", name)
    if added := [each for each in policy.allowed(per_sandbox=True) if each not in resources]:
        await cli.call("policy", "deny", "network", "--sandbox", name, ",".join(added))
    if resources:
        await cli.call("policy", "allow", "network", "--sandbox", name, ",".join(resources))


async def require_allowed(name: str, target: str) -> None:
    decision = await cli.query(_Decision, "policy", "check", "network", "--sandbox", name, target)
    if not decision.allowed:
        raise BadInput(
            f"sbx does not let sandbox {name} reach the bridge at {target}: a deny rule or your"
            " organization's policy overrides the sandbox's own rule. See `sbx policy ls --wide`"
        )
