"""Whether a graph can run on this host, found out before anything is spent or created."""

from collections.abc import Iterator

import structlog
from temporalio import activity

from retinue import workspaces
from retinue.activities import services
from retinue.activities.messages import Backend, Facts, Pin, Terms
from retinue.activities.sandboxes import runs_natively, spec_for
from retinue.activities.services import Equipment
from retinue.errors import BadInput
from retinue.graph.faults import Fault, InvalidGraph, nearest
from retinue.graph.rules import Known, blocked_mcp_servers, unknown_names
from retinue.graph.shape import LOOP_HARNESS, Graph, Node, SecretRef
from retinue.harnesses.registry import HARNESS_NAMES, HARNESSES
from retinue.models.prices import priced
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.registry import lacking
from retinue.workspaces import Base

_API_NAMES = {"chat": "chat completions", "responses": "Responses", "messages": "Messages"}

log = structlog.get_logger()


@activity.defn
async def prepare_run(graph: Graph) -> Facts:
    host = services.current()
    equipment = host.equipment
    await preflight(graph, equipment, activity.info().workflow_id or "")
    await open_bridge(graph, equipment)

    def backend(provider: SandboxProvider) -> Backend:
        return Backend(
            name=provider.name,
            on_this_machine=provider.capabilities.on_this_machine,
            quick=provider.name in equipment.quick,
        )

    granted = {name: None for node in graph.nodes for name in node.profile.host_tools}
    return Facts(
        terms=Terms(
            deployment=host.deployment,
            shared=host.machine_queue is not None,
            machine_timeout=host.machine_timeout,
            history=host.history,
        ),
        backend=backend(equipment.backend),
        driver_backend=backend(equipment.provider(name))
        if (name := graph.driver_backend)
        else None,
        models={node.id: priced(node.profile.model) for node in graph.nodes},
        tools={name: equipment.tool(name).schema for name in granted},
        searchable=host.searchable,
    )


@activity.defn
async def pin_workspace(step: Pin) -> Base:
    host = services.current()
    allowed = host.equipment.allowed_repos
    base = await workspaces.pin(step.workspace, host.blobs, allowed=allowed, scratch=host.scratch)
    for warning in base.warnings:
        log.warning(warning)
    return base


def known_to(equipment: Equipment, run_id: str = "") -> Known:
    own_checks = [name for run, name in equipment.run_checks if run == run_id]
    return Known(
        tools=equipment.tools,
        checks=[*equipment.checks, *own_checks],
        harnesses=HARNESS_NAMES,
        providers=equipment.endpoint_names,
    )


async def preflight(graph: Graph, equipment: Equipment, run_id: str) -> None:
    """Raise `InvalidGraph` with every fault, or install what the run needs."""
    faults = unknown_names(graph, **vars(known_to(equipment, run_id)))
    if graph.driver_backend and graph.driver_backend not in equipment.providers:
        names = ", ".join(equipment.providers)
        message = f'is "{graph.driver_backend}", but this host has only: {names}'
        faults.append(Fault("driverBackend", f"{message}. Start it with --driver-backend"))
    faults = faults or [*_model_faults(graph, equipment), *_secret_faults(graph, equipment)]
    if faults:
        raise InvalidGraph(faults)
    if graph.workspace:
        await workspaces.check_source(graph.workspace, allowed=equipment.allowed_repos)
    checked = set()
    for index, node in enumerate(graph.nodes):
        profile, provider = node.profile, _provider_of(node, graph, equipment)
        kind = (provider and provider.name, profile.harness, profile.model.provider)
        if provider:
            _check_bridge(f"nodes[{index}]", node, graph, provider, equipment)
        if provider and kind not in checked:
            checked.add(kind)
            await _check_sandbox(node, graph, provider)


def _provider_of(node: Node, graph: Graph, equipment: Equipment) -> SandboxProvider | None:
    if node.id != graph.lead.id:
        return equipment.backend
    return equipment.provider(graph.driver_backend) if graph.driver_backend else None


