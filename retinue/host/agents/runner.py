"""Running an agent CLI in its sandbox. A retry attaches to the agent that is already there."""

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog
from temporalio import activity

from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.models.profile import McpServer
from retinue.core.graph.models.secrets import McpValue, PublicValue
from retinue.core.payloads.agent import RunAgentInput
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.core.records.spend import PricedModel, Spend
from retinue.harnesses.launching import prepare_launch
from retinue.harnesses.protocol import AgentEnvironment
from retinue.harnesses.registry import HARNESSES, install_command
from retinue.host.agents.conversation import list_conversation, restore_conversation
from retinue.host.agents.monitor import AgentMonitor, JsonLinesReader
from retinue.host.bridge.listeners import serve_app
from retinue.host.bridge.relay import start_relay
from retinue.host.context import WrongHost, current_host
from retinue.host.egress import EgressAccess
from retinue.host.executions import superseded
from retinue.host.sandbox_spec import require_harness
from retinue.host.workflow_client import WorkflowSession
from retinue.sandboxes.member import stop_foreground
from retinue.sandboxes.protocol import RunsAgents
from retinue.sandboxes.sandbox import Sandbox

log = structlog.get_logger()

STOPPED = "the agent was stopped"
_DRAIN_SECONDS = 5  # how long the last usage may take to arrive


def command_name(args: RunAgentInput) -> str:
    return f"agent-{args.launch}" if args.launch else "agent"


def cancel_requested() -> bool:
    """Only a cancel from the workflow ends the agent. Otherwise the next attempt attaches to it."""
    why = activity.cancellation_details()
    return bool(why and why.cancel_requested)


def is_continued(args: RunAgentInput) -> bool:
    """Whether an attempt from before continue-as-new may still be serving the agent."""
    return args.continued and activity.info().attempt == 1


async def run_in_sandbox(
    args: RunAgentInput, sandbox: Sandbox, monitor: AgentMonitor, egress: EgressAccess
) -> str:
    """Return what went wrong, for use if the agent sent no final event."""
    host = current_host()
    host.registry.endpoint_of_run(args.grant.model.provider)
    require_harness(args.harness)
    # First, because it can tell a sandbox that has ended from a socket that cannot be created.
    started = await has_started(args, sandbox)
    async with _bridge_for(args, sandbox):
        try:
            if not started:
                await _start(args, sandbox, egress.env)
            log.info("agent attached" if started else "agent started", harness=args.harness)
            trouble = await follow_output(args, sandbox, monitor, egress)
        except asyncio.CancelledError:
            if cancel_requested():
                await stop_foreground(sandbox, command_name(args))
            elif superseded():
                await host.gateway.drained(args.grant.worker_id)
            raise
        with suppress(TimeoutError):
            await asyncio.wait_for(host.gateway.drained(args.grant.worker_id), _DRAIN_SECONDS)
    return trouble


async def has_started(args: RunAgentInput, sandbox: Sandbox) -> bool:
    try:
        await sandbox.provider.attach(sandbox.info.key, command_name(args))
    except LookupError:
        return False
    return True


@asynccontextmanager
async def _bridge_for(args: RunAgentInput, sandbox: Sandbox) -> AsyncIterator[None]:
    host, route = current_host(), sandbox.provider.capabilities.bridge
    async with AsyncExitStack() as stack:
        if route == "url":
            await host.registry.bridge_url()
        else:
            # A proxy on the way to one port may send a connection the requests of several workers.
            only = None if args.box.member and route == "tcp" else args.bearer
            app, folder = functools.partial(host.bridge_app.serve, only), host.bridge_dir(args.box)
            served = serve_app(folder, app, tcp=route == "tcp", defer=is_continued(args))
            await stack.enter_async_context(served)
        if args.grant.tools:
            # In the background, while the CLI starts.
            stack.callback(asyncio.create_task(host.bridge_app.load_mcp()).cancel)
        yield


async def _start(args: RunAgentInput, sandbox: Sandbox, proxy_env: Mapping[str, str]) -> None:
    host, harness, can = current_host(), HARNESSES[args.harness], sandbox.provider.capabilities
    if can.programs is None:
        install = install_command(harness)
        install = dataclasses.replace(install, env={**proxy_env, **install.env})
        done = await sandbox.run(install, name="install", keep=1500)
        if done.exit_code:
            output = (done.stdout + done.stderr).decode(errors="replace").strip()
            raise BadInput(f"{args.harness} could not be installed in the sandbox: {output}")
    public = await host.registry.bridge_url() if can.bridge == "url" else None
    relay = await start_relay(sandbox, bridge_url=public)
    if args.resume:
        await restore_conversation(args.resume, harness, sandbox, host.blobs)
    files = await list_conversation(harness, sandbox) if args.resume or args.launch else []
    if args.launch and not (files or args.may_start_afresh):
        raise BadInput(f"{args.harness} cannot continue: its conversation's files are gone")
    environment = AgentEnvironment(
        workspace=sandbox.info.workspace,
        home=sandbox.info.home,
        model_url=f"{relay.url}/{args.bearer.slug}/model",
        token=host.bridge_app.token(args.bearer),
        conversation=[f"{sandbox.info.home}/{path}" for path in files],
    )
    launch = harness.launch(_task(args, relay.url), environment)
    await sandbox.start(command_name(args), await prepare_launch(launch, sandbox, proxy_env))


