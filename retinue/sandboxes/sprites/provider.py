"""The provider. A Sprite has no lifetime of its own, so a label records when ours ends."""

from __future__ import annotations

import io
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from retinue.core.errors import RetinueError, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import Capabilities, Command, SandboxGone, SandboxSpec
from retinue.sandboxes.remote import rules
from retinue.sandboxes.remote.loops import PerLoop
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult
from retinue.sandboxes.remote.stdin_env import StdinEnvProvider
from retinue.sandboxes.sprites.sdk import connect, explained

if TYPE_CHECKING:
    from sprites import NetworkPolicy

_NAME_PREFIX = "retinue-"
_EXPIRES = "retinue-expires"  # a label, in seconds since the epoch
# In a variable, so that an agent's `pkill -f curl` does not match the script.
_KEEP_AWAKE = {"RETINUE_SCRIPT": Path(__file__).with_name("keep_awake.sh").read_text()}
_RUN_SCRIPT = ("/bin/sh", "-c", 'eval "$RETINUE_SCRIPT"', "sh")


class SpritesProvider(StdinEnvProvider):
    """Sandboxes on Sprites. The arguments default to `SPRITE_TOKEN` and `SPRITES_API_URL`."""

    name = "sprites"
    capabilities = Capabilities(egress=frozenset({"blocked", "strict", "open"}), lifetime="stops")

    def __init__(self, token: str | None = None, *, base_url: str | None = None) -> None:
        url = base_url or os.environ.get("SPRITES_API_URL", "").strip()
        make = partial(connect, rules.ApiKey(token, "SPRITE_TOKEN"), url)
        self._clients = PerLoop(make, lambda client: client.aclose())
        self._expiries: dict[str, float] = {}
        self._restarted: set[str] = set()  # these may be woken after their lifetime

    async def aclose(self) -> None:
        await self._clients.aclose()

    async def check(self, spec: SandboxSpec) -> None:
        client = await self._clients.get()
        from sprites import ListOptions

        _network_policy(spec)
        with explained("list the organization's Sprites"):
            await client.list_sprites(ListOptions(prefix=_NAME_PREFIX, max_results=1))

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        client = await self._clients.get()
        key, policy = spec.key, _network_policy(spec)
        if (labels := await self._labels(key)) is None:
            labels = {**spec.labels, _EXPIRES: str(math.ceil(time.time() + spec.lifetime_seconds))}
            try:
                with explained(f"create sandbox {key}"):
                    await client.create_sprite(_NAME_PREFIX + key, labels=_encode(labels))
            except RetinueError:
                # There is no idempotency key, but a name is unique: another attempt may have won.
                if (labels := await self._labels(key)) is None:
                    raise
        expires = self._expiries[key] = float(labels.pop(_EXPIRES, 0))
        # Egress is open until this call, so it comes before the first command.
        with explained(f"set the egress policy of sandbox {key}"):
            await client.sprite(_NAME_PREFIX + key).update_network_policy(policy)
        info = await self._prepare(key, labels)
        await self._keep_awake(key, math.ceil(expires - time.time()))
        await self._save_env(key, spec.env)
        return info

    async def restart(self, key: str) -> bool:
        """A Sprite keeps its files, and any command wakes it."""
        if await self._labels(key) is None:
            return False
        if key not in self._restarted:
            self._restarted.add(key)
            await self._forget_commands(key)
        return True

    async def delete(self, key: str) -> None:
        client = await self._clients.get()
        with suppress(SandboxGone), explained(f"delete sandbox {key}"):
            await client.destroy_sprite(_NAME_PREFIX + key)
        self._expiries.pop(key, None)
        self._restarted.discard(key)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        client = await self._clients.get()
        from sprites import ListOptions

        options, infos = ListOptions(prefix=_NAME_PREFIX), []
        while True:
            with explained("list the organization's Sprites"):
                page = await client.list_sprites(options)
            for sprite in page.sprites:
                own = _decode(sprite.labels)
                if own.pop(_EXPIRES, None) and labels.items() <= own.items():
                    infos.append(self._info(sprite.name.removeprefix(_NAME_PREFIX), own))
            if not (page.has_more and page.next_continuation_token):
                return infos
            options.continuation_token = page.next_continuation_token

    async def _keep_awake(self, key: str, seconds: int) -> None:
        reply = await self._execute(key, [*_RUN_SCRIPT, "register"], _KEEP_AWAKE, "")
        if reply.exit_code != 0:
            said = redact(reply.stderr.strip()[-300:])
            raise Unavailable(f"cannot register a task to keep sandbox {key} running: {said!r}")
        renew = Command(argv=[*_RUN_SCRIPT, "renew", str(seconds)], env=_KEEP_AWAKE)
        await self.start(key, "keep-awake", renew)

    async def _run(self, key: str, argv: Sequence[str], stdin: bytes) -> ExecResult:
        sprite = (await self._clients.get()).sprite(_NAME_PREFIX + key)
        from sprites.exceptions import ExecError

        if key not in self._expiries:
            await self._require_alive(key)
        self._require_unexpired(key)  # a command would wake it
        stdout, stderr, status = io.BytesIO(), io.BytesIO(), 0
        command = sprite.command(
            *argv, stdin=io.BytesIO(stdin), stdout=stdout, stderr=stderr, timeout=CALL_SECONDS
        )
        try:
            with explained(f"run a command in sandbox {key}"):
                try:
                    await command.run()
                except ExecError as error:
                    status = error.exit_code()
        except Unavailable:
            await self._require_alive(key)
            raise
        if status != 0:
            await self._require_alive(key)  # the sandbox's end may be what killed it
        return ExecResult(
            status, *(s.getvalue().decode(errors="replace") for s in (stdout, stderr))
        )

    async def _require_alive(self, key: str) -> None:
        if (labels := await self._labels(key)) is None:
            raise SandboxGone(f"Sprites has no sandbox {key}")
        self._expiries[key] = float(labels.get(_EXPIRES, 0))
        self._require_unexpired(key)

    def _require_unexpired(self, key: str) -> None:
        if time.time() >= self._expiries[key] and key not in self._restarted:
            raise SandboxGone(f"sandbox {key} has reached its lifetime")

    async def _labels(self, key: str) -> dict[str, str] | None:
        """None if there is no such Sprite. Asking does not wake one."""
        client = await self._clients.get()
        with suppress(SandboxGone), explained(f"find sandbox {key}"):
            return _decode((await client.get_sprite(_NAME_PREFIX + key)).labels)
        return None


def _network_policy(spec: SandboxSpec) -> NetworkPolicy:
    """Also refuses a spec that Sprites cannot serve."""
    from sprites import NetworkPolicy, PolicyRule

    rules.check_spec(spec, "Sprites")
    rules.refuse_options(spec, "sprites")
    if rules.is_open(spec):
        return NetworkPolicy(rules=[])
    domains = rules.reachable_domains(spec, "Sprites")
    allowed = [PolicyRule(domain=domain, action="allow") for domain in domains]
    # An empty list would mean no enforcement. The most specific rule wins.
    return NetworkPolicy(rules=[*allowed, PolicyRule(domain="*", action="deny")])


def _encode(labels: Mapping[str, str]) -> list[str]:
    """A Sprite's labels are plain strings."""
    return [f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in labels.items()]


def _decode(labels: Sequence[str]) -> dict[str, str]:
    pairs = (label.partition("=") for label in labels)
    return {unquote(name): unquote(value) for name, equals, value in pairs if equals}
