"""The `tangle` provider: creating, finding and deleting sandboxes by key."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Spend
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import Capabilities, SandboxGone, SandboxLimitReached, SandboxSpec
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult, ShellProvider
from retinue.sandboxes.remote.trial import try_create
from retinue.sandboxes.tangle import bodies
from retinue.sandboxes.tangle.api import Api, Refused
from retinue.sandboxes.tangle.turn import AgentTurn, cancel

_PAGE = 1000
_OVERLAP = 100  # a deletion between two pages moves the rest up
_STARTING = ("pending", "provisioning")
_START_SECONDS = 300
_NO_ROOM = ("CONCURRENT_LIMIT", "QUOTA_EXCEEDED", "CAPACITY_EXHAUSTED", "HOST_PRESSURE")


class TangleProvider(ShellProvider):
    """`api_key` and `base_url` default to `TANGLE_API_KEY` and `TANGLE_BASE_URL`."""

    name = "tangle"
    capabilities = Capabilities(
        egress=frozenset({"blocked", "strict", "open"}),
        images=True,
        resources=frozenset({"cpu_cores", "memory_mb", "disk_gb"}),
        lifetime="stops",
    )
    _home = bodies.HOME
    _workspace = f"{bodies.HOME}/{bodies.FOLDER}"
    _stdin_limit = 960 << 10  # of a request's 1 MiB

    def __init__(self, api_key: str | None = None, base_url: str | None = None) -> None:
        self._api = Api(api_key, base_url)
        self._ids: dict[str, str] = {}
        self._good_images: set[str | None] = set()

    async def aclose(self) -> None:
        await self._api.aclose()

    async def check(self, spec: SandboxSpec) -> None:
        wanted = bodies.create_body(spec).get("resources", {})
        ceiling = (await self._api.call("GET", "/shapes")).get("ceiling") or {}
        for field in ("cpuCores", "memoryMB", "diskGB"):
            if ceiling.get(field) and wanted.get(field, 0) > ceiling[field]:
                raise BadInput(
                    f"sandbox.resources.{field} is {wanted[field]}, and this Tangle account allows"
                    f" {ceiling[field]}; lower it or raise the plan"
                )
        # Only a create tells whether the image exists, and whether a startup script of the
        # account stops sandboxes that have no agent, as the check's has none.
        advice = (
            f"Tangle cannot start a sandbox from sandbox.image {spec.image!r}; name an environment"
            " that the account has, or remove it to use the default"
            if spec.image
            else "Tangle cannot start a sandbox that has no agent; if the account has startup"
            " scripts, disable them"
        )
        if spec.image not in self._good_images and await try_create(self, spec, advice):
            self._good_images.add(spec.image)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        body = bodies.create_body(spec)
        headers = {"Idempotency-Key": body["idempotencyKey"]}
        if spec.key not in self._ids:
            try:
                made = await self._api.call("POST", "/sandboxes", json=body, headers=headers)
                self._ids[spec.key] = made["id"]
            except Refused as refusal:
                if refusal.code in _NO_ROOM:
                    raise SandboxLimitReached(str(refusal)) from None
                if refusal.status == 404:  # a template or a snapshot
                    raise BadInput(str(refusal)) from None
                # The key may have been used with another body, as when the bridge has moved.
                if refusal.status != 409 or not await self._find(spec.key):
                    raise
        box = await self._started(spec.key)
        return await self._prepare(spec.key, _labels(box))

    async def restart(self, key: str) -> bool:
        with suppress(SandboxGone):
            if was_stopped := (await self._call_on(key, "GET")).get("status") == "stopped":
                await self._api.call("POST", f"{await self._path(key)}/resume")
            await self._started(key)
            if was_stopped:
                await self._forget_commands(key)
            return True
        return False

    async def delete(self, key: str) -> None:
        with suppress(SandboxGone):
            await self._call_on(key, "DELETE", params={"cascade": "true"})
        self._ids.pop(key, None)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return [
            self._info(key, _labels(box))
            for key, box in (await self._ours()).items()
            if labels.items() <= _labels(box).items()
        ]

    def runs(self, harness: str, model_provider: str) -> bool:
        return harness in ("opencode", "codex", "claude-code") and model_provider == bodies.ROUTER

    def run_agent(
        self, key: str, harness: str, model: PricedModel, job: AgentTask
    ) -> AsyncIterator[AgentEvent | Spend]:
        return AgentTurn(self._api, partial(self._runtime, key), key, harness, model, job).follow()

    async def stop_agent(self, key: str) -> None:
        with suppress(SandboxGone):
            await cancel(self._api, await self._runtime(key))

    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        body = {
            "executable": argv[0],
            "args": argv[1:],
            "cwd": self._home,
            "env": env,
            "stdin": stdin,
            "blocking": True,
            "timeoutMs": CALL_SECONDS * 1000,
        }
        path = f"{await self._runtime(key)}/process/spawn"
        try:
            result = (await self._api.call("POST", path, json=body)).get("data") or {}
        except Unavailable:
            await self._runtime(key)
            raise
        reply = ExecResult(
            result.get("exitCode"), result.get("stdout", ""), result.get("stderr", "")
        )
        if reply.exit_code != 0:
            await self._runtime(key)  # the sandbox's end may be what killed it
        return reply

    async def _runtime(self, key: str) -> str:
        """The prefix of a running sandbox. It asks every time, since use resumes a stopped one."""
        await self._started(key)
        return f"{await self._path(key)}/runtime"

    async def _started(self, key: str) -> dict[str, Any]:
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        for pause in itertools.chain((0.1, 0.2, 0.5, 1), itertools.repeat(2)):
            box = await self._call_on(key, "GET")
            if not _is_starting(box):
                break
            if asyncio.get_running_loop().time() > deadline:
                raise Unavailable(f"Tangle has not started sandbox {key} in {_START_SECONDS} s")
            await asyncio.sleep(pause)
        if box.get("status") != "running":
            why = f": {redact(str(box['error']))[:300]}" if box.get("error") else ""
            raise SandboxGone(f"Tangle reports sandbox {key} as {box.get('status')}{why}")
        return box

    async def _call_on(self, key: str, method: str, **request: Any) -> dict[str, Any]:
        path = await self._path(key)
        try:
            return await self._api.call(method, path, **request)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        self._ids.pop(key, None)
        raise SandboxGone(f"Tangle no longer has sandbox {key}")

    async def _path(self, key: str) -> str:
        if found := await self._find(key):
            return f"/sandboxes/{quote(found, safe='')}"
        raise SandboxGone(f"Tangle has no sandbox {key}")

    async def _find(self, key: str) -> str | None:
        if key not in self._ids and (box := (await self._ours(until=key)).get(key)):
            self._ids[key] = box["id"]
        return self._ids.get(key)

    async def _ours(self, until: str | None = None) -> dict[str, dict[str, Any]]:
        """By key. Tangle cannot filter by metadata, so this reads the whole account."""
        found: dict[str, dict[str, Any]] = {}
        complete = True
        for offset in itertools.count(0, _PAGE - _OVERLAP):
            params = {"limit": _PAGE, "offset": offset}
            page = await self._api.call("GET", "/sandboxes", params=params)
            for box in page["sandboxes"]:
                key = (box.get("metadata") or {}).get(bodies.KEY_FIELD)
                if isinstance(key, str) and box.get("status") != "deleted":
                    found[key] = box
            if until in found:
                return found
            complete &= page.get("listingComplete") is not False
            if len(page["sandboxes"]) < _PAGE:
                break
        if not complete:
            raise Unavailable("Tangle could list only some of its sandboxes; try again later")
        return found


def _labels(box: Mapping[str, Any]) -> dict[str, str]:
    return dict((box.get("metadata") or {}).get(bodies.LABELS_FIELD) or {})


def _is_starting(box: Mapping[str, Any]) -> bool:
    mounting = box.get("filesystemIncarnationReadiness") == "transitioning"
    return box.get("status") in _STARTING or (box.get("status") == "running" and mounting)
