"""The provider: a sandbox's name holds our key, and its tags hold our labels."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from retinue.core.errors import BadInput, RetinueError, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.protocol import Capabilities, SandboxGone, SandboxSpec
from retinue.sandboxes.remote.loops import PerLoop
from retinue.sandboxes.remote.rules import ApiKey, check_options, setting
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult, ShellProvider
from retinue.sandboxes.remote.trial import try_create
from retinue.sandboxes.vercel.options import NAME_PREFIX, create_options, labels_of
from retinue.sandboxes.vercel.sdk import VercelConnection, connect, explained

if TYPE_CHECKING:
    from vercel.sandbox import Sandbox, SandboxRuntimeSession

_START_SECONDS = 300


class VercelProvider(ShellProvider):
    """Sandboxes on Vercel.

    The arguments default to `VERCEL_TOKEN`, `VERCEL_TEAM_ID`, `VERCEL_PROJECT_ID` and
    `VERCEL_SANDBOX_URL`.
    """

    name = "vercel"
    capabilities = Capabilities(
        egress=frozenset({"blocked", "strict", "open"}),
        images=True,
        resources=frozenset({"cpu_cores"}),
        lifetime="stops",
    )

    def __init__(
        self,
        token: str | None = None,
        *,
        team_id: str | None = None,
        project_id: str | None = None,
        base_url: str | None = None,
    ) -> None:
        make = partial(
            connect,
            ApiKey(token, "VERCEL_TOKEN"),
            setting(team_id, "VERCEL_TEAM_ID"),
            setting(project_id, "VERCEL_PROJECT_ID"),
            setting(base_url, "VERCEL_SANDBOX_URL"),
        )
        self._connections = PerLoop(make, VercelConnection.aclose)
        self._accepted: set[tuple[str | None, float | None]] = {(None, None)}

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def check(self, spec: SandboxSpec) -> None:
        client = (await self._connections.get()).client
        check_options(spec.options, client.create_sandbox, "Vercel")
        create_options(spec)
        try:
            with explained("list the project's sandboxes"):
                await anext(client.query_sandboxes(page_size=1), None)
        except SandboxGone as error:
            raise BadInput(f"{error}; check VERCEL_PROJECT_ID and VERCEL_TEAM_ID") from None
        asked = (spec.image, spec.resources.cpu_cores)
        advice = "Vercel cannot start a sandbox with this sandbox.image and sandbox.resources"
        if asked not in self._accepted and await try_create(self, spec, advice):
            self._accepted.add(asked)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        client = (await self._connections.get()).client
        check_options(spec.options, client.create_sandbox, "Vercel")
        options = create_options(spec)
        if await self._find(spec.key) is None:
            try:
                with explained(f"create sandbox {spec.key}", creating=True):
                    await asyncio.wait_for(client.create_sandbox(**options), _START_SECONDS)
            except RetinueError:
                # There is no idempotency key, but a name is unique: another attempt may have won.
                if await self._find(spec.key) is None:
                    raise
        sandbox = await self._running(spec.key)
        return await self._prepare(spec.key, labels_of(sandbox.tags) or {})

    async def restart(self, key: str) -> bool:
        """One that is not persistent would start again with an empty disk."""
        connection, sandbox = await self._connections.get(), await self._find(key)
        if not (sandbox and sandbox.persistent):
            return False
        connection.sessions.pop(key, None)
        with suppress(SandboxGone):
            if sandbox.status not in ("running", "pending"):
                with explained(f"start sandbox {key} again"):
                    await connection.client.resume_sandbox(name=NAME_PREFIX + key)
                await self._forget_commands(key)
            return True
        return False

    async def delete(self, key: str) -> None:
        if sandbox := await self._find(key):
            with suppress(SandboxGone), explained(f"delete sandbox {key}"):
                await sandbox.destroy(delete_orphan_snapshots=True)
        (await self._connections.get()).sessions.pop(key, None)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        client = (await self._connections.get()).client
        from vercel.sandbox import SandboxQueryByName

        query = SandboxQueryByName(name_prefix=NAME_PREFIX)
        with explained("list the project's sandboxes"):
            found = {
                each.name.removeprefix(NAME_PREFIX): labels_of(each.tags)
                async for each in client.query_sandboxes(query=query, page_size=50)
            }
        return [
            self._info(key, own)
            for key, own in found.items()
            if own is not None and labels.items() <= own.items()
        ]

    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        session = await self._session(key)
        try:
            with explained(f"run a command in sandbox {key}"):
                async with asyncio.timeout(CALL_SECONDS + 15):  # the SDK would wait for ever
                    result = await session.run_process(
                        argv[0],
                        argv[1:],
                        env=env,
                        input=stdin or None,
                        kill_after=CALL_SECONDS,
                        capture_output=True,
                    )
        except RetinueError as error:
            await self._running(key)
            raise Unavailable(str(error)) if isinstance(error, SandboxGone) else error from None
        if result.returncode != 0:
            await self._running(key)  # the sandbox's end may be what killed it
        return ExecResult(result.returncode, result.stdout or "", result.stderr or "")

    async def _session(self, key: str) -> SandboxRuntimeSession:
        sessions = (await self._connections.get()).sessions
        if key not in sessions:
            if (session := (await self._running(key)).current_session) is None:
                raise Unavailable(f"Vercel reports no session for sandbox {key}")
            sessions[key] = session
        return sessions[key]

    async def _running(self, key: str) -> Sandbox:
        for _ in range(_START_SECONDS * 2):
            sandbox = await self._find(key)
            if sandbox and sandbox.status == "running":
                return sandbox
            if sandbox is None or sandbox.status != "pending":
                (await self._connections.get()).sessions.pop(key, None)
                state = sandbox.status if sandbox else "deleted"
                raise SandboxGone(f"Vercel reports sandbox {key} as {state}")
            await asyncio.sleep(0.5)
        raise Unavailable(f"Vercel has not started sandbox {key} in {_START_SECONDS} s")

    async def _find(self, key: str) -> Sandbox | None:
        client = (await self._connections.get()).client
        with suppress(SandboxGone), explained(f"find sandbox {key}"):
            return await client.get_sandbox(name=NAME_PREFIX + key)
        return None
