"""Whether a graph can run on this host, found out before anything is spent or created."""

import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial

from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph, Problem, nearest, quoted
from retinue.core.graph.models.graph import Graph, Node
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.models.secrets import SecretRef
from retinue.core.graph.rules import Known, blocked_mcp_servers, unknown_names
from retinue.core.records.spend import Api, PricedModel
from retinue.core.redaction import SHORTEST
from retinue.harnesses.registry import HARNESSES, harness_names
from retinue.host.context import HostRegistry
from retinue.host.sandbox_spec import AgentKind, agent_kind, needs_bridge, spec_for
from retinue.models.endpoints import PATHS
from retinue.models.resolution import resolve_model, temperature_problem
from retinue.repo import workspaces
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.validation import lacks

_API_NAMES = {"chat": "chat completions", "responses": "Responses", "messages": "Messages"}
_TRUSTED_SECONDS = 10


def install_problems(graph: Graph, registry: HostRegistry) -> Iterator[Problem]:
    install, backend = graph.workspace.install if graph.workspace else None, registry.backend
    if install is None:
        return
    for name, value in install.env.items():
        if not isinstance(value, SecretRef):
            continue
        path, secret = f"workspace.install.env.{name}", registry.secrets.get(value.key.lower())
        if secret is None:
            yield _missing_secret(path, value, registry)
        elif max(map(len, secret.splitlines()), default=0) < SHORTEST:
            yield Problem(
                path,
                f"is a secret of under {SHORTEST} characters, which cannot be found in logs and "
                "files to be removed; use a longer one, or give a public value",
            )
    policy = install.egress_policy
    if policy and policy.mode not in backend.capabilities.egress:
        yield Problem(
            "workspace.install.egressPolicy.mode",
            f'is set, but the "{backend.name}" backend cannot enforce "{policy.mode}"; '
            "remove it or choose another backend",
        )


def known_to(registry: HostRegistry, run_id: str = "") -> Known:
    own_checks = [name for run, name in registry.run_checks if run == run_id]
    return Known(
        tools=registry.tools,
        checks=[*registry.checks, *own_checks],
        harnesses=harness_names(),
        providers=registry.endpoint_names,
    )


async def preflight(graph: Graph, registry: HostRegistry, run_id: str) -> None:
    """Raise `InvalidGraph` with every problem, or install what the run needs."""
    problems = unknown_names(graph, **vars(known_to(registry, run_id)))
    if graph.driver_backend and graph.driver_backend not in registry.providers:
        names = ", ".join(registry.providers)
        message = f'is "{graph.driver_backend}", but this host has only: {names}'
        problems.append(Problem("driverBackend", f"{message}. Start it with --driver-backend"))
    problems = problems or [
        *await _price_problems(graph),
        *_model_problems(graph, registry),
        *_secret_problems(graph, registry),
        *install_problems(graph, registry),
        *_sharing_problems(graph, registry),
    ]
    if problems:
        raise InvalidGraph(problems)
    if workspace := graph.workspace:
        source = partial(workspaces.check_source, workspace, allowed=registry.allowed_repos)
        await _unless_recent(registry, workspace, source)
    await _check_sandboxes(graph, registry)


def _provider_of(node: Node, graph: Graph, registry: HostRegistry) -> SandboxProvider | None:
    if not graph.is_lead(node):
        return registry.backend
    return registry.provider(graph.driver_backend) if graph.driver_backend else None


def apis_of(harness: str) -> tuple[Api, ...]:
    return tuple(HARNESSES[harness].apis) if harness in HARNESSES else tuple(PATHS)


def _kind_of(node: Node, graph: Graph, registry: HostRegistry) -> AgentKind:
    profile = node.profile
    return agent_kind(_provider_of(node, graph, registry), profile.harness, profile.model.provider)


