"""Making and deleting sandboxes, and giving them their way out while a step runs."""

import asyncio
import dataclasses
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from retinue.activities import services
from retinue.activities.labels import Labels
from retinue.activities.messages import SPAWN_TOOL, Box, Claim, Create, Delete
from retinue.bridge.reach import serve_proxy, start_relay
from retinue.graph.ids import lead_id
from retinue.graph.shape import SandboxOptions
from retinue.graph.text import one_line
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.redaction import redact
from retinue.sandboxes.agents import RunsAgents
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec

# How libc, curl, git, npm and Go say that they found no network.
_NO_NETWORK = re.compile(
    "failure in name resolution|[Cc]ould not resolve host|[Nn]etwork is unreachable"
    "|getaddrinfo (EAI_AGAIN|ENOTFOUND)|dial tcp: lookup"
)
_NO_POLICY = (
    "a command seems to have needed the network, and the sandbox has none; to give it some, set "
    "sandbox.egressPolicy to {mode: strict, allowDomains: [...]}"
)

log = structlog.get_logger()


@activity.defn
async def take_seat(claim: Claim) -> str | None:
    """The queue that serves this machine's sandboxes, or None if the machine has its fill."""
    host = services.current()
    host.equipment.provider(claim.backend)
    # A lead only waits for its workers, so leads that held every seat would wait for ever.
    always = claim.owners[Labels.WORKER] == lead_id(claim.owners[Labels.RUN])
    if not host.seats.take(claim.key, _labels(claim), always=always):
        return None
    return host.machine_queue or activity.info().task_queue


@activity.defn
async def await_seat(claim: Claim) -> str:
    for _ in range(20):
        if queue := await take_seat(claim):
            return queue
        await asyncio.sleep(0.1)
    raise ApplicationError(
        "waiting for room: this machine is at its limit of sandboxes (RETINUE_MAX_SANDBOXES)",
        type="MachineFull",
        next_retry_delay=timedelta(seconds=0.1),
    )


@activity.defn
async def create_sandbox(step: Create) -> Box:
    host, claim = services.current(), step.claim
    provider = host.equipment.provider(claim.backend)
    for name in set(step.tools) - {SPAWN_TOOL}:
        host.equipment.tool(name)  # a worker never starts without the tools that it was granted
    spec = await spec_for(provider, step.options, step.harness, step.model_provider, key=claim.key)
    spec = dataclasses.replace(spec, labels=_labels(claim), lifetime_seconds=step.lifetime)
    if provider.capabilities.bridge != "url":
        host.seats.take(claim.key, spec.labels, always=True)
        spec = dataclasses.replace(spec, bridge_dir=host.seats.bridge_dir(claim.key))
    elif step.harness in HARNESSES and (
        step.tools or not runs_natively(provider, step.harness, step.model_provider)
    ):
        spec = dataclasses.replace(spec, bridge_url=await host.equipment.bridge_url())
    info = await provider.create(spec)
    host.seats.expire_in(claim.key, step.lifetime)
    log.info("sandbox created", sandbox=claim.key, backend=provider.name)
    # A wrapper may have changed the policy, and the proxy must enforce what it chose.
    egress = info.egress if provider.capabilities.proxied else spec.egress
    return Box(backend=claim.backend, info=info, egress=egress, lifetime=step.lifetime)


@activity.defn
async def delete_sandbox(step: Delete) -> None:
    host = services.current()
    await host.equipment.provider(step.backend).delete(step.key)
    host.seats.release(step.key)
    log.info("sandbox deleted", sandbox=step.key)


def runs_natively(provider: SandboxProvider, harness: str, model_provider: str) -> bool:
    return isinstance(provider, RunsAgents) and provider.runs(harness, model_provider)


async def spec_for(
    provider: SandboxProvider,
    options: SandboxOptions,
    harness: str,
    model_provider: str,
    *,
    key: str,
) -> SandboxSpec:
    """The sandbox that the graph asks for, with the harness's programs installed on this host."""
    platform = provider.capabilities.programs
    native = runs_natively(provider, harness, model_provider)
    brought = harness in HARNESSES and not native
    return SandboxSpec(
        key=key,
        egress=options.egress_policy,
        resources=options.resources,
        image=options.image,
        env=options.env,
        programs=await programs_for(HARNESSES[harness], platform) if brought and platform else (),
        agent=harness if native else None,
    )


def _labels(claim: Claim) -> dict[str, str]:
    return {**services.current().labels, **claim.owners}


@dataclass
class Egress:
    """A step's way out of its sandbox, and what it was refused."""

    env: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    silent: bool = False  # there is no network, and no proxy to say so

    def refused(self, what: str) -> None:
        warning = f"egress refused: {one_line(redact(what), 200)}"
        if warning not in self.warnings and len(self.warnings) < 10:
            self.warnings += (warning,)
            log.warning(warning)

    def read(self, output: str) -> None:
        """Where no proxy sees a refusal, tell it from the end of what a command printed."""
        if self.silent and _NO_NETWORK.search(output[-20_000:]):
            self.refused(_NO_POLICY)


@asynccontextmanager
async def egress_for(box: Box) -> AsyncIterator[Egress]:
    """Serve the proxy. A sandbox with no policy is spared it, and the relay that leads there."""
    host, egress = services.current(), Egress()
    sandbox = host.sandbox(box)
    can = sandbox.provider.capabilities
    if not can.proxied or box.egress is None:
        egress.silent = bool(can.egress) and (box.egress is None or box.egress.mode == "blocked")
        yield egress
        return
    # First, since it tells a sandbox that is gone from a socket that cannot be made.
    egress.env = (await start_relay(sandbox)).proxy_env
    folder = host.seats.bridge_dir(box.info.key)
    async with serve_proxy(folder, box.egress, tcp=can.bridge == "tcp", on_refusal=egress.refused):
        yield egress
