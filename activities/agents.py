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
from retinue.activities.sandboxes import egress_for, runs_natively
from retinue.activities.services import WrongHost
from retinue.bridge.reach import serve_app, start_relay
from retinue.errors import BadInput
from retinue.graph.agent import Entry, Job, McpLink
from retinue.graph.shape import McpServer, McpValue, PublicValue
from retinue.harnesses.protocol import Place
from retinue.harnesses.registry import HARNESSES, install_command
from retinue.sandboxes.agents import RunsAgents
from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.sandbox import Sandbox

_AGENT = "agent"

log = structlog.get_logger()


@activity.defn
async def run_agent(step: RunAgent) -> AgentEnd:
    host = services.current()
    sandbox = host.sandbox(step.box)
    desk = WorkflowDesk(host.client, host.blobs, step.bearer)
    watch = Watch(desk)
    try:
        with host.door.attending(step.bearer, step.grant):
            if runs_natively(sandbox.provider, step.harness, step.grant.model.provider):
                return await _run_by_provider(step, sandbox, watch, desk)
            return await _run_in_sandbox(step, sandbox, watch)
    except SandboxGone as gone:
        return await watch.end(str(gone), overrule=not watch.finished)
    except asyncio.CancelledError:
        # Only the workflow's own request ends the agent. Otherwise another attempt takes it up.
        why = activity.cancellation_details()
        if not (why and why.cancel_requested):
            raise
        await _stop(step, sandbox)
        return await watch.end("the agent was stopped", overrule=True)


async def _run_in_sandbox(step: RunAgent, sandbox: Sandbox, watch: Watch) -> AgentEnd:
    host = services.current()
    try:
        host.equipment.endpoint(step.grant.model.provider)
    except BadInput as error:
        raise WrongHost(str(error)) from None
    started = await _has_started(sandbox)
    async with _bridge_for(step, sandbox), egress_for(step.box) as egress:
        if not started:
            await _start(step, sandbox, egress.env)
        log.info("agent attached" if started else "agent started", harness=step.harness)
        end = await _follow(step, sandbox, watch)
        with suppress(TimeoutError):
            await asyncio.wait_for(host.gateway.drained(step.grant.worker_id), 5)
    return end.model_copy(update={"warnings": egress.warnings})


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


async def _follow(step: RunAgent, sandbox: Sandbox, watch: Watch) -> AgentEnd:
    lines, stderr = Lines(HARNESSES[step.harness].reader()), b""
    async for part in sandbox.follow(_AGENT, wait=0.5):
        stderr = (stderr + part.stderr)[-1500:]
        for entry in lines.feed(part.stdout + (b"" if part.exit_code is None else b"\n")):
            watch.note(entry)
        await watch.publish()
        if part.exit_code is None and (watch.is_over or await watch.hangs()):
            await sandbox.stop(_AGENT)
            return await watch.end(_hung(step))
    said = stderr.decode(errors="replace").strip()
    killed = " (killed, perhaps for want of memory)" if part.exit_code == 137 else ""
    trouble = f"{step.harness} exited with status {part.exit_code}{killed} before it finished"
    return await watch.end(f"{trouble}: {said}" if said else trouble)


async def _run_by_provider(
    step: RunAgent, sandbox: Sandbox, watch: Watch, desk: WorkflowDesk
) -> AgentEnd:
    assert isinstance(sandbox.provider, RunsAgents)
    public = await services.current().equipment.bridge_url() if step.grant.tools else None
    job = _job(step, public or "")
    events = sandbox.provider.run_agent(sandbox.info.key, step.harness, step.grant.model, job)

    async def listen() -> None:
        async for event in events:
            if isinstance(event, Entry):
                watch.note(event)
            else:
                await desk.report(event)

    listening = asyncio.create_task(listen())
    try:
        while not (await asyncio.wait([listening], timeout=0.5))[0]:
            await watch.publish()
            if await watch.hangs():
                await _stop(step, sandbox)
                return await watch.end(_hung(step))
        listening.result()
    finally:
        listening.cancel()
    return await watch.end(f"{step.harness} ended without a reply")


async def _stop(step: RunAgent, sandbox: Sandbox) -> None:
    provider = sandbox.provider
    with suppress(SandboxGone):
        if isinstance(provider, RunsAgents) and provider.runs(
            step.harness, step.grant.model.provider
        ):
            await provider.stop_agent(sandbox.info.key)
        else:
            await sandbox.stop(_AGENT)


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
