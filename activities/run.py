"""A run's own activities: validating its input, waiting for its turn, and notifying the user."""

import asyncio
import json

import structlog
from pydantic_core import to_json
from temporalio import activity

from retinue.activities import NOTIFY, PREPARE_RUN, RESOLVE_GRAPH, WAIT_FOR_PLACE
from retinue.activities.preflight import open_bridge, preflight, resolved_models
from retinue.core.graph.models.graph import Graph, Node
from retinue.core.graph.prompts import system_prompt
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.builtin_tools import INSTALL_TOOL
from retinue.core.payloads.deployment import Backend, DeploymentConfig
from retinue.core.payloads.ending_tools import ENDING_TOOLS
from retinue.core.payloads.origin import origin_in
from retinue.core.payloads.run import ResolvedGraph, RunConfig
from retinue.core.payloads.tools import ToolSchema
from retinue.core.payloads.waiting import Notification
from retinue.core.records.hidden_text import as_plain_text
from retinue.host.context import HostContext, HostRegistry, current_host
from retinue.host.heartbeats import report_wait, send_heartbeat
from retinue.sandboxes.protocol import SandboxProvider

log = structlog.get_logger()


@activity.defn(name=RESOLVE_GRAPH.name)
async def resolve_graph(text: str) -> ResolvedGraph:
    """History records the result with every default, so a later release cannot change them.

    Every run begins here, so this is also where its task loses any invisible characters.
    """
    data = json.loads(text)
    graph, origin = await asyncio.to_thread(parse_graph, data), origin_in(data)
    task, ticket = as_plain_text(graph.deliverable.describe), origin.ticket
    own = task if ticket is None else as_plain_text(ticket.text)
    deliverable = graph.deliverable.model_copy(update={"describe": task.text})
    if note := own.note or task.note:
        log.warning(note)
    return ResolvedGraph(
        graph=graph.model_copy(update={"deliverable": deliverable}),
        ticket=ticket.model_copy(update={"text": own.text}) if ticket and own.note else None,
        warnings=(*origin.warnings, note) if note else origin.warnings,
    )


@activity.defn(name=PREPARE_RUN.name)
async def prepare_run(graph: Graph) -> RunConfig:
    host = current_host()
    registry = host.registry
    # Only pinning reads the repository, so a run whose base is pinned already does not need it.
    workspace = graph.workspace and graph.workspace.model_copy(update={"repo": None})
    without_repo = graph.model_copy(update={"workspace": workspace})
    await preflight(without_repo, registry, activity.info().workflow_id or "")
    await open_bridge(graph, registry)

    def backend(provider: SandboxProvider) -> Backend:
        return Backend(
            name=provider.name,
            on_this_machine=provider.capabilities.on_this_machine,
            quick=provider.name in registry.quick,
        )

    granted = {name: None for node in graph.agents.values() for name in node.profile.host_tools}
    return RunConfig(
        terms=deployment_config(host),
        backend=backend(registry.backend),
        driver_backend=backend(registry.provider(name)) if (name := graph.driver_backend) else None,
        models=await resolved_models(graph, registry),
        tools={name: _schema_of(name, registry) for name in granted},
        searchable=host.searchable,
        queued=not host.run_queue.enter(activity.info().workflow_id or ""),
        brief_sizes={node.id: _input_size(graph, node, registry) for node in graph.agents.values()},
    )


def deployment_config(host: HostContext) -> DeploymentConfig:
    return DeploymentConfig(
        deployment=host.deployment,
        shared=host.machine_queue is not None,
        machine_timeout=host.machine_timeout,
        history=host.history,
        heartbeat_timeout=host.heartbeat_timeout,
        notifies=host.notifier is not None,
    )


def _schema_of(name: str, registry: HostRegistry) -> ToolSchema:
    if name == INSTALL_TOOL.name and name not in registry.tools:
        return INSTALL_TOOL
    if name in ENDING_TOOLS and name not in registry.tools:
        return ENDING_TOOLS[name].schema
    return registry.tool(name).schema


@activity.defn(name=WAIT_FOR_PLACE.name)
async def wait_for_place(run_id: str) -> None:
    report_wait("its turn", "this host is at its limit of runs (RETINUE_MAX_RUNS)")
    send_heartbeat()
    await current_host().run_queue.wait_to_enter(run_id)


@activity.defn(name=NOTIFY.name)
async def notify(notification: Notification) -> None:
    if notifier := current_host().notifier:
        await notifier.send(notification)


def _input_size(graph: Graph, node: Node, registry: HostRegistry) -> int:
    tools = [_schema_of(name, registry) for name in node.profile.host_tools]
    parts = (node.profile.mcp, graph.sandbox, graph.workspace, graph.deliverable.check, tools)
    return len(to_json((system_prompt(graph, node), parts)))
