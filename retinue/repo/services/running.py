"""Starting services and waiting for them. services.sh is the other half.

Each service is one named command, so an activity that is retried finds it running.
"""

import asyncio
import re
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import takewhile

from retinue.core.graph.models.service import Service
from retinue.core.records.failure import Failure
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.config.locks import try_lock
from retinue.host.context import current_host
from retinue.repo.workspaces.base import CommandFailed
from retinue.sandboxes.member import MemberProvider
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox

_SCRIPT = files(__package__).joinpath("services.sh").read_text(encoding="utf-8") + '\n"$@"'
_ANSWER_SECONDS = 30
_MOST_RESTARTS = 32  # that may overlap in a shared sandbox


async def start_services(sandbox: Sandbox, services: Sequence[Service], log: CommandLog) -> None:
    """Start each service once the one before it is ready. Raises `CommandFailed`."""
    can = sandbox.provider.capabilities
    if services and can.on_this_machine and not can.egress:
        await _take_the_hosts_ports(sandbox, services, log)
    for number, service in enumerate(services):
        await _Running(sandbox, number, service).start(log)


async def restart_services(sandbox: Sandbox, services: Sequence[Service], log: CommandLog) -> None:
    """After a patch is applied, so that no server still runs the base's code."""
    for number, service in enumerate(services):
        running = _Running(sandbox, number, service)
        if await running.runs_the_project():
            await running.stop()
            await running.start(log, again=True)


async def stopped_service(sandbox: Sandbox, services: Sequence[Service]) -> Failure | None:
    """A service that no longer answers, other than the project's own: a patch can break that."""
    for number, service in enumerate(services):
        running = _Running(sandbox, number, service)
        if not await running.is_ready() and not await running.runs_the_project():
            return await running.failure("stopped answering")
    return None


class _Running:
    """One service in one sandbox."""

    def __init__(self, sandbox: Sandbox, number: int, service: Service) -> None:
        self.name = f"service-{number}"
        self._sandbox, self._service = sandbox, service
        self._folder = f"{sandbox.info.home}/.retinue-services/{number}"
        port, settings = str(service.listens_on), service.settings
        if service.run:
            self._start, ready = ["sh", "-c", service.run], "true"
        elif service.name == "postgres":
            self._start = ["start_postgres", settings["PGUSER"], settings["PGDATABASE"], port]
            ready = "psql --no-psqlrc --command 'SELECT 1'"
        else:
            self._start, ready = ["start_redis", port], f"redis-cli -p {port} ping | grep PONG"
        self._ready = service.ready or ready

    async def start(self, log: CommandLog, *, again: bool = False) -> None:
        sandbox, service = self._sandbox, self._service
        name, seconds = f"{self.name}-again" if again else self.name, service.timeout_ms / 1000
        await log.note("setup", f"Starting {service.name}{' again, on the patch' * again}.")
        log.set_status(f"waiting for {service.name}")
        await sandbox.start(name, self._command("logged", *self._start))
        waiting = self._command("wait_until_ready", self._ready, timeout=seconds)
        await sandbox.start(f"{name}-ready", waiting)
        while True:
            ready = await sandbox.provider.attach(sandbox.info.key, f"{name}-ready", wait=0.5)
            # Status 0 is no failure: the command may have left its server in the background.
            status = (await sandbox.provider.attach(sandbox.info.key, name)).exit_code
            if status and not await self._was_taken_over(name):
                await sandbox.stop(f"{name}-ready")
                raise CommandFailed(await self.failure(f"exited {status}"))
            if ready.timed_out:
                what = f"was not ready after {seconds:g} s: `{self._ready}` still fails"
                raise CommandFailed(await self.failure(what))
            if ready.exit_code is not None:
                return

    async def stop(self) -> None:
        """In a shared sandbox, any earlier worker may have started it again, on its own patch."""
        provider, key = self._sandbox.provider, self._sandbox.info.key
        if not isinstance(provider, MemberProvider):
            await self._sandbox.stop(self.name)
            return
        own = provider.full_name(f"{self.name}-again")
        await self._sandbox.write(f"{self._folder}/restarts", f"{own}\n".encode(), append=True)
        earlier = takewhile(own.__ne__, await self._restarts())
        for name in (self.name, *deque(earlier, _MOST_RESTARTS)):
            await provider.inner.start(key, name, Command(argv=["true"]))  # if it is yet to start
            await provider.inner.stop(key, name)

    async def _restarts(self) -> list[str]:
        listed = await self._sandbox.read(f"{self._folder}/restarts", limit=1 << 20)
        return listed.decode(errors="replace").split()

    async def _was_taken_over(self, name: str) -> bool:
        """Whether a later worker of a shared sandbox has stopped it, to start its own."""
        provider = self._sandbox.provider
        if not isinstance(provider, MemberProvider):
            return False
        return (await self._restarts())[-1] != provider.full_name(name)

    async def is_ready(self) -> bool:
        return await self._succeeds("is_ready", self._ready)

    async def runs_the_project(self) -> bool:
        words = re.findall(
            r"[\w./-]+", re.sub(r"^(\w+=\S*\s+|exec\s+)+", "", self._service.run or "")
        )
        if not words:
            return False
        return words[0].startswith("./") or await self._succeeds("runs_the_project", *words)

    async def failure(self, what: str) -> Failure:
        printed = await self._sandbox.run(self._command("print_output", timeout=_ANSWER_SECONDS))
        return Failure(
            kind="setup",
            message=redact(f"the service {self._service.name} {what}"),
            output=redact(printed.stdout.decode(errors="replace")).strip(),
        )

    async def _succeeds(self, *words: str) -> bool:
        done = await self._sandbox.run(self._command(*words, timeout=_ANSWER_SECONDS))
        return done.exit_code == 0

    def _command(self, *words: str, timeout: float | None = None) -> Command:
        # Its own variables again, since those of another service may have taken their place.
        env: Mapping[str, str] = self._service.env | self._service.settings
        argv = ["sh", "-c", _SCRIPT, "service", self._folder, *words]
        return Command(argv=argv, env=env, timeout=timeout)


async def _take_the_hosts_ports(
    sandbox: Sandbox, services: Sequence[Service], log: CommandLog
) -> None:
    """Sandboxes on this machine's own network take turns, or they would use each other's data."""
    folder, key = current_host().scratch, sandbox.info.key
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    holder = folder / "services"  # has the key of the sandbox whose turn it is
    while True:
        if lock := try_lock(holder):
            with lock:
                if (held_by := holder.read_text()) == key:
                    return
                if all(info.key != held_by for info in await sandbox.provider.list({})):
                    _require_free_ports(sandbox, services)
                    holder.write_text(key)
                    return
        log.set_status("waiting for another sandbox to end, whose services use the same ports")
        await asyncio.sleep(0.5)


def _require_free_ports(sandbox: Sandbox, services: Sequence[Service]) -> None:
    for service in services:
        if (port := service.listens_on) is None:
            continue
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            message = (
                f"the service {service.name} cannot start: port {port} is in use, and the "
                f'"{sandbox.provider.name}" backend shares this machine\'s ports. Stop that '
                "program, set the service's `port`, or use the local or docker backend"
            )
            raise CommandFailed(Failure(kind="setup", message=message)) from None
