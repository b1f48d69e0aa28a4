"""Running an agent CLI in its sandbox. A retry attaches to the agent that is already there."""

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog
from temporalio import activity

from retinue.activities import services
from retinue.activities.agent_watch import Lines, Watch
from retinue.activities.desk import WorkflowDesk
from retinue.activities.messages import AgentEnd, RunAgent
from retinue.activities.sandboxes import Egress, egress_for, runs_natively
from retinue.activities.services import WrongHost
from retinue.bridge.reach import serve_app, start_relay
from retinue.errors import BadInput, RetinueError
from retinue.graph.agent import Entry, Job, McpLink
from retinue.graph.record import BlobRef
from retinue.graph.shape import McpServer, McpValue, PublicValue
from retinue.graph.spend import PricedModel, Spend
from retinue.harnesses.protocol import Place
from retinue.harnesses.registry import HARNESSES, install_command
from retinue.sandboxes.agents import RunsAgents
from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.sandbox import Sandbox

_AGENT = "agent"
_STOPPED = "the agent was stopped"
_DRAIN_SECONDS = 5  # how long the last usage may take to arrive

log = structlog.get_logger()


@activity.defn
async def run_agent(step: RunAgent) -> AgentEnd:
    host = services.current()
    sandbox = host.sandbox(step.box)
    desk = WorkflowDesk(host.client, host.blobs, step.bearer)
    watch, egress = Watch(desk), Egress()
    try:
        with host.door.attending(step.bearer, step.grant):
            if runs_natively(sandbox.provider, step.harness, step.grant.model.provider):
                trouble = await _run_by_provider(step, sandbox, watch, desk)
            else:
                async with egress_for(step.box) as egress:
                    trouble = await _run_in_sandbox(step, sandbox, watch, egress)
        end = await watch.end(trouble)
    except SandboxGone as gone:
        end = await watch.end(str(gone), overrule=not watch.finished)
    except asyncio.CancelledError:
        if not _told_to_stop():
            raise
        end = await watch.end(_STOPPED, overrule=not watch.finished)
    return end.model_copy(update={"warnings": egress.warnings})


@activity.defn
async def save_agent_log(step: RunAgent) -> BlobRef | None:
    """The transcript of an agent that was stopped while no attempt was following it."""
    host = services.current()
    sandbox = host.sandbox(step.box)
    if not await _has_started(sandbox):  # also if its provider runs it
        return None
    await sandbox.stop(_AGENT)
    watch = Watch(WorkflowDesk(host.client, host.blobs, step.bearer))
    await _follow(step, sandbox, watch, Egress())
    return (await watch.end(_STOPPED, overrule=True)).log


def _told_to_stop() -> bool:
    """Only the workflow's own request ends the agent. Otherwise another attempt takes it up."""
    why = activity.cancellation_details()
    return bool(why and why.cancel_requested)


async def _run_in_sandbox(step: RunAgent, sandbox: Sandbox, watch: Watch, egress: Egress) -> str:
    """Gives what went wrong, in case the agent has no last word of its own."""
    host = services.current()
    try:
        host.equipment.endpoint(step.grant.model.provider)
    except BadInput as error:
        raise WrongHost(str(error)) from None
    async with _bridge_for(step, sandbox):
        try:
            if not (started := await _has_started(sandbox)):
                await _start(step, sandbox, egress.env)
            log.info("agent attached" if started else "agent started", harness=step.harness)
            trouble = await _follow(step, sandbox, watch, egress)
        except asyncio.CancelledError:
            if _told_to_stop():
                await sandbox.stop(_AGENT)
            raise
        with suppress(TimeoutError):
            await asyncio.wait_for(host.gateway.drained(step.grant.worker_id), _DRAIN_SECONDS)
    return trouble


async def _has_started(sandbox: Sandbox) -> bool:
    try:
        await sandbox.provider.attach(sandbox.info.key, _AGENT)
    except LookupError:
        return False
    return True


@asynccontextmanager
async def _bridge_for(step: RunAgent, sandbox: Sandbox) -> AsyncIterator[None]:
    host, route = services.current(), sandbox.provider.capabilities.bridge
    async with AsyncExitStack() as stack:
        if route == "url":
            await host.equipment.bridge_url()
        else:
            app = functools.partial(host.door.serve, step.bearer)
            folder = host.seats.bridge_dir(sandbox.info.key)
            await stack.enter_async_context(serve_app(folder, app, tcp=route == "tcp"))
        if step.grant.tools:
            # In the background, while the CLI starts.
            stack.callback(asyncio.create_task(host.door.load_mcp()).cancel)
        yield


