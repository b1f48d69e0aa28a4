"""Finding an install in the cache, or building it in a sandbox that no agent ever enters."""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

import structlog

from retinue.core.errors import RetinueError
from retinue.core.graph.models.install import Install
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.core.payloads.sandbox import Environment, SandboxRef
from retinue.core.payloads.workspace import InstallInput, InstallResult
from retinue.host.agents.command_log import CommandLog
from retinue.host.bridge.egress_proxy import ProxyOptions
from retinue.host.context import current_host
from retinue.host.egress import EgressAccess, egress_for
from retinue.host.sandbox_spec import spec_for
from retinue.repo import workspaces
from retinue.repo.install import steps
from retinue.repo.install.cache import CacheEntry, InstallCache, cache_key
from retinue.repo.install.commands import CA_BUNDLE, run_install, secret_forms
from retinue.repo.install.indexes import HostIndexes, read_host_indexes
from retinue.repo.install.tools import search_path, tools_archive, with_tools
from retinue.repo.workspaces.rules import matching
from retinue.sandboxes.protocol import KeepsSnapshots, SandboxSpec

log = structlog.get_logger()

_MOST_HOSTS = 200


class WorkspaceInstaller:
    """One attempt of the install activity. A retry attaches to the same sandbox and commands."""

    def __init__(self, args: InstallInput) -> None:
        self.output = CommandLog()
        self.used_sandbox = False
        self._args, self._install, self._host = args, args.install, current_host()
        self._provider = self._host.registry.provider(args.claim.backend)
        self._cache = InstallCache(self._host.install_cache)
        self._egress = EgressAccess()

    @property
    def refusals(self) -> tuple[str, ...]:
        return self._egress.warnings

    async def run(self) -> InstallResult:
        """Raises `WorkspaceError` if a command fails, and `BadInput` if the tools cannot be had."""
        spec = await self._spec()
        if not self._args.uses_cache:
            box, hosts = await self._install_in_a_sandbox(spec)
            tried = Environment(install=self._install, backend=box.backend, key="", hosts=hosts)
            return InstallResult(environment=tried, cached=False, log=self.output.last_page)
        # The second key is for this commit alone.
        bases = (self._args.base, self._args.base.model_copy(update={"inputs": None}))
        keys = [await cache_key(self._install, base, self._provider, spec) for base in bases]
        waiting = partial(self.output.set_status, "waiting for another run's install")
        async with AsyncExitStack() as locks:
            cached = None
            for key in dict.fromkeys(keys):
                await locks.enter_async_context(self._cache.locked(key, waiting))
                if cached := await self._cache.find(key, self._provider, self._host.blobs):
                    await self.output.note("install", f"Using the cached install {key[:12]}.")
                    break
            entry = cached or await self._build(keys, spec)
            if not cached:
                await self._shrink_cache()  # under the lock, so the new entry is not evicted
        return InstallResult(
            environment=entry.environment.model_copy(update={"install": self._install}),
            cached=cached is not None,
            warnings=(*entry.warnings, *self.refusals),
            log=self.output.last_page,
        )

    async def delete_sandbox(self) -> None:
        await self._provider.delete(self._args.claim.key)
        self._host.slots.release(self._args.claim.key)

    async def _spec(self) -> SandboxSpec:
        args = self._args
        spec = await spec_for(self._provider, args.options, "", "", key=args.claim.key)
        spec = dataclasses.replace(spec, egress=None, env=_shared(spec.env, self._install))
        if self._install.tools:
            self.output.set_status(f"installing {', '.join(self._install.tools)}")
        return await with_tools(spec, self._provider, self._install)

    async def _install_in_a_sandbox(self, spec: SandboxSpec) -> tuple[SandboxRef, tuple[str, ...]]:
        """Also returns the hosts that the commands reached."""
        install, base, blobs = self._install, self._args.base, self._host.blobs
        here = self._provider.capabilities.on_this_machine
        # A cloud sandbox is on another network, where the host's indexes may not exist.
        asks = here and install.run
        indexes = await asyncio.to_thread(read_host_indexes) if asks else HostIndexes()
        files = {path: text.encode() for path, text in indexes.files.items()}
        if here:
            files[CA_BUNDLE] = await asyncio.to_thread(indexes.certificates)
        box = await self._create(spec, await self._policy(indexes))
        sandbox = self._host.sandbox(box)
        await workspaces.checkout(sandbox, base, blobs)
        await steps.begin(sandbox, files, await tools_archive(sandbox, install, blobs), blobs)
        return box, await self._run_commands(box)

    async def _build(self, keys: Sequence[str], spec: SandboxSpec) -> CacheEntry:
        install, base, blobs = self._install, self._args.base, self._host.blobs
        box, hosts = await self._install_in_a_sandbox(spec)
        sandbox = self._host.sandbox(box)
        self.output.set_status("saving the installed files")
        # Changes to a tracked file that is no input may not fit another commit's version of it.
        tracked = await steps.changed_tracked(sandbox) if install.run else []
        key = keys[0] if matching(tracked, install.inputs or ()) == tracked else keys[1]
        warnings = await steps.end(sandbox, base, secret_forms(install))
        environment = Environment(install=install, backend=box.backend, key=key, hosts=hosts)
        entry = CacheEntry(environment=environment, warnings=warnings)
        if isinstance(self._provider, KeepsSnapshots):
            await steps.remove_state(sandbox)
            await self._provider.delete_snapshot(key)  # an old one, whose entry was deleted
            self._cache.write(entry)  # first, so that no snapshot exists that `gc` does not know
            size = await self._provider.save_snapshot(box.info.key, key)
        else:
            archives = await steps.pack(sandbox, blobs)
            environment = environment.model_copy(update={"archives": archives})
            size = archives.workspace.size + archives.home.size
        entry = CacheEntry(environment=environment, size=size, warnings=warnings)
        self._cache.write(entry)
        log.info("install cached", key=key[:12], megabytes=round(size / 1e6))
        return entry

    async def _policy(self, indexes: HostIndexes) -> EgressPolicy | None:
        can, workers = self._provider.capabilities, self._args.options.egress_policy
        if self._install.egress_policy:
            return self._install.egress_policy
        if "open" in can.egress:
            domains = await asyncio.to_thread(indexes.allow_domains) if can.proxied else ()
            return EgressPolicy(mode="open", allow_domains=domains)
        if "strict" in can.egress:  # the nearest that it can enforce
            names = [*indexes.host_names(), *(workers.allow_domains if workers else ())]
            return EgressPolicy(mode="strict", allow_domains=tuple(dict.fromkeys(names)))
        return None

    async def _create(self, spec: SandboxSpec, policy: EgressPolicy | None) -> SandboxRef:
        claim, lifetime, slots = self._args.claim, self._args.lifetime, self._host.slots
        labels = {**self._host.labels, **claim.owners}
        spec = dataclasses.replace(spec, labels=labels, lifetime_seconds=lifetime, egress=policy)
        self.used_sandbox = True
        if self._provider.capabilities.bridge != "url":
            # Even on a full machine: the sandboxes that fill it may be waiting for this one.
            slots.take(claim.key, labels, always=True)
            spec = dataclasses.replace(spec, bridge_dir=slots.bridge_dir(claim.key))
        info = await self._provider.create(spec)
        slots.expire_in(claim.key, lifetime)
        return SandboxRef(
            backend=claim.backend,
            info=info,
            egress=info.egress if self._provider.capabilities.proxied else policy,
            lifetime=lifetime,
            path=search_path(self._install, spec, info),
        )

    async def _run_commands(self, box: SandboxRef) -> tuple[str, ...]:
        """Returns the hosts that they reached. A file keeps the list for a retry."""
        file = self._host.slots.bridge_dir(box.info.key) / "reached"
        hosts = set(file.read_text().split()) if file.exists() else set()

        def note(host: str) -> None:
            if host not in hosts and len(hosts) < _MOST_HOSTS:
                hosts.add(host)
                file.write_text("\n".join(hosts))

        setting = "workspace.install.egressPolicy.allowDomains"
        options = ProxyOptions(setting=setting, upstream=True, on_connect=note)
        async with egress_for(box, options) as self._egress:
            await run_install(box, self._install, self._egress, self.output, secrets=True)
        return tuple(sorted(hosts))

    async def _shrink_cache(self) -> None:
        try:
            await self._cache.shrink(self._host.install_cache_bytes, self._host.registry.providers)
        except (OSError, RetinueError) as error:  # the install itself is good
            log.warning("cannot shrink the install cache", why=str(error))


def _shared(env: Mapping[str, str], install: Install) -> dict[str, str]:
    """`sandbox.env` without the graph's params, which differ between runs, unless they are used."""
    commands = "\n".join(install.run)
    return {
        name: value
        for name, value in env.items()
        if not name.startswith("PARAM_") or name in commands
    }