def _model_faults(graph: Graph, equipment: Equipment) -> Iterator[Fault]:
    unusable = set()
    for index, node in enumerate(graph.nodes):
        path, model, harness = f"nodes[{index}].profile", node.profile.model, node.profile.harness
        capped = graph.budget.max_usd or (graph.per_worker.max_usd and node.id != graph.lead.id)
        if capped and priced(model).rates is None:
            yield Fault(
                f"{path}.model",
                f'has no known price for "{model.default}", so maxUsd could not hold. Add '
                "price: {inputPerMTok: ..., outputPerMTok: ...}, or remove maxUsd",
            )
        provider = _provider_of(node, graph, equipment)
        if model.provider in unusable or (
            provider and runs_natively(provider, harness, model.provider)
        ):
            continue
        try:
            apis = equipment.endpoint(model.provider).apis
        except BadInput as error:
            unusable.add(model.provider)
            yield Fault(f"{path}.model.provider", f"cannot be used: {error}")
            continue
        api = HARNESSES[harness].api if harness in HARNESSES else "chat"
        if api not in apis:
            yield Fault(
                f"{path}.harness",
                f'is "{harness}", which needs the {_API_NAMES[api]} API, but the provider '
                f'"{model.provider}" does not speak it. Change one of them, or add "{api}" to '
                "that provider's apis in the host's settings",
            )


def _secret_faults(graph: Graph, equipment: Equipment) -> Iterator[Fault]:
    for index, node in enumerate(graph.nodes):
        for name, server in node.profile.mcp.items():
            for value in (*server.args, *server.env.values(), *server.headers.values()):
                if isinstance(value, SecretRef) and value.key.lower() not in equipment.secrets:
                    yield Fault(
                        f"nodes[{index}].profile.mcp.{name}",
                        f'needs the secret "{value.key}". Set RETINUE_SECRETS__{value.key.upper()} '
                        f"on the host.{nearest(value.key.lower(), equipment.secrets)}",
                    )


def _check_bridge(
    path: str, node: Node, graph: Graph, provider: SandboxProvider, equipment: Equipment
) -> None:
    if (need := _remote_need(node, graph, provider)) and not equipment.reachable:
        message = (
            f'must reach this host for its {need}, which a "{provider.name}" sandbox cannot. Set '
            "RETINUE_BRIDGE_URL to the host's public address, or install the ngrok extra and set "
            "NGROK_AUTHTOKEN"
        )
        raise InvalidGraph([Fault(path, message)])


def _remote_need(node: Node, graph: Graph, provider: SandboxProvider | None) -> str | None:
    profile = node.profile
    if not provider or profile.harness == LOOP_HARNESS or provider.capabilities.bridge != "url":
        return None
    if profile.host_tools or node.id == graph.lead.id:
        return "tools"
    return None if runs_natively(provider, profile.harness, profile.model.provider) else "model"


async def open_bridge(graph: Graph, equipment: Equipment) -> None:
    """Open the tunnel if the graph needs it, so that its failure comes before any spend."""
    if any(_remote_need(node, graph, _provider_of(node, graph, equipment)) for node in graph.nodes):
        await equipment.bridge_url()


async def _check_sandbox(node: Node, graph: Graph, provider: SandboxProvider) -> None:
    bare = await spec_for(provider, graph.sandbox, LOOP_HARNESS, "", key="preflight")
    faults = [Fault("sandbox", f"cannot be had: {what}") for what in lacking(provider, bare)]
    if provider.capabilities.egress:
        faults += blocked_mcp_servers(graph)
    if faults:
        raise InvalidGraph(faults)
    # The provider is asked first, so that no agent is downloaded for a sandbox that cannot run.
    await provider.check(bare)
    await spec_for(
        provider, graph.sandbox, node.profile.harness, node.profile.model.provider, key=""
    )
