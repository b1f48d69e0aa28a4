"""The `daytona` provider: creating, finding and deleting sandboxes by key."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from retinue.core.errors import BadInput, RetinueError, Unavailable
from retinue.core.graph.models.sandbox import Resources
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.redaction import redact
from retinue.sandboxes.daytona.options import MARK, NAME_LABEL, create_options
from retinue.sandboxes.daytona.sdk import (
    DaytonaConnection,
    RateLimited,
    connect,
    endpoint,
    explained,
)
from retinue.sandboxes.protocol import Capabilities, SandboxGone, SandboxSpec
from retinue.sandboxes.remote.loops import PerLoop
from retinue.sandboxes.remote.rules import ApiKey, check_options
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult, ShellProvider
from retinue.sandboxes.remote.trial import try_create

if TYPE_CHECKING:
    from daytona.v2 import AsyncSandbox

_DELETED = ("destroying", "destroyed")
_ALIVE = ("queued", "creating", "starting", "started")
_START_SECONDS = 300
_LONGEST_PAUSE = 60
_FROM_FILE = 'exec <"$0" && rm -f "$0" && exec "$@"'


class DaytonaProvider(ShellProvider):
    """`api_key` defaults to `DAYTONA_API_KEY`.

    A sandbox that another process made can be found only by search, which lags. So a key counts as
    unknown only after `search_lag` seconds of looking.
    """

    name = "daytona"
    capabilities = Capabilities(
        egress=frozenset({"blocked", "strict", "open"}),
        images=True,
        resources=frozenset({"cpu_cores", "memory_mb", "disk_gb"}),
    )
    _stdin_limit = 4 << 20

    def __init__(self, api_key: str | None = None, *, search_lag: float = 10) -> None:
        key = ApiKey(api_key, "DAYTONA_API_KEY")
        self._connections = PerLoop(partial(connect, key, endpoint()), DaytonaConnection.aclose)
        self._search_lag = search_lag
        self._ids: dict[str, str] = {}
        self._good_shapes = {Resources()}

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def check(self, spec: SandboxSpec) -> None:
        client = (await self._connections.get()).client
        check_options(spec.options, client.create, "Daytona")
        create_options(spec)
        with explained("search its sandboxes"):
            await client.search(labels=MARK, limit=1)
        if spec.image:
            with explained(f"find the image {spec.image}"):
                image = await client.images.get(spec.image)
            if image.status in ("failed", "error"):
                raise BadInput(f"Daytona failed to build the image {spec.image}; build it again")
            if image.status in ("pending", "building"):
                raise Unavailable(f"Daytona is still building the image {spec.image}; wait for it")
        # Only a create tells whether a shape is below the platform's minimum.
        advice = "Daytona cannot start a sandbox with these sandbox.resources"
        if spec.resources not in self._good_shapes and await try_create(self, spec, advice):
            self._good_shapes.add(spec.resources)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        connection = await self._connections.get()
        from daytona.v2 import ConflictError, SandboxTerminalStateError

        check_options(spec.options, connection.client.create, "Daytona")
        options = create_options(spec)
        if spec.key not in self._ids:
            with explained(f"create sandbox {spec.key}"):
                try:
                    made = await connection.client.create(spec.image, **options)
                    connection.sandboxes[made.id] = made
                    self._ids[spec.key] = made.id
                except SandboxTerminalStateError as failure:
                    self._ids[spec.key] = failure.sandbox_id
                except ConflictError as conflict:
                    # The name may have been used with other options, as when the bridge has moved.
                    if (conflict.code or "").startswith("IMAGE_") or not await self._find(spec.key):
                        raise
        deadline = time.monotonic() + _START_SECONDS
        while (sandbox := await self._alive(spec.key)).state != "started":
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Daytona has not started sandbox {spec.key}: it is {sandbox.state}"
                )
            await asyncio.sleep(1)
        return await self._prepare(spec.key, _labels(sandbox))

    async def restart(self, key: str) -> bool:
        with explained(f"start sandbox {key} again"):
            found = await self._find(key)
            if (sandbox := await self._current(found) if found else None) is None:
                return False
            if sandbox.state == "stopping":
                raise Unavailable(f"Daytona is still stopping sandbox {key}")
            if sandbox.state != "stopped":
                return sandbox.state in _ALIVE
            await sandbox.start(timeout=_START_SECONDS)
        await self._forget_commands(key)
        return True

    async def delete(self, key: str) -> None:
        connection = await self._connections.get()
        from daytona.v2 import NotFoundError

        with explained(f"delete sandbox {key}"):
            if found := await self._find(key):
                with suppress(NotFoundError):
                    await connection.client.delete(found)
                connection.sandboxes.pop(found, None)
                self._ids.pop(key, None)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        client = (await self._connections.get()).client
        with explained("list its sandboxes"):
            # Search results are stale in both directions, so add what we created, and check each
            # sandbox.
            async for hit in client.search_iter(labels={**labels, **MARK}):
                if hit.name and hit.state not in _DELETED:
                    self._ids.setdefault(hit.name, hit.id)
            infos = []
            for key, found in list(self._ids.items()):
                sandbox = await self._current(found)
                if sandbox is None:
                    self._ids.pop(key, None)
                elif labels.items() <= _labels(sandbox).items():
                    infos.append(self._info(key, _labels(sandbox)))
        return infos

    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        connection = await self._connections.get()
        sandbox = connection.sandboxes.get(self._ids.get(key, "")) or await self._alive(key)
        try:
            with explained(f"run a command in sandbox {key}"):
                if stdin:
                    path = f"{self._state}/.{uuid.uuid4().hex}"
                    await sandbox.fs.write_bytes(path, stdin.encode())
                    argv = ["/bin/sh", "-c", _FROM_FILE, path, *argv]
                result = await sandbox.exec(argv=argv, env=env, execution_timeout=CALL_SECONDS)
        except RateLimited as error:
            # The command may have started, so the caller decides whether to repeat it.
            await asyncio.sleep(min(error.seconds, _LONGEST_PAUSE))
            raise
        except RetinueError:
            await self._alive(key)
            raise
        if result.exit_code != 0:
            await self._alive(key)  # the sandbox's end may be what killed it
        return ExecResult(result.exit_code, result.stdout, result.stderr)

    async def _alive(self, key: str) -> AsyncSandbox:
        with explained(f"find sandbox {key}"):
            found = await self._find(key)
            sandbox = await self._current(found) if found else None
        if sandbox is None:
            raise SandboxGone(f"Daytona has no sandbox {key}")
        if sandbox.state == "unknown":  # a status that is newer than the SDK
            raise Unavailable(f"Daytona's SDK does not know the state of sandbox {key}; upgrade it")
        if sandbox.state not in _ALIVE:
            why = f": {redact(sandbox.error)[:300]}" if sandbox.error else ""
            raise SandboxGone(f"Daytona reports sandbox {key} as {sandbox.state}{why}")
        return sandbox

    async def _current(self, sandbox_id: str) -> AsyncSandbox | None:
        """The sandbox as it is now, or None if it is deleted."""
        connection = await self._connections.get()
        from daytona.v2 import NotFoundError

        with suppress(NotFoundError):
            if sandbox := connection.sandboxes.get(sandbox_id):
                await sandbox.refresh_data()
            else:
                sandbox = await connection.client.get(sandbox_id)
            if sandbox.state not in _DELETED:
                connection.sandboxes.setdefault(sandbox_id, sandbox)
                return sandbox
        connection.sandboxes.pop(sandbox_id, None)
        return None

    async def _find(self, key: str) -> str | None:
        client = (await self._connections.get()).client
        deadline = time.monotonic() + self._search_lag
        while key not in self._ids:
            hits = (await client.search(labels={NAME_LABEL: key, **MARK})).items
            if hits:  # also a deleted one, which avoids the wait
                return self._ids.setdefault(key, hits[0].id)
            if time.monotonic() >= deadline:
                return None
            await asyncio.sleep(min(1, self._search_lag / 10))
        return self._ids[key]


def _labels(sandbox: AsyncSandbox) -> dict[str, str]:
    labels = sandbox.labels or {}
    return {name: value for name, value in labels.items() if name not in (NAME_LABEL, *MARK)}