async def _start(step: RunAgent, sandbox: Sandbox, proxy_env: Mapping[str, str]) -> None:
    host, harness, can = services.current(), HARNESSES[step.harness], sandbox.provider.capabilities
    if can.programs is None:
        install = install_command(harness)
        install = dataclasses.replace(install, env={**proxy_env, **install.env})
        done = await sandbox.run(install, name="install", keep=1500)
        if done.exit_code:
            output = (done.stdout + done.stderr).decode(errors="replace").strip()
            raise BadInput(f"{step.harness} could not be installed in the sandbox: {output}")
    public = await host.equipment.bridge_url() if can.bridge == "url" else None
    relay = await start_relay(sandbox, bridge_url=public)
    place = Place(
        workspace=sandbox.info.workspace,
        home=sandbox.info.home,
        model_url=f"{relay.url}/{step.bearer.slug}/model",
        token=host.door.token(step.bearer),
    )
    launch = harness.launch(_job(step, relay.url), place)
    for path, content in launch.files.items():
        await sandbox.write(path, content)
    command = Command(argv=launch.argv, env={**proxy_env, **launch.env}, stdin=launch.stdin)
    await sandbox.start(_AGENT, command)


async def _follow(step: RunAgent, sandbox: Sandbox, watch: Watch, egress: Egress) -> str:
    lines, stderr = Lines(HARNESSES[step.harness].reader()), b""
    async for part in sandbox.follow(_AGENT, wait=0.5):
        stderr = (stderr + part.stderr)[-1500:]
        for entry in lines.feed(part.stdout + (b"" if part.exit_code is None else b"\n")):
            watch.note(entry)
            if entry.kind == "result":
                egress.read(entry.text)
        await watch.publish()
        if part.exit_code is None and (watch.is_over or await watch.hangs()):
            await sandbox.stop(_AGENT)
            return _hung(step)
    said = stderr.decode(errors="replace").strip()
    killed = " (killed, perhaps for want of memory)" if part.exit_code == 137 else ""
    trouble = f"{step.harness} exited with status {part.exit_code}{killed} before it finished"
    return f"{trouble}: {said}" if said else trouble


async def _run_by_provider(
    step: RunAgent, sandbox: Sandbox, watch: Watch, desk: WorkflowDesk
) -> str:
    provider, key = sandbox.provider, sandbox.info.key
    assert isinstance(provider, RunsAgents)
    public = await services.current().equipment.bridge_url() if step.grant.tools else None
    events = provider.run_agent(key, step.harness, step.grant.model, _job(step, public or ""))
    listening = asyncio.create_task(_listen(events, step.grant.model, watch, desk))

    async def stop_and_drain() -> None:
        # The turn's usage may come only with its end.
        with suppress(RetinueError):  # deleting the sandbox will stop it
            await provider.stop_agent(key)
        await asyncio.wait([listening], timeout=_DRAIN_SECONDS)

    try:
        while not (await asyncio.wait([listening], timeout=0.5))[0]:
            await watch.publish()
            if await watch.hangs():
                await stop_and_drain()
                if not watch.finished:
                    watch.note(Entry(kind="error", text=_hung(step)))
                return _hung(step)
        listening.result()
    except asyncio.CancelledError:
        if _told_to_stop():
            await stop_and_drain()
        raise
    finally:
        listening.cancel()
    return f"{step.harness} ended without a reply"


async def _listen(
    events: AsyncIterator[Entry | Spend], model: PricedModel, watch: Watch, desk: WorkflowDesk
) -> None:
    """A total is only an estimate until the turn has been heard to its end."""
    total = model.estimate(0, 0)
    await desk.report(total)
    async for event in events:
        if isinstance(event, Entry):
            watch.note(event)
        else:
            total = event
            await desk.report(total.model_copy(update={"estimated": True}))
    await desk.report(total)


def _hung(step: RunAgent) -> str:
    idle = services.current().agent_idle
    return f"{step.harness} hung: it did nothing for {idle:g} s (RETINUE_AGENT_IDLE_SECONDS)"


def _job(step: RunAgent, bridge_url: str) -> Job:
    mcp = {name: _link(server) for name, server in step.mcp.items() if server.enabled}
    if step.grant.tools:
        token = services.current().door.token(step.bearer)
        url = f"{bridge_url}/{step.bearer.slug}/mcp"
        mcp["retinue"] = McpLink(url=url, headers={"Authorization": f"Bearer {token}"})
    return Job(
        system_prompt=step.system_prompt,
        task=step.task,
        model=step.grant.model.name,
        mcp=mcp,
        seconds=step.box.lifetime,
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
    secret = services.current().equipment.secrets.get(value.key.lower())
    if secret is None:
        raise WrongHost(f'the run uses the secret "{value.key}", which this host does not have')
    return f"Bearer {secret}" if value.format == "bearer" else secret