async def follow_output(
    args: RunAgentInput, sandbox: Sandbox, monitor: AgentMonitor, egress: EgressAccess
) -> str:
    lines, stderr = JsonLinesReader(HARNESSES[args.harness].reader()), b""
    # Each wait costs requests to a cloud's API, which are rate-limited.
    wait = 0.5 if sandbox.provider.capabilities.programs else 3
    async for part in sandbox.follow(command_name(args), wait=wait):
        stderr = (stderr + part.stderr)[-1500:]
        for entry in lines.feed(part.stdout + (b"" if part.exit_code is None else b"\n")):
            monitor.note(entry)
            if entry.kind == "result":
                egress.read(entry.text)
        await monitor.publish()
        if part.exit_code is None and (monitor.is_over or await monitor.hangs()):
            await stop_foreground(sandbox, command_name(args))
            return _hung(args)
    said = stderr.decode(errors="replace").strip()
    killed = " (killed, perhaps out of memory)" if part.exit_code == 137 else ""
    trouble = f"{args.harness} exited with status {part.exit_code}{killed} before it finished"
    return f"{trouble}: {said}" if said else trouble


async def run_by_provider(
    args: RunAgentInput, sandbox: Sandbox, monitor: AgentMonitor, session: WorkflowSession
) -> str:
    provider, key = sandbox.provider, sandbox.info.key
    assert isinstance(provider, RunsAgents)
    if args.resume or args.launch:
        raise BadInput(
            f'the "{provider.name}" service runs {args.harness} itself and cannot continue a '
            "conversation; choose a model provider that goes through Retinue's gateway"
        )
    public = await current_host().registry.bridge_url() if args.grant.tools else None
    events = provider.run_agent(key, args.harness, args.grant.model, _task(args, public or ""))
    listening = asyncio.create_task(_listen(events, args.grant.model, monitor, session))

    async def stop_and_drain() -> None:
        # The turn's usage may come only with its end.
        with suppress(RetinueError):  # deleting the sandbox will stop it
            await provider.stop_agent(key)
        await asyncio.wait([listening], timeout=_DRAIN_SECONDS)

    try:
        while not (await asyncio.wait([listening], timeout=0.5))[0]:
            await monitor.publish()
            if await monitor.hangs():
                await stop_and_drain()
                if not monitor.finished:
                    monitor.note(AgentEvent(kind="error", text=_hung(args)))
                return _hung(args)
        listening.result()
    except asyncio.CancelledError:
        if cancel_requested():
            await stop_and_drain()
        raise
    finally:
        listening.cancel()
    return f"{args.harness} ended without a reply"


async def _listen(
    events: AsyncIterator[AgentEvent | Spend],
    model: PricedModel,
    monitor: AgentMonitor,
    session: WorkflowSession,
) -> None:
    """The total is an estimate until the turn's stream has been read to its end."""
    total = model.estimate(0, 0)
    await session.report(total)
    async for event in events:
        if isinstance(event, AgentEvent):
            monitor.note(event)
        else:
            total = event
            await session.report(total.model_copy(update={"estimated": True}))
    await session.report(total)


def _hung(args: RunAgentInput) -> str:
    idle = current_host().agent_idle
    return f"{args.harness} hung: it did nothing for {idle:g} s (RETINUE_AGENT_IDLE_SECONDS)"


def _task(args: RunAgentInput, bridge_url: str) -> AgentTask:
    mcp = {name: _link(server) for name, server in args.mcp.items() if server.enabled}
    if args.grant.tools:
        token = current_host().bridge_app.token(args.bearer)
        url = f"{bridge_url}/{args.bearer.slug}/mcp"
        mcp["retinue"] = McpLink(url=url, headers={"Authorization": f"Bearer {token}"})
    return AgentTask.for_model(
        args.grant.model,
        system_prompt=args.system_prompt,
        task=args.task,
        mcp=mcp,
        seconds=args.box.lifetime,
        from_repo=args.from_repo,
    )


def _link(server: McpServer) -> McpLink:
    return McpLink(
        command=(server.command, *map(_value, server.args)) if server.command else (),
        env={name: _value(value) for name, value in server.env.items()},
        url=server.url,
        headers={name: _value(value) for name, value in server.headers.items()},
    )


def _value(value: McpValue) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, PublicValue):
        return value.value
    secret = current_host().registry.secrets.get(value.key.lower())
    if secret is None:
        raise WrongHost(f'the run uses the secret "{value.key}", which this host does not have')
    return f"Bearer {secret}" if value.format == "bearer" else secret
