"""Whether a graph can run on this host, found out before anything is spent or created."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial

import structlog
from pydantic_core import to_json
from temporalio import activity

from retinue import workspaces
from retinue.activities import services
from retinue.activities.messages import Backend, Facts, Pin, Terms
from retinue.activities.sandboxes import runs_natively, spec_for
from retinue.activities.services import Equipment
from retinue.errors import BadInput
from retinue.graph.faults import Fault, InvalidGraph, nearest
from retinue.graph.prompts import system_prompt
from retinue.graph.rules import Known, blocked_mcp_servers, unknown_names
from retinue.graph.shape import LOOP_HARNESS, Graph, Node, SecretRef
from retinue.graph.spend import PricedModel
from retinue.harnesses.registry import HARNESS_NAMES, HARNESSES
from retinue.models.prices import priced
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.registry import lacks
from retinue.workspaces import Base

_API_NAMES = {"chat": "chat completions", "responses": "Responses", "messages": "Messages"}
_TRUSTED_SECONDS = 10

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
        models=await _models(graph),
        tools={name: equipment.tool(name).schema for name in granted},
        searchable=host.searchable,
        brief_sizes={node.id: _brief_size(graph, node, equipment) for node in graph.nodes},
    )


def _brief_size(graph: Graph, node: Node, equipment: Equipment) -> int:
    tools = [equipment.tool(name).schema for name in node.profile.host_tools]
    parts = (node.profile.mcp, graph.sandbox, graph.workspace, graph.deliverable.check, tools)
    return len(to_json((system_prompt(graph, node), parts)))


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
    faults = faults or [
        *await _price_faults(graph),
        *_model_faults(graph, equipment),
        *_secret_faults(graph, equipment),
    ]
    if faults:
        raise InvalidGraph(faults)
    if workspace := graph.workspace:
        source = partial(workspaces.check_source, workspace, allowed=equipment.allowed_repos)
        await _unless_recent(equipment, workspace, source)
    await _check_sandboxes(graph, equipment)


def _provider_of(node: Node, graph: Graph, equipment: Equipment) -> SandboxProvider | None:
    if node.id != graph.lead.id:
        return equipment.backend
    return equipment.provider(graph.driver_backend) if graph.driver_backend else None


async def _models(graph: Graph) -> dict[str, PricedModel]:
    """By node. In a thread, since the first look-up loads the whole list of prices."""
    return await asyncio.to_thread(lambda: {n.id: priced(n.profile.model) for n in graph.nodes})


async def _price_faults(graph: Graph) -> list[Fault]:
    if not (graph.budget.max_usd or graph.per_worker.max_usd):
        return []
    models = await _models(graph)
    return [
        Fault(
            f"nodes[{index}].profile.model",
            f'has no known price for "{models[node.id].name}", so maxUsd could not hold. Add '
            "price: {inputPerMTok: ..., outputPerMTok: ...}, or remove maxUsd",
        )
        for index, node in enumerate(graph.nodes)
        if models[node.id].rates is None and (graph.budget.max_usd or node.id != graph.lead.id)
    ]


def _model_faults(graph: Graph, equipment: Equipment) -> Iterator[Fault]:
    unusable = set()
    for index, node in enumerate(graph.nodes):
        path, model, harness = f"nodes[{index}].profile", node.profile.model, node.profile.harness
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


async def _check_sandboxes(graph: Graph, equipment: Equipment) -> None:
    for index, node in enumerate(graph.nodes):
        if provider := _provider_of(node, graph, equipment):
            _check_bridge(f"nodes[{index}]", node, graph, provider, equipment)
            bare = await spec_for(provider, graph.sandbox, LOOP_HARNESS, "", key="preflight")
            faults = lacks(provider, bare)
            if provider.capabilities.egress:
                faults += blocked_mcp_servers(graph)
            if faults:
                raise InvalidGraph(faults)
            # Asked first, so that no agent is downloaded for a sandbox that cannot run.
            asked = (provider.name, graph.sandbox.model_dump_json())
            await _unless_recent(equipment, asked, partial(provider.check, bare))
            profile = node.profile
            install = partial(
                spec_for, provider, graph.sandbox, profile.harness, profile.model.provider, key=""
            )
            await _unless_recent(
                equipment, (provider.name, profile.harness, profile.model.provider), install
            )


async def _unless_recent(
    equipment: Equipment, what: Hashable, check: Callable[[], Awaitable[object]]
) -> None:
    """A run is vetted before it starts and again as it does. What has just passed is trusted."""
    passed, now = equipment.vetted, time.monotonic()
    for stale in [each for each, when in passed.items() if now - when > _TRUSTED_SECONDS]:
        del passed[stale]
    if what not in passed:
        await check()
        passed[what] = time.monotonic()
