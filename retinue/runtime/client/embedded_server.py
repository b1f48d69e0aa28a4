"""The embedded Temporal server: one for each `RETINUE_HOME`, shared by every process there."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import structlog
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from retinue.core.errors import Unavailable
from retinue.core.records.record import Record
from retinue.host.config.home import Home, write_whole
from retinue.host.config.locks import is_locked, try_lock
from retinue.host.config.settings import default_home
from retinue.runtime.client.converter import sdk_runtime
from retinue.storage.programs import conda_program

# The server makes its schema only for a new database, so a new version needs a migration.
VERSION = "1.7.0"
RETENTION = timedelta(days=90)
_USUAL_PORTS = (7233, 8233)
_TUNING = (
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    # The server's defaults suit a large cluster: they rate-limit task dispatch, and round short
    # timers up to a second.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="10ms"',
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    # Disconnect a frozen host before its work is retried. Otherwise each of its open polls would
    # receive a task, which would then have to time out.
    '--dynamic-config-value=frontend.keepAliveTime="1s"',
    '--dynamic-config-value=frontend.keepAliveTimeout="1500ms"',
)

log = structlog.get_logger()


class _PortTaken(Unavailable):
    """A port was free when it was chosen, and no longer when the server came to bind it."""


class ServerState(Record):
    """The embedded server's pid, ports and status, as saved on disk."""

    pid: int | None = None  # known once it is ready
    port: int
    ui_port: int
    ready: bool = False
    has_schema: bool = True
    stopped: bool = False  # on purpose, so that no host starts it again

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui_url(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"


class EmbeddedServer:
    """Starts, stops and restarts the Temporal server of one `RETINUE_HOME`."""

    def __init__(self, home: Home) -> None:
        self._usual = home.path == default_home()
        self.folder = home.folder("server")
        # The server inherits a lock on this file. A pid could be reused by another process, but the
        # lock cannot.
        self._alive = self.folder / "alive"

    def running(self) -> ServerState | None:
        state = self._state()
        return state if state and not state.stopped and is_locked(self._alive) else None

    async def start(self) -> ServerState:
        """The running server, started now if there is none."""
        if (state := self.running()) and state.ready:
            return state
        program = await _program()
        async with self._sole_control():
            for _ in range(3):
                with suppress(_PortTaken):
                    return await self._bring_up(program)
            return await self._bring_up(program)

    async def stop(self) -> bool:
        """Whether there was a server to stop."""
        async with self._sole_control():
            state, was_up = self._state(), is_locked(self._alive)
            if state is None:
                return False
            self._save(state.model_copy(update={"stopped": True}))
            for ending in (signal.SIGTERM, signal.SIGKILL):
                if is_locked(self._alive) and (pid := state.pid or self._pid()):
                    with suppress(ProcessLookupError):
                        os.kill(pid, ending)
                give_up_at = time.monotonic() + 5
                while is_locked(self._alive) and time.monotonic() < give_up_at:
                    await asyncio.sleep(0.02)
            return was_up

    async def keep_up(self) -> None:
        """Start the server again whenever it dies."""
        while True:
            await asyncio.sleep(0.25)
            if not is_locked(self._alive) and (state := self._state()) and not state.stopped:
                log.warning("the Temporal server died; starting it again")
                try:
                    await self.start()
                except (Unavailable, OSError) as error:
                    log.error(str(error))
                    await asyncio.sleep(2)

    async def _bring_up(self, program: Path) -> ServerState:
        state = self.running() or await self._spawn(program)
        if not state.ready:
            await self._wait_until_ready(state)
            learnt = {"pid": self._pid(), "ready": True, "has_schema": True}
            state = self._save(state.model_copy(update=learnt))
            log.info("Temporal is up", address=state.address, ui=state.ui_url)
        return state

    async def _spawn(self, program: Path) -> ServerState:
        last = self._state()
        # The same ports as before if possible, so that hosts which are waiting find it again.
        wanted = (last.port, last.ui_port) if last else _USUAL_PORTS if self._usual else (0, 0)
        for _ in range(20 if last and not last.stopped else 1):  # a dying one may still have them
            port, ui_port = _free(wanted)
            if port == wanted[0] or not last:
                break
            await asyncio.sleep(0.1)
        if last and not last.has_schema:  # an interrupted first start leaves a partial database
            for part in self.folder.glob("temporal.db*"):
                part.unlink()
        has_schema = (self.folder / "temporal.db").exists()
        # Save the state first and let the server write its own pid, so that a crash at any point is
        # safe.
        state = self._save(ServerState(port=port, ui_port=ui_port, has_schema=has_schema))
        while (alive := try_lock(self._alive)) is None:  # someone is only looking
            await asyncio.sleep(0.02)
        with alive, (self.folder / "server.log").open("wb") as output:
            (self.folder / "pid").unlink(missing_ok=True)
            process = subprocess.Popen(
                [
                    *("/bin/sh", "-c", 'echo $$ > pid && exec "$@"', "sh"),
                    *(program, "server", "start-dev", "--ip=127.0.0.1", "--log-level=error"),
                    *(f"--port={port}", f"--ui-port={ui_port}", "--db-filename=temporal.db"),
                    *_TUNING,
                ],
                cwd=self.folder,
                # It outlives us, and must hold none of our keys. GOGC trades memory for CPU.
                env={
                    "HOME": str(self.folder),
                    "USER": "retinue",  # Go needs it for a user who is not in /etc/passwd
                    "GOGC": "400",
                    "GOMEMLIMIT": "1GiB",
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[alive.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, name="retinue-server", daemon=True).start()
        return state

    async def _wait_until_ready(self, state: ServerState) -> None:
        give_up_at = time.monotonic() + 60
        while is_locked(self._alive) and time.monotonic() < give_up_at:
            with suppress(RuntimeError, RPCError, TimeoutError):
                return await asyncio.wait_for(_set_retention(state.address), 5)
            await asyncio.sleep(0.05)
        said = (self.folder / "server.log").read_text(errors="replace").strip()
        kind = _PortTaken if "address already in use" in said else Unavailable
        raise kind(f"the embedded Temporal server in {self.folder} did not start: {said[-600:]}")

    @asynccontextmanager
    async def _sole_control(self) -> AsyncIterator[None]:
        while (lock := try_lock(self.folder / "control")) is None:
            await asyncio.sleep(0.05)
        with lock:
            yield

    def _state(self) -> ServerState | None:
        try:
            return ServerState.model_validate_json((self.folder / "state.json").read_bytes())
        except FileNotFoundError:
            return None

    def _pid(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int((self.folder / "pid").read_text())
        return None

    def _save(self, state: ServerState) -> ServerState:
        write_whole(self.folder / "state.json", state.model_dump_json())
        return state


async def _program() -> Path:
    try:
        return await conda_program("temporalio-cli", VERSION) / "bin" / "temporal"
    except Unavailable as error:
        if found := shutil.which("temporal"):
            log.warning("using the Temporal CLI on PATH", because=str(error))
            return Path(found)
        fix = "Or put the `temporal` CLI on PATH, or set TEMPORAL_ADDRESS to a server of your own"
        raise Unavailable(f"{error}\n{fix}.") from None


def _free(wanted: tuple[int, int]) -> list[int]:
    with ExitStack() as held:
        ports = []
        for port in wanted:
            try:
                listener = socket.create_server(("127.0.0.1", port))
            except OSError:
                listener = socket.create_server(("127.0.0.1", 0))
            ports.append(held.enter_context(listener).getsockname()[1])
        return ports


async def _set_retention(address: str) -> None:
    """The default of one day would take a closed run's journal with it."""
    client = await ServiceClient.connect(ConnectConfig(target_host=address, runtime=sdk_runtime()))
    service = client.workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=1):
        config = NamespaceConfig()
        config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
        await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config))
