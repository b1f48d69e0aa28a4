"""The embedded Temporal server: one for each `RETINUE_HOME`, shared by every process there."""

import asyncio
import functools
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import structlog
from temporalio.service import HttpConnectProxyConfig, RPCError

from retinue.core.errors import Unavailable
from retinue.core.records.record import Record
from retinue.host.config.home import Home, write_whole
from retinue.host.config.locks import is_locked, try_lock
from retinue.host.config.settings import default_home
from retinue.runtime.client import retention, server_forwarder
from retinue.runtime.client.server_forwarder import NOT_HIDDEN, SOCKET, listen_on_first_free
from retinue.storage.programs import conda_program

# The server makes its schema only for a new database, so a new version needs a migration.
VERSION = "1.7.0"
_USUAL_PORTS = (7233, 8233)
_LONGEST_SOCKET_PATH = 103  # bytes, on macOS; Linux takes 107
_OPTIONS = (
    "--log-level=error",
    "--db-filename=temporal.db",
    # The HTTP API cannot be turned off. Where it is not hidden, a web page could post to it.
    '--dynamic-config-value=frontend.httpAllowedHosts=["none.invalid"]',
    retention.SERVER_OPTION,
    # Or `retinue delete` would take up to a minute for a run that has just ended.
    "--dynamic-config-value=history.transferProcessorEnsureCloseBeforeDelete=false",
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    # The server's defaults suit a large cluster: they rate-limit task dispatch, and round short
    # timers up to a second.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="10ms"',
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    # Each host has queues of its own, whose metrics the server would keep and report for ever.
    "--dynamic-config-value=metrics.breakdownByTaskQueue=false",
    # Each worker has a long poll open on its run's history. The default allows 1,200 in all.
    "--dynamic-config-value=frontend.namespaceCount=20000",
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
    has_forwarder: bool = False  # a server that an earlier release started has none
    exposed_since: datetime | None = None  # None once it is known to be hidden from other users
    exposed_because: str | None = None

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
        state = self.state()
        return state if state and not state.stopped and is_locked(self._alive) else None

    def exposed_since(self) -> datetime | None:
        """Since when other users can start workflows. None if the server is hidden from them."""
        state = self.state() if (self.folder / NOT_HIDDEN).exists() else None
        return state.exposed_since if state else None

    def private_route(self) -> HttpConnectProxyConfig | None:
        """The way to the server through its Unix socket, where the socket's path is usable."""
        path = self.folder.absolute() / SOCKET
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            if sys.platform != "linux":
                return None
            path = _short_path_to(path.parent) / SOCKET
        return HttpConnectProxyConfig(target_host=f"unix:{path}")

    async def start(self) -> ServerState:
        """The running server, started now if there is none."""
        if (state := self.running()) and state.ready and state.has_forwarder:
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
            state, was_up = self.state(), is_locked(self._alive)
            if state is None:
                return False
            self._save(state.model_copy(update={"stopped": True}))
            await self._end(state, signal.SIGTERM)
            await self._end(state, signal.SIGKILL)
            return was_up

    async def keep_up(self) -> None:
        """Start the server again whenever it dies."""
        while True:
            await asyncio.sleep(0.25)
            state = self.state()
            if state and not state.stopped and not (state.has_forwarder and is_locked(self._alive)):
                log.warning("the Temporal server died; starting it again")
                try:
                    await self.start()
                except (Unavailable, OSError) as error:
                    log.error(str(error))
                    await asyncio.sleep(2)

    async def _end(self, state: ServerState, ending: signal.Signals) -> None:
        if is_locked(self._alive) and (pid := state.pid or self._pid()):
            with suppress(ProcessLookupError):
                if ending == signal.SIGKILL:
                    os.killpg(os.getpgid(pid), ending)  # with the forwarder, which may be frozen
                else:
                    os.kill(pid, ending)
        give_up_at = time.monotonic() + 5
        while is_locked(self._alive) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.02)

    async def _bring_up(self, program: Path) -> ServerState:
        if (state := self.running()) and not state.has_forwarder:
            log.info("replacing the Temporal server that an earlier release started")
            # Its database has all that it confirmed. A graceful stop takes seconds, after which
            # the work of its hosts would time out. They find the new server at the same address.
            await self._end(state, signal.SIGKILL)
        state = self.running() or await self._spawn(program)
        if not state.ready:
            await self._wait_until_ready(state)
            learnt: dict[str, object] = {"pid": self._pid(), "ready": True, "has_schema": True}
            try:
                learnt["exposed_because"] = (self.folder / NOT_HIDDEN).read_text()
                log.warning("other users of this machine can reach Temporal; see `retinue doctor`")
            except FileNotFoundError:
                learnt["exposed_since"] = None
            state = self._save(state.model_copy(update=learnt))
            log.info("Temporal is up", address=state.address, ui=state.ui_url)
        return state

    async def _spawn(self, program: Path) -> ServerState:
        last = self.state()
        has_schema = self._prepare_folder(last)
        grpc, ui = await self._listeners(last)
        with grpc, ui:
            # Save the state first and let the server write its own pid, so that a crash at any
            # point is safe.
            state = ServerState(
                port=grpc.getsockname()[1],
                ui_port=ui.getsockname()[1],
                has_schema=has_schema,
                has_forwarder=True,
                exposed_since=(last and last.exposed_since) or datetime.now(UTC),
            )
            self._save(state)
            while (alive := try_lock(self._alive)) is None:  # someone is only looking
                await asyncio.sleep(0.02)
            with alive, (self.folder / "server.log").open("wb") as output:
                inherited = [alive.fileno(), grpc.fileno(), ui.fileno()]
                process = subprocess.Popen(
                    [
                        *(*_forwarder(), *map(str, inherited)),
                        *(program, "server", "start-dev", *_OPTIONS),
                    ],
                    cwd=self.folder,
                    # It outlives us, and must hold none of our keys. GOGC trades memory for CPU.
                    env={
                        "HOME": str(self.folder),
                        "USER": "retinue",  # Go needs it for a user who is not in /etc/passwd
                        "GOGC": "400",
                        "GOMEMLIMIT": "1GiB",
                        # Some builds of Python need it to start.
                        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
                    },
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=inherited,
                    start_new_session=True,
                )
        threading.Thread(target=process.wait, name="retinue-server", daemon=True).start()
        return state

    def _prepare_folder(self, last: ServerState | None) -> bool:
        """Whether it has a database."""
        for name in ("pid", SOCKET):
            (self.folder / name).unlink(missing_ok=True)
        if last and not last.has_schema:  # an interrupted first start leaves a partial database
            for part in self.folder.glob("temporal.db*"):
                part.unlink()
        if not (database := self.folder / "temporal.db").exists():
            return False
        try:
            retention.cancel_deletions(database)
        except sqlite3.Error as error:
            raise Unavailable(f"cannot open Temporal's database {database}: {error}") from None
        return True

    async def _listeners(self, last: ServerState | None) -> tuple[socket.socket, socket.socket]:
        """On the same ports as before if possible, so that clients which wait find it again."""
        port, ui = (last.port, last.ui_port) if last else _USUAL_PORTS if self._usual else (0, 0)
        for _ in range(20 if last and not last.stopped else 0):  # a dying one may still have them
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                break
            await asyncio.sleep(0.1)
        return listen_on_first_free(port), listen_on_first_free(ui)

    async def _wait_until_ready(self, state: ServerState) -> None:
        give_up_at = time.monotonic() + 60
        while is_locked(self._alive) and time.monotonic() < give_up_at:
            with suppress(RuntimeError, RPCError, TimeoutError):
                return await asyncio.wait_for(retention.keep_results(state.address), 5)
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

    def state(self) -> ServerState | None:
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


async def why_not_hidden() -> str:
    """Why a server that started now would be open to other users. Empty if it would not."""
    trial = await asyncio.to_thread(subprocess.run, _forwarder(), capture_output=True, text=True)
    return trial.stdout


def _forwarder() -> list[str]:
    return [sys.executable, "-IS", server_forwarder.__file__]


async def _program() -> Path:
    try:
        return await conda_program("temporalio-cli", VERSION) / "bin" / "temporal"
    except Unavailable as error:
        if found := shutil.which("temporal"):
            log.warning("using the Temporal CLI on PATH", because=str(error))
            return Path(found)
        fix = "Or put the `temporal` CLI on PATH, or set TEMPORAL_ADDRESS to a server of your own"
        raise Unavailable(f"{error}\n{fix}.") from None


@functools.cache
def _short_path_to(folder: Path) -> Path:
    """The folder stays open, since a client uses the path again whenever it reconnects."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}")
