"""Vercel's sandbox API on loopback, after its SDK's schemas and its docs."""

import asyncio
import base64
import json
import uuid
from dataclasses import dataclass, field
from functools import partial

from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.vercel import VercelProvider
from tests.sandboxes.clouds.fake import FakeCloud, is_loopback, json_body, only, require

KEY, TEAM, PROJECT = "vercel-dummy-0123456789", "team_dummy", "prj_dummy"
BODY_LIMIT = 4 << 20
CREATE_KEYS = "projectId name image timeout resources persistent networkPolicy env tags region"
CREATE_KEYS += " snapshotExpiration"


@dataclass
class Box:
    body: dict
    id: str = field(default_factory=lambda: f"sbx-{uuid.uuid4().hex[:12]}")  # of its session
    status: str = "pending"
    sandbox: object = None
    life: asyncio.Task | None = None

    def shown(self):
        sandbox = {name: self.body.get(name) for name in ("name", "tags", "persistent")}
        sandbox |= {"currentSessionId": self.id, "status": self.status}
        return {"sandbox": sandbox, "session": {"id": self.id, "status": self.status}}


class FakeVercel(FakeCloud):
    """`programs` are host folders that the image has. `limit` is the most sandboxes at once."""

    key_variable = "VERCEL_TOKEN"

    def __init__(self, *, programs=(), limit=100):
        super().__init__()
        self.programs, self.limit = tuple(programs), limit
        self.boxes = {}  # by name
        self.resumed = []  # names of stopped sandboxes that a request started again
        self.longest_timeout_ms = 24 * 3600_000
        self._inputs = {}  # by command id: the bytes so far, and whether they are all

    @property
    def env(self):
        account = {"VERCEL_TOKEN": KEY, "VERCEL_TEAM_ID": TEAM, "VERCEL_PROJECT_ID": PROJECT}
        return account | {"VERCEL_SANDBOX_URL": self.url}

    @property
    def factory(self):
        return partial(provider_at, self.url)

    def provider(self, api_key=KEY):
        provider = provider_at(self.url, api_key)
        self._stack.push_async_callback(provider.aclose)
        return provider

    async def stop(self, box):
        box.status = "stopped"
        await (self.power_off if box.body["persistent"] else self.halt)(box.id)

    def routes(self):
        commands = "/v2/sandboxes/sessions/{session}/cmd"
        return [
            Route(path, self._guarded(handler), methods=[method])
            for method, path, handler in (
                ("POST", "/v3/sandboxes", self._create),
                ("GET", "/v2/sandboxes", self._list),
                ("GET", "/v2/sandboxes/{name}", self._get),
                ("DELETE", "/v2/sandboxes/{name}", self._delete),
                ("POST", commands, self._run),
                ("POST", commands + "/{command}/stdin", self._stdin),
            )
        ]

    def refused(self, _, refusal):
        error = {"code": refusal.code, "message": refusal.message}
        return JSONResponse({"error": error}, refusal.status)

    def _guarded(self, handler):
        async def guarded(request):
            query = request.query_params
            bearer = request.headers.get("authorization") == f"Bearer {KEY}"
            require(bearer and query.get("teamId") == TEAM, "Not authorized", "forbidden", 403)
            project = query.get("project") or query.get("projectId", PROJECT)
            require(project == PROJECT, "Project not found", "not_found", 404)
            answer = await handler(request)
            return JSONResponse(answer) if isinstance(answer, dict) else answer

        return guarded

    async def _create(self, request):
        body = only(await json_body(request, BODY_LIMIT), CREATE_KEYS)
        tags, longest = body.get("tags", {}), self.longest_timeout_ms
        require(len(tags) <= 5 and all(len(tag) <= 256 for tag in tags.values()), "too many tags")
        require(body.get("timeout", 0) <= longest, f"`timeout` should be <= {longest}")
        require(body.get("resources", {}).get("vcpus", 2) <= 8, "`vcpus` should be <= 8")
        require(body.get("image", "node") == "node", "Image not found", "not_found", 404)
        require(body["name"] not in self.boxes, "the name is taken", "conflict", 409)
        running = sum(box.status != "stopped" for box in self.boxes.values())
        require(running < self.limit, "too many sandboxes", "rate_limited", 429)
        box = self.boxes[body["name"]] = Box({"persistent": True} | body)
        policy = only(body.get("networkPolicy", {"mode": "allow-all"}), "mode allow subnets")
        listed = [*policy.get("allow", ()), *policy.get("subnets", {}).get("allow", ())]
        online = policy.get("mode") == "allow-all" or any(map(is_loopback, listed))
        box.sandbox = await self.boot(
            box.id, env=body.get("env", {}), online=online, programs=self.programs
        )
        box.status, box.life = "running", self.later(self._expire(box))
        return box.shown()

    async def _expire(self, box):
        await asyncio.sleep(box.body.get("timeout", 300_000) / 1000)
        await self.stop(box)

    async def _list(self, request):
        query = request.query_params
        only(query, "teamId project limit cursor sortBy sortOrder namePrefix tags", "the query")
        require("namePrefix" not in query or query["sortBy"] == "name", "sort by name")
        require(int(query.get("limit", 20)) <= 50, "`limit` should be <= 50")
        names = sorted(name for name in self.boxes if name.startswith(query.get("namePrefix", "")))
        names = [name for name in names if name > query.get("cursor", "")]
        page = names[:2]
        return {
            "sandboxes": [self.boxes[name].shown()["sandbox"] for name in page],
            "pagination": {"count": len(page), "next": page[-1] if names[2:] else None},
        }

    def _named(self, request):
        require(request.path_params["name"] in self.boxes, "no such sandbox", "not_found", 404)
        return self.boxes[request.path_params["name"]]

    async def _get(self, request):
        box = self._named(request)
        if box.status == "stopped" and request.query_params.get("resume") != "false":
            self.resumed.append(box.body["name"])
            if box.body["persistent"]:
                await box.life
                await self.power_on(box.id)
                box.status = "running"
        return box.shown()

    async def _delete(self, request):
        box = self.boxes.pop(self._named(request).body["name"])
        box.life.cancel()
        box.status = "stopped"
        await self.halt(box.id)
        return box.shown()

    async def _run(self, request):
        body = await json_body(request, BODY_LIMIT)
        only(body, "command args cwd env sudo wait logs timeout attachStdin")
        session = request.path_params["session"]
        box = next((box for box in self.boxes.values() if box.id == session), None)
        require(box, "no such session", "not_found", 404)
        require(box.status == "running", "the sandbox has stopped", "sandbox_stopped", 410)
        shown = {"id": uuid.uuid4().hex, "name": body["command"], "args": body["args"]}
        shown |= {"cwd": "/vercel/sandbox", "sessionId": session, "startedAt": 0}
        stdin, closed = self._inputs[shown["id"]] = bytearray(), asyncio.Event()

        async def records():
            yield {"command": shown}
            if body.get("attachStdin"):
                await closed.wait()
            del self._inputs[shown["id"]]
            argv = [body["command"], *body["args"]]
            command = Command(argv=argv, env=body.get("env", {}), stdin=bytes(stdin))
            try:
                ended = await box.sandbox.run(command, keep=10 << 20)
            except SandboxGone:
                error = {"code": "sandbox_stream_closed", "message": "the sandbox has stopped"}
                yield {"stream": "error", "data": error}
                return
            for stream in "stdout", "stderr":
                yield {"stream": stream, "data": getattr(ended, stream).decode(errors="replace")}
            yield {"command": shown | {"exitCode": ended.exit_code}}

        lines = (json.dumps(record) + "\n" async for record in records())
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def _stdin(self, request):
        body = only(await json_body(request, BODY_LIMIT), "data offset close")
        stdin, closed = self._inputs[request.path_params["command"]]
        require(body.get("offset", len(stdin)) == len(stdin), "wrong offset", "conflict", 409)
        stdin += base64.b64decode(body.get("data", ""))
        if body.get("close"):
            closed.set()
        return {"bytesWritten": len(stdin)}


def provider_at(url, api_key=KEY):
    assert url.startswith("http://127.0.0.1:")
    return VercelProvider(api_key, team_id=TEAM, project_id=PROJECT, base_url=url)
