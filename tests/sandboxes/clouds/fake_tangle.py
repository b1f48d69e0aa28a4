"""Tangle's sandbox API on loopback, after its OpenAPI file and its docs.

async with ScriptedModel(script) as router, FakeTangle(router=router.url) as tangle:
    provider = tangle.provider()  # or give `tangle.env` to another process
"""

import asyncio
import posixpath
import uuid
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.routing import Route

from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.tangle import TangleProvider
from tests.sandboxes.clouds.fake import FakeCloud, Refusal, is_loopback, json_body, only, require
from tests.sandboxes.clouds.fake_tangle_agent import Run, check_run, real_agent

KEY = "sk-tan-dummy-0123456789"
BODY_LIMIT = 1 << 20
CREATE_KEYS = """name ownerContext funding driver runtime environment git cwd bare agent env
    envRecovery resources gpuLease backend proxySecrets secrets maxLifetimeSeconds ephemeral
    idleTimeoutSeconds coldTimeoutSeconds deleteAfterStoppedSeconds metadata teamId privacy
    egressPolicy templateId idempotencyKey"""


@dataclass
class Box:
    id: str
    body: dict
    status: str = "provisioning"
    error: str | None = None
    sandbox: object = None
    life: asyncio.Task | None = None
    runs: dict[str, Run] = field(default_factory=dict)  # by session

    @property
    def cwd(self):
        return posixpath.join("/home/agent", self.body.get("cwd", "."))

    def shown(self):
        shown = {"id": self.id, "status": self.status, "createdAt": "2026-01-01T00:00:00Z"}
        shown |= {name: self.body[name] for name in ("name", "metadata") if name in self.body}
        return shown | {"capabilities": {}} | ({"error": self.error} if self.error else {})


