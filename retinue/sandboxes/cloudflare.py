"""Sandboxes in Cloudflare's containers, through the Worker in deploy/cloudflare."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import TypeAdapter, ValidationError

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import Capabilities, SandboxGone, SandboxSpec
from retinue.sandboxes.remote import rules
from retinue.sandboxes.remote.loops import PerLoop
from retinue.sandboxes.remote.shell import CALL_SECONDS, ExecResult, ShellProvider
from retinue.sandboxes.remote.trial import try_create
from retinue.sandboxes.validation import checked_key

Reply = TypeVar("Reply")

_URL = "CLOUDFLARE_SANDBOX_URL"
_STRINGS = TypeAdapter(dict[str, str])
_LISTING = TypeAdapter(dict[str, dict[str, str]])
_RESULT = TypeAdapter(ExecResult)

# Those of the default image. Cloudflare gives a command none of an image's variables but PATH.
_IMAGE_ENV = {"LANG": "C.UTF-8", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
# HTTPS that passes through the Worker is signed again, by this authority.
_TRUST_ENV = dict.fromkeys(
    (
        *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
        *("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"),
    ),
    "/etc/cloudflare/certs/cloudflare-containers-ca.crt",
)


class CloudflareProvider(ShellProvider):
    """Sandboxes on Cloudflare.

    The arguments default to `CLOUDFLARE_SANDBOX_API_KEY` and `CLOUDFLARE_SANDBOX_URL`.
    """

    name = "cloudflare"
    capabilities = Capabilities(egress=frozenset({"blocked", "strict", "open"}), images=True)

    def __init__(self, api_key: str | None = None, *, base_url: str | None = None) -> None:
        self._key = rules.ApiKey(api_key, "CLOUDFLARE_SANDBOX_API_KEY")
        self._url = (base_url or os.environ.get(_URL, "")).strip().rstrip("/")
        self._clients = PerLoop(self._connect, httpx.AsyncClient.aclose)
        self._tried_images: set[str | None] = set()

    async def aclose(self) -> None:
        await self._clients.aclose()

    async def check(self, spec: SandboxSpec) -> None:
        _create_body(spec)
        await self.list({})
        advice = "The Worker cannot start a sandbox with this image"
        if spec.image not in self._tried_images and await try_create(self, spec, advice):
            self._tried_images.add(spec.image)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        key, body = spec.key, _create_body(spec)
        labels = await self._ask(f"create sandbox {key}", "PUT", f"/{key}", _STRINGS, body)
        return await self._prepare(key, labels)

    async def delete(self, key: str) -> None:
        await self._ask(f"delete sandbox {key}", "DELETE", f"/{checked_key(key)}", _STRINGS)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        found = await self._ask("list the sandboxes", "GET", "", _LISTING)
        return [self._info(key, own) for key, own in found.items() if labels.items() <= own.items()]

    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        action, body = f"run a command in sandbox {key}", {"argv": argv, "env": env, "stdin": stdin}
        return await self._ask(action, "POST", f"/{checked_key(key)}/exec", _RESULT, body)

    def _connect(self) -> httpx.AsyncClient:
        if not self._url:
            raise BadInput(
                f"{_URL} is not set; deploy the Worker in deploy/cloudflare, and set it to the"
                " Worker's address"
            )
        rules.check_url(self._url, _URL)
        return httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key.reveal()}"},
            timeout=httpx.Timeout(CALL_SECONDS, connect=15),
            limits=httpx.Limits(max_connections=None),  # each attached command holds one
        )

    async def _ask(
        self, action: str, method: str, path: str, reply: TypeAdapter[Reply], body: object = None
    ) -> Reply:
        client, failed = await self._clients.get(), f"Cloudflare could not {action}"
        try:
            response = await client.request(method, f"{self._url}/v1/sandboxes{path}", json=body)
        except httpx.RequestError as error:
            why = redact(str(error)) or type(error).__name__
            raise Unavailable(
                f"{failed}: no answer from {self._url} ({why}); check {_URL} and the network"
            ) from None
        status = response.status_code
        kind = Unavailable if status >= 500 or status in (408, 429) else BadInput
        try:
            if response.is_success:
                return reply.validate_json(response.content)
            said = _STRINGS.validate_json(response.content)["error"]
        except (ValidationError, KeyError):
            raise kind(
                f"{failed}: the answer of {self._url} (status {status}) is not from Retinue's"
                f" Worker; check {_URL}"
            ) from None
        raise (SandboxGone if status == 410 else kind)(f"{failed}: {redact(said)[:600]}")


def _create_body(spec: SandboxSpec) -> dict[str, Any]:
    """Also refuses a spec that Cloudflare cannot serve."""
    rules.check_spec(spec, "Cloudflare")
    rules.refuse_options(spec, "cloudflare")
    hosts = [] if rules.is_open(spec) else _reachable_hosts(spec)
    return {
        "labels": dict(spec.labels),
        "env": {**_IMAGE_ENV, **(_TRUST_ENV if hosts else {}), **spec.env},
        "image": spec.image or "default",
        "seconds": spec.lifetime_seconds,
        "internet": rules.is_open(spec),
        "hosts": hosts,
    }


def _reachable_hosts(spec: SandboxSpec) -> list[str]:
    domains = rules.reachable_domains(spec, "Cloudflare")
    bridge = urlsplit(spec.bridge_url or "")
    if bridge.port not in (None, 443 if bridge.scheme == "https" else 80):
        raise BadInput(
            f"RETINUE_BRIDGE_URL names port {bridge.port}, and without open egress Cloudflare"
            " carries only HTTP on port 80 and HTTPS on port 443; use that port, or set"
            ' sandbox.egressPolicy.mode to "open"'
        )
    return domains
