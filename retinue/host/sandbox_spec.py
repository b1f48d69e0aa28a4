"""The sandbox that a graph asks for, as a provider's spec."""

from typing import Literal

from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.graph.tokens import tokens_in
from retinue.core.redaction import protect_graph_value
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.host.context import WrongHost
from retinue.sandboxes.protocol import RunsAgents, SandboxProvider, SandboxSpec

# Who runs an agent: Retinue's own loop, an agent CLI that Retinue starts, or the sandbox provider.
AgentKind = Literal["loop", "cli", "provider"]


def agent_kind(provider: SandboxProvider | None, harness: str, model_provider: str) -> AgentKind:
    """A lead with no sandbox has no `provider`, and a sandbox with no agent has no `harness`."""
    if harness in (LOOP_HARNESS, ""):
        return "loop"
    native = isinstance(provider, RunsAgents) and provider.runs(harness, model_provider)
    return "provider" if native else "cli"


def needs_bridge(kind: AgentKind, *, has_tools: bool) -> bool:
    """Whether the agent calls the host from its sandbox, for its model or its tools."""
    return kind == "cli" or (kind == "provider" and has_tools)


def require_harness(name: str) -> None:
    """A published harness may be installed on some of a deployment's hosts only."""
    if name not in HARNESSES:
        raise WrongHost(f'the run uses the harness "{name}", which this host does not have')


async def spec_for(
    provider: SandboxProvider,
    options: SandboxOptions,
    harness: str,
    model_provider: str,
    *,
    key: str,
) -> SandboxSpec:
    """The sandbox that the graph asks for, with the harness's programs installed on this host."""
    for token in tokens_in(options.env).values():
        protect_graph_value(token)
    platform = provider.capabilities.programs
    kind = agent_kind(provider, harness, model_provider)
    if kind == "cli":
        require_harness(harness)
    return SandboxSpec(
        key=key,
        egress=options.egress_policy,
        resources=options.resources,
        image=options.image,
        env=options.env,
        programs=await programs_for(HARNESSES[harness], platform)
        if kind == "cli" and platform
        else (),
        agent=harness if kind == "provider" else None,
    )