class FakeTangle(FakeCloud):
    """With `router`, the URL of a model on loopback, the agent route runs the real `harness`.

    Or set `agent` to an async generator function from a `Run` to its `(event, data)` pairs.
    """

    def __init__(self, *, router=None, harness="opencode"):
        super().__init__()
        self.router, self.harness, self.agent = router, harness, real_agent
        self.boxes = {}  # by id
        self.runs = []
        self.resumed = []  # ids of stopped sandboxes that a request woke
        self.listing_complete = True
        self.images = {"universal"}
        self.limit = 100  # of sandboxes at once
        self.documented_routes_only = False
        self._by_idempotency_key = {}

    @property
    def env(self):
        return {"TANGLE_API_KEY": KEY, "TANGLE_BASE_URL": self.url}

    def provider(self, api_key=KEY):
        provider = TangleProvider(api_key, self.url)
        self._stack.push_async_callback(provider.aclose)
        return provider

    def box(self, key):
        return next(box for box in self.boxes.values() if box.body.get("name") == key)

    async def stop(self, box):
        """What the end of a lifetime does."""
        box.status = "stopped"
        await (self.power_off if box.body["deleteAfterStoppedSeconds"] > 300 else self.halt)(box.id)

    def routes(self):
        box, runtime = "/v1/sandboxes/{id}", "/v1/sandboxes/{id}/runtime"
        return [
            Route(path, self._guarded(handler), methods=[method])
            for method, path, handler in (
                ("GET", "/v1/shapes", self._shapes),
                ("POST", "/v1/sandboxes", self._create),
                ("GET", "/v1/sandboxes", self._list),
                ("GET", box, self._get),
                ("DELETE", box, self._delete),
                ("POST", f"{box}/resume", self._resume),
                ("POST", f"{runtime}/process/spawn", self._spawn),
                ("POST", f"{runtime}/agents/run/stream", self._run),
                ("POST", f"{runtime}/agents/run/cancel", self._cancel),
                ("GET", f"{runtime}/agents/sessions/{{session}}", self._session),
                ("GET", f"{runtime}/agents/run/{{execution}}/events", self._events),
                ("GET", "/v1/sessions/{session}", self._documented_session),
                ("GET", "/v1/sessions/{session}/events", self._documented_events),
            )
        ]

    def refused(self, _, refusal):
        error = {"code": refusal.code, "message": refusal.message}
        return JSONResponse({"error": error}, refusal.status)

    def _guarded(self, handler):
        async def guarded(request):
            if request.headers.get("authorization") != f"Bearer {KEY}":
                return JSONResponse({"error": "unauthorized", "message": "Invalid API key"}, 401)
            answer = await handler(request)
            return JSONResponse(answer) if isinstance(answer, dict) else answer

        return guarded

    async def _shapes(self, _):
        return {"presets": [], "ceiling": {"cpuCores": 8, "memoryMB": 16384, "diskGB": 50}}

    async def _create(self, request):
        body = only(await json_body(request, BODY_LIMIT), CREATE_KEYS)
        self._check_create(body)
        key = request.headers.get("idempotency-key")
        require(body.get("idempotencyKey", key) == key, "the two idempotency keys differ")
        if box := self._by_idempotency_key.get(key):
            require(box.body == body, "the key has another body", "IDEMPOTENCY_CONFLICT", 409)
            outcome = "idempotent_replay"
        else:
            running = sum(box.life is not None for box in self.boxes.values())
            require(running < self.limit, "too many sandboxes", "CONCURRENT_LIMIT", 429)
            box, outcome = Box(f"sandbox-{uuid.uuid4().hex[:12]}", body), "created"
            self.boxes[box.id] = self._by_idempotency_key[key or box.id] = box
            box.life = self.later(self._live(box))
        receipt = {"outcome": outcome, "idempotencyKeyApplied": key is not None}
        return JSONResponse(box.shown() | {"createReceipt": receipt}, 201)

    def _check_create(self, body):
        only(body.get("resources", {}), "cpuCores memoryMB diskGB", "resources")
        policy = body.get("egressPolicy", {"mode": "strict"})
        only(policy, "mode allowDomains includeImplicitDomains", "egressPolicy")
        require(policy.get("mode") in ("open", "strict", "blocked"), "egressPolicy.mode is wrong")
        require(len(policy.get("allowDomains", ())) <= 100, "allowDomains is too long")
        require(body.get("deleteAfterStoppedSeconds", 300) >= 300, "it is kept for 300 s at least")
        image = body.get("environment", "universal")
        require(image in self.images, f"there is no image {image}", "BASE_IMAGE_NOT_FOUND")

    async def _live(self, box):
        policy = box.body.get("egressPolicy", {"mode": "strict"})
        listed = policy.get("allowDomains", ()) if policy["mode"] == "strict" else ()
        box.sandbox = await self.boot(
            box.id,
            env=box.body.get("env", {}),
            online=policy["mode"] == "open" or any(map(is_loopback, listed)),
            always=[urlsplit(self.router).port] if self.router else [],
            programs=await programs_for(HARNESSES[self.harness], "native") if self.router else (),
        )
        box.status = "running"
        await asyncio.sleep(box.body.get("maxLifetimeSeconds", 3600))
        await self.stop(box)

    async def _list(self, request):
        query = only(request.query_params, "status limit offset scope run", "the query")
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", 50))
        require(0 <= limit <= 1000, "limit is out of range")
        page = list(self.boxes.values())[offset : offset + limit]
        return {"sandboxes": [b.shown() for b in page], "listingComplete": self.listing_complete}

    def _named(self, request):
        require(request.path_params["id"] in self.boxes, "no such sandbox", "NOT_FOUND", 404)
        return self.boxes[request.path_params["id"]]

    async def _get(self, request):
        return self._named(request).shown()

    async def _resume(self, request):
        box = self._named(request)
        require(box.status == "stopped", f"it is {box.status}", "INVALID_STATE", 409)
        await box.life
        await self.power_on(box.id)
        box.status = "running"
        return box.shown()

    async def _delete(self, request):
        only(request.query_params, "cascade until wait", "the query")
        box = self.boxes.pop(self._named(request).id)
        box.life.cancel()
        await self.halt(box.id)
        return {"id": box.id, "outcome": "destroyed", "removal": "complete"}

    def _running(self, request):
        box = self._named(request)
        if box.status == "stopped" and request.method == "POST":
            self.resumed.append(box.id)  # one of Tangle's pages says so, another that it refuses
        require(box.status == "running", f"it is {box.status}", "INVALID_STATE", 409)
        return box

    async def _spawn(self, request):
        body = await json_body(request, BODY_LIMIT)
        box = self._running(request)
        only(body, "executable args cwd env inheritEnv blocking timeoutMs stdin")
        require(body.get("blocking") is True, "the fake runs only blocking processes")
        require(100 <= body.get("timeoutMs", 30_000) <= 600_000, "timeoutMs is out of range")
        command = Command(
            argv=["env", "-C", body.get("cwd", box.cwd), body["executable"], *body.get("args", ())],
            env=body.get("env", {}),
            stdin=body.get("stdin", "").encode(),
            timeout=body.get("timeoutMs", 30_000) / 1000,
        )
        try:
            ended = await box.sandbox.run(command, keep=10 << 20)
        except SandboxGone:
            raise Refusal(502, "UPSTREAM_ERROR", "the runtime went away") from None
        require(not ended.timed_out, "the process ran too long", "TIMEOUT", 408)
        data = {
            "exitCode": ended.exit_code,
            "stdout": ended.stdout.decode(errors="replace"),
            "stderr": ended.stderr.decode(errors="replace"),
        }
        return JSONResponse({"success": True, "data": data}, 201)

    async def _run(self, request):
        body = check_run(await json_body(request, BODY_LIMIT))
        box = self._running(request)
        require(box.body.get("agent") is not False, "it has no agent", "INVALID_STATE", 409)
        execution = request.headers.get("x-execution-id") or uuid.uuid4().hex
        session = body.get("sessionId") or uuid.uuid4().hex
        run = box.runs.get(session)
        if run is None or run.execution != execution:
            require(not run or run.status != "running", "the session is busy", "CONFLICT", 409)
            run = box.runs[session] = Run(box, body, execution, self.router)
            self.runs.append(run)
            run.task = self.later(run.play(self.agent))
        return run.stream()

    async def _cancel(self, request):
        running = [run for run in self._running(request).runs.values() if run.status == "running"]
        require(running, "no turn is running", "NOT_FOUND", 404)
        for run in running:
            run.task.cancel()
            await asyncio.wait([run.task])
        return {"success": True}

    async def _session(self, request):
        session = request.path_params["session"]
        run = self._running(request).runs.get(session)
        require(run and not self.documented_routes_only, "no such session", "NOT_FOUND", 404)
        return {"id": session, "status": run.status, "latestExecutionId": run.execution}

    async def _events(self, request):
        runs = {run.execution: run for run in self._running(request).runs.values()}
        require(request.path_params["execution"] in runs, "no such execution", "NOT_FOUND", 404)
        return runs[request.path_params["execution"]].stream()

    def _run_of(self, request):
        session = request.path_params["session"]
        runs = [box.runs[session] for box in self.boxes.values() if session in box.runs]
        require(runs, "no such session", "NOT_FOUND", 404)
        return runs[0]

    async def _documented_session(self, request):
        return {"id": request.path_params["session"], "status": self._run_of(request).status}

    async def _documented_events(self, request):
        return self._run_of(request).stream()
