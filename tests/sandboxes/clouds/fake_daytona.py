"""Daytona's v2 API on loopback, after the schemas and the text of its SDK.

async with FakeDaytona() as daytona:
    provider = daytona.provider()  # or give `daytona.env` to another process

The SDK takes its address from the environment alone, and otherwise talks to the real cloud. So the
fake sets the variable while it is open, and only one may be open at a time.
"""

import asyncio
import ipaddress
import json
import os
import re
import time
import uuid
from dataclasses import dataclass
from unittest import mock

from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from retinue.sandboxes.daytona import DaytonaProvider
from retinue.sandboxes.protocol import Command, SandboxGone
from tests.sandboxes.clouds.fake import FakeCloud, Refusal, json_body, only, require

KEY = "dtn_dummy_0123456789"
NOW, LATER = "2026-01-01T00:00:00Z", "2099-01-01T00:00:00Z"
PAGE = 2
DOMAIN = re.compile(r"(\*\.)?([a-z0-9-]+\.)+[a-z][a-z0-9-]*")


@dataclass
class Box:
    id: str
    body: dict
    key: str
    indexed_at: float
    status: str = "pending"
    error: str | None = None
    sandbox: object = None
    life: asyncio.Task | None = None


class FakeDaytona(FakeCloud):
    """Search shows a sandbox `lag` seconds late. `programs` are host folders that the image has."""

    def __init__(self, *, lag=0, programs=()):
        super().__init__()
        self.lag, self.programs = lag, tuple(programs)
        self.boxes = {}  # by id, the deleted too
        self.images = {"debian"}
        self.boot_error = None
        self.log_limit = 2 << 20

    @property
    def env(self):
        return {"DAYTONA_API_KEY": KEY, "DAYTONA_V2_API_URL": self.url}

    @property
    def live(self):
        return [box for box in self.boxes.values() if box.status != "deleted"]

    async def __aenter__(self):
        await super().__aenter__()
        self._stack.enter_context(mock.patch.dict(os.environ, DAYTONA_V2_API_URL=self.url))
        return self

    def provider(self, api_key=KEY, *, search_lag=0):
        provider = provider_at(self.url, api_key, search_lag)
        self._stack.push_async_callback(provider.aclose)
        return provider

    def box(self, key):
        return next(box for box in self.boxes.values() if box.body["name"] == key)

    def routes(self):
        return [
            Route(path, self._guarded(handler), methods=[method])
            for method, path, handler in (
                ("POST", "/sandboxes", self._create),
                ("GET", "/sandboxes/search", self._search),
                ("GET", "/sandboxes/batch-wait", self._batch_wait),
                ("GET", "/sandboxes/{id}", self._get),
                ("DELETE", "/sandboxes/{id}", self._delete),
                ("POST", "/sandboxes/{id}/start", self._start),
                ("POST", "/sandboxes/{id}/access-token", self._token),
                ("GET", "/images/{name}", self._image),
                ("POST", "/toolbox/{id}/processes", self._process),
                ("POST", "/toolbox/{id}/files/upload", self._upload),
            )
        ]

    def refused(self, _, refusal):
        return JSONResponse({"code": refusal.code, "message": refusal.message}, refusal.status)

    def _guarded(self, handler):
        async def guarded(request):
            inside = request.url.path.startswith("/toolbox/")
            token = f"token-{request.path_params['id']}" if inside else KEY
            sent = request.headers.get("authorization")
            require(sent == f"Bearer {token}", "invalid credential", "UNAUTHORIZED", 401)
            try:
                answer = await handler(request)
            except SandboxGone:
                raise Refusal(409, "SANDBOX_NOT_RUNNING", "it is not running") from None
            return JSONResponse(answer) if isinstance(answer, dict) else answer

        return guarded

    def _shown(self, box):
        return {
            "id": box.id,
            "name": box.body["name"],
            "labels": box.body.get("labels", {}),
            "class": "linux",
            "cores_max": 2,
            "cpu": 1,
            "disk_mib": 1024,
            "memory_mib": 1024,
            "status": box.status,
            "error": box.error,
            "port_map": [],
            "region_id": "earth",
            "toolbox_proxy_url": f"{self.url}/toolbox",
        }

    async def _create(self, request):
        body = await json_body(request, 1 << 20)
        self._check_create(body)
        key = request.headers["idempotency-key"]
        if box := next((box for box in self.live if box.key == key), None):
            require(box.body == body, "the key has other options", "CONFLICT", 409)
            token = None
        else:
            box = Box(f"sbx_{uuid.uuid4().hex[:12]}", body, key, time.monotonic() + self.lag)
            self.boxes[box.id], token = box, f"token-{box.id}"
            box.life = self.later(self._live(box))
        while box.status == "pending":
            await asyncio.sleep(0.01)
        shown = self._shown(box)
        answer = {name: shown[name] for name in ("id", "name", "status", "toolbox_proxy_url")}
        return JSONResponse(answer | {"access_token": token, "wait_cap_seconds": 3}, 201)

    def _check_create(self, body):
        from daytona.v2._gen import api

        for value, model in (
            (body, api.CreateSandboxRequest),
            (body.get("network_policy") or {}, api.SetSandboxNetworkPolicyRequest),
            (body.get("lifecycle_policy") or {}, api.UpdateSandboxLifecyclePolicyRequest),
        ):
            only(value, " ".join(model.model_fields))
        for domain in (body.get("network_policy") or {}).get("allow_domains") or ():
            require(DOMAIN.fullmatch(domain), f"{domain} is no host name")
        require(body.get("cores_max", 1) * 2 % 1 == 0, "cores_max goes in halves")
        require(body.get("image", "debian") in self.images, "no such image", "IMAGE_NOT_FOUND", 404)

    async def _live(self, box):
        if self.boot_error:
            box.status, box.error = "failed", self.boot_error
            return None
        policy = box.body.get("network_policy") or {}
        closed = policy.get("block_all") or policy.get("allow_domains") is not None
        networks = map(ipaddress.ip_network, policy.get("allow_cidrs", ()))
        online = not closed or any(ipaddress.ip_address("127.0.0.1") in each for each in networks)
        env = box.body.get("env") or {}
        box.sandbox = await self.boot(_key(box), env=env, online=online, programs=self.programs)
        box.status = "running"
        lifecycle = box.body.get("lifecycle_policy") or {}
        await asyncio.sleep(lifecycle.get("timeout_seconds", 300))
        if lifecycle.get("on_timeout") == "stop" and box.body.get("persistent"):
            box.status = "stopped"
            return await self.power_off(_key(box))
        box.status = "deleted" if lifecycle.get("on_timeout") == "delete" else "paused"
        return await self.halt(_key(box))

    async def _start(self, request):
        box = self._named(request)
        require(box.status == "stopped", f"it is {box.status}", "CONFLICT", 409)
        await box.life
        await self.power_on(_key(box))
        box.status = "running"
        return self._shown(box)

    async def _search(self, request):
        """Keep listing a sandbox as running for ever, as a very stale index would."""
        query = only(request.query_params, "labels limit cursor", "the query")
        labels = json.loads(query.get("labels", "{}")).items()
        hits = [
            self._shown(box) | {"status": "running", "cursor": box.id}
            for box in self.boxes.values()
            if labels <= box.body.get("labels", {}).items() and box.indexed_at <= time.monotonic()
        ]
        start = int(query.get("cursor", 0))
        end = start + min(int(query.get("limit", PAGE)), PAGE)
        page = {"sandboxes": hits[start:end], "total": len(hits), "total_relation": "eq"}
        return page | {"next_cursor": str(end) if end < len(hits) else None}

    async def _batch_wait(self, request):
        wanted = request.query_params["ids"].split(",")
        return {"sandboxes": [self._shown(box) for box in self.live if box.id in wanted]}

    def _named(self, request):
        require(request.path_params["id"] in self.boxes, "no such sandbox", "NOT_FOUND", 404)
        return self.boxes[request.path_params["id"]]

    async def _get(self, request):
        return self._shown(self._named(request))

    async def _delete(self, request):
        box = self._named(request)
        require(box.status != "deleted", "no such sandbox", "NOT_FOUND", 404)
        box.status = "deleted"
        box.life.cancel()
        await self.halt(_key(box))
        return Response(status_code=204)

    async def _token(self, request):
        token = {"access_token": f"token-{self._named(request).id}", "token_type": "Bearer"}
        return token | {"expires_at": LATER, "operations": ["toolbox"]}

    async def _image(self, request):
        name = request.path_params["name"]
        require(name in self.images, "no such image", "IMAGE_NOT_FOUND", 404)
        return {
            "id": "img_1",
            "name": name,
            "status": "ready",
            "class": "linux",
            "origin": "build",
            **dict.fromkeys(("anonymous", "default", "deprecated", "platform"), False),
            "format_outdated": False,
            "format_version": 2,
            "retention": "permanent",
            "region_id": "earth",
            "region_ids": [],
            "created_at": NOW,
            "updated_at": NOW,
        }

    def _running(self, request):
        box = self._named(request)
        require(box.status == "running", "it is not running", "SANDBOX_NOT_RUNNING", 409)
        return box.sandbox

    async def _process(self, request):
        body = await json_body(request, 1 << 20)
        only(body, "argv cwd env kind stdin timeoutMs keepLogs")
        command = Command(
            argv=["env", "-C", body.get("cwd", "/home/agent"), *body["argv"]],
            env=body.get("env", {}),
            timeout=body.get("timeoutMs", 0) / 1000 or None,
        )
        ended = await self._running(request).run(command, keep=self.log_limit)
        frames = [
            {"channel": name, "cursor": name, "data": data.decode(errors="replace"), "timestamp": 0}
            for name, data in (("stdout", ended.stdout), ("stderr", ended.stderr))
        ]
        return {
            "id": uuid.uuid4().hex,
            "kind": "exec",
            "state": "terminal",
            "cwd": "/home/agent",
            "stdin": "closed",
            "keepLogs": "on_exit_ttl",
            "createdAt": NOW,
            "exitCode": ended.exit_code,
            "reason": "exited",
            "truncatedHead": False,
            "logs": {"frames": frames, "eof": True, "nextCursor": "end", "truncatedHead": False},
        }

    async def _upload(self, request):
        path = only(request.query_params, "path atomic", "the query")["path"]
        async with request.form() as form:
            data = await form["file"].read()
        await self._running(request).write(path, data)
        return {"path": path, "bytes": len(data)}


def _key(box):
    return box.id.replace("_", "-")


def provider_at(url, api_key=KEY, search_lag=0):
    """A provider that is certain to talk to a fake, in whichever process it is made."""
    assert url.startswith("http://127.0.0.1:")
    assert os.environ["DAYTONA_V2_API_URL"] == url
    return DaytonaProvider(api_key, search_lag=search_lag)