async def resolved_models(graph: Graph, registry: HostRegistry) -> dict[str, PricedModel]:
    """By node. The graph must have passed `preflight`."""
    resolved: dict[tuple[Model, str], PricedModel] = {}
    for node in graph.agents.values():
        model, harness = node.profile.model, node.profile.harness
        if (model, harness) not in resolved:
            native = _kind_of(node, graph, registry) == "provider"
            endpoint = None if native else registry.endpoint(model.provider)
            resolved[model, harness] = await resolve_model(model, endpoint, apis_of(harness))
    return {
        node.id: resolved[node.profile.model, node.profile.harness]
        for node in graph.agents.values()
    }


async def _price_problems(graph: Graph) -> list[Problem]:
    if not (graph.budget.max_usd or graph.per_worker.max_usd):
        return []
    models = {
        node.id: await resolve_model(node.profile.model, None) for node in graph.agents.values()
    }
    return [
        Problem(
            f"{where}.profile.model",
            f'has no known price for "{models[node.id].name}", so maxUsd cannot be enforced. Add '
            "price: {inputPerMTok: ..., outputPerMTok: ..., cachedInputPerMTok: ..., "
            "cacheWritePerMTok: ...}, or remove maxUsd",
        )
        for where, node in graph.agents.items()
        if models[node.id].rates is None and (graph.budget.max_usd or not graph.is_lead(node))
    ]


def _model_problems(graph: Graph, registry: HostRegistry) -> Iterator[Problem]:
    unusable = set()
    for where, node in graph.agents.items():
        path, model, harness = f"{where}.profile", node.profile.model, node.profile.harness
        if refusal := temperature_problem(model):
            yield Problem(f"{path}.model.temperature", refusal)
        if model.provider in unusable or _kind_of(node, graph, registry) == "provider":
            continue
        try:
            apis = registry.endpoint(model.provider).apis
        except BadInput as error:
            unusable.add(model.provider)
            yield Problem(f"{path}.model.provider", f"cannot be used: {error}")
            continue
        spoken = apis_of(harness)
        names = " or ".join(_API_NAMES[api] for api in spoken)
        if model.api and model.api not in spoken:
            yield Problem(
                f"{path}.model.api",
                f'is "{model.api}", but the harness "{harness}" needs the {names} API. Remove it',
            )
        elif model.api and model.api not in apis:
            yield Problem(
                f"{path}.model.api",
                f'is "{model.api}", but the provider "{model.provider}" does not speak it. Remove '
                f"it, or add \"{model.api}\" to that provider's apis in the host's settings",
            )
        elif not set(spoken) & set(apis):
            yield Problem(
                f"{path}.harness",
                f'is "{harness}", which needs the {names} API, but the provider '
                f'"{model.provider}" does not speak it. Change one of them, or add "{spoken[0]}" '
                "to that provider's apis in the host's settings",
            )


def _secret_problems(graph: Graph, registry: HostRegistry) -> Iterator[Problem]:
    for where, node in graph.agents.items():
        for name, server in node.profile.mcp.items():
            for value in (*server.args, *server.env.values(), *server.headers.values()):
                if isinstance(value, SecretRef) and value.key.lower() not in registry.secrets:
                    yield _missing_secret(f"{where}.profile.mcp.{name}", value, registry)


def _missing_secret(path: str, secret: SecretRef, registry: HostRegistry) -> Problem:
    return Problem(
        path,
        f'needs the secret "{secret.key}". Set RETINUE_SECRETS__{secret.key.upper()} '
        f"on the host.{nearest(secret.key.lower(), registry.secrets)}",
    )


def _sharing_problems(graph: Graph, registry: HostRegistry) -> Iterator[Problem]:
    backend = registry.backend
    uses_hosts_ports = backend.capabilities.on_this_machine and not backend.capabilities.egress
    for name, nodes in graph.shared_sandboxes.items():
        for where, node in nodes.items():
            others = ", ".join(path for path in nodes if path != where)
            shared = f"is {quoted(name)}" + (others and f", as is that of {others}")
            if graph.is_lead(node) and graph.driver_backend != backend.name:
                problem = (
                    f'this lead runs on "{graph.driver_backend}" and the workers on '
                    f'"{backend.name}"; make driverBackend and the backend equal'
                )
            elif isinstance(node, Node) and _kind_of(node, graph, registry) == "provider":
                problem = (
                    f'the "{backend.name}" service runs this agent itself, alone in a sandbox; '
                    "choose a model provider that goes through Retinue's gateway"
                )
            elif uses_hosts_ports and graph.workspace and graph.workspace.services:
                problem = (
                    f'on the "{backend.name}" backend its services would hold the ports that other '
                    "sandboxes of the run need; use the local or docker backend"
                )
            else:
                continue
            yield Problem(f"{where}.sharedSandbox", f"{shared}, but {problem}, or remove it")


def _check_bridge(
    path: str, node: Node, graph: Graph, provider: SandboxProvider, registry: HostRegistry
) -> None:
    if (need := _remote_need(node, graph, provider)) and not registry.reachable:
        message = (
            f'must reach this host for its {need}, which a "{provider.name}" sandbox cannot. Set '
            "RETINUE_BRIDGE_URL to the host's public address, or install the ngrok extra and set "
            "NGROK_AUTHTOKEN"
        )
        raise InvalidGraph([Problem(path, message)])


def _remote_need(node: Node, graph: Graph, provider: SandboxProvider | None) -> str | None:
    profile = node.profile
    kind = agent_kind(provider, profile.harness, profile.model.provider)
    has_tools = bool(profile.host_tools) or graph.is_lead(node)
    if (
        provider
        and provider.capabilities.bridge == "url"
        and needs_bridge(kind, has_tools=has_tools)
    ):
        return "tools" if has_tools else "model"
    return None


async def open_bridge(graph: Graph, registry: HostRegistry) -> None:
    """Before any spend, open the tunnel if it is needed, and see that its address can be used."""
    for node in graph.agents.values():
        provider = _provider_of(node, graph, registry)
        if provider and _remote_need(node, graph, provider):
            await _check_provider(provider, graph, registry, await registry.bridge_url())


async def _check_provider(
    provider: SandboxProvider, graph: Graph, registry: HostRegistry, bridge_url: str | None = None
) -> None:
    bare = await spec_for(provider, graph.sandbox, LOOP_HARNESS, "", key="preflight")
    problems = lacks(provider, bare)
    if provider.capabilities.egress:
        problems += blocked_mcp_servers(graph)
    if problems:
        raise InvalidGraph(problems)
    asked = (provider.name, graph.sandbox.model_dump_json(), bridge_url)
    spec = replace(bare, bridge_url=bridge_url)
    await _unless_recent(registry, asked, partial(provider.check, spec))


async def _check_sandboxes(graph: Graph, registry: HostRegistry) -> None:
    if not graph.agents:  # a flow of commands
        await _check_provider(registry.backend, graph, registry)
    for where, node in graph.agents.items():
        if provider := _provider_of(node, graph, registry):
            _check_bridge(where, node, graph, provider, registry)
            # Asked first, so that no agent is downloaded for a sandbox that cannot run.
            await _check_provider(provider, graph, registry)
            profile = node.profile
            install = partial(
                spec_for, provider, graph.sandbox, profile.harness, profile.model.provider, key=""
            )
            await _unless_recent(
                registry, (provider.name, profile.harness, profile.model.provider), install
            )


async def _unless_recent(
    registry: HostRegistry, what: Hashable, check: Callable[[], Awaitable[object]]
) -> None:
    """Preflight runs before a run starts and again as it starts. Skip a check that just passed."""
    passed, now = registry.passed_preflight, time.monotonic()
    for stale in [each for each, when in passed.items() if now - when > _TRUSTED_SECONDS]:
        del passed[stale]
    if what not in passed:
        await check()
        passed[what] = time.monotonic()
