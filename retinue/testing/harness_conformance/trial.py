"""What a case works with: a scripted model, an MCP server, and sandboxes to run the CLI in."""

import inspect
import json
import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import httpx
from starlette.datastructures import Headers
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from retinue.core.graph.models.model import Model
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.harnesses.launching import prepare_launch
from retinue.harnesses.protocol import AgentEnvironment, Harness
from retinue.harnesses.registry import programs_for
from retinue.host.agents.conversation import list_conversation
from retinue.host.agents.monitor import JsonLinesReader
from retinue.host.bridge.listeners import serve_app
from retinue.host.bridge.relay import start_relay
from retinue.models.endpoints import API_AT
from retinue.models.resolution import resolve_model
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.registry import default_backend, provider_named
from retinue.sandboxes.sandbox import Finished, Sandbox
from retinue.testing.scripted.exchange import Call, Reply, Request
from retinue.testing.scripted.server import Function, ScriptedModel

TOKEN = "rtn1.conformance.token"  # in the form of the bridge's tokens
_LIFETIME = 400 * 24 * 3600  # more milliseconds than 32 bits hold
_LAUNCH_SECONDS = 150


@dataclass(frozen=True)
class Launched:
    """One launch of the CLI, from its start to its exit."""

    finished: Finished
    entries: list[AgentEvent]
    requests: list[Request]
    mcp_headers: list[Headers]

    @property
    def reply(self) -> str:
        """Raises unless the CLI finished well."""
        last = [entry for entry in self.entries if entry.kind in ("end", "error")][-1:]
        if not last or last[0].kind != "end":
            stderr = self.finished.stderr[-1000:].decode(errors="replace")
            raise AssertionError(f"no `end` event: {self.entries[-3:]!r:.1500}; stderr: {stderr}")
        return last[0].text

    @property
    def events(self) -> list[dict[str, Any]]:
        """The JSON objects that the CLI printed."""
        values = []
        for line in self.finished.stdout.splitlines():
            with suppress(ValueError):
                values.append(json.loads(line))
        return [value for value in values if isinstance(value, dict)]


class HarnessTrial:
    """Runs a CLI without Temporal or the gateway. Its sandboxes are deleted on exit."""

    def __init__(
        self, harness: Harness, model: str, translate_call: Callable[[Call], Call] | None = None
    ) -> None:
        self.harness, self.model = harness, model
        self._translate_call = translate_call
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
        root = self.folder / "sandboxes"
        self.provider = provider_named(await default_backend(root), root=root)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def scripted(self, script: Function, window: int | None = None) -> ScriptedModel:
        async def translated(request: Request) -> Reply | str:
            reply = script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            if isinstance(reply, str) or not self._translate_call:
                return reply
            return replace(reply, calls=[self._translate_call(call) for call in reply.calls])

        return ScriptedModel(translated, api_key=TOKEN, strict=True, window=window)

    async def sandbox(self, files: Mapping[str, str], *, subfolder: str = "") -> Sandbox:
        """A new sandbox with `files` in its workspace, which `subfolder` moves."""
        key, platform = f"conformance-{uuid.uuid4().hex[:16]}", self.provider.capabilities.programs
        assert platform
        (self.folder / key).mkdir()
        (self.folder / key).chmod(0o755)
        programs = await programs_for(self.harness, platform)
        spec = SandboxSpec(key=key, programs=programs, bridge_dir=self.folder / key)
        self._cleanup.push_async_callback(self.provider.delete, key)
        info = await self.provider.create(spec)
        workspace = str(Path(info.workspace, subfolder))
        sandbox = Sandbox(self.provider, info.model_copy(update={"workspace": workspace}))
        await sandbox.run(Command(argv=["git", "init", "-q", workspace]))
        for path, content in files.items():
            await sandbox.write(f"{workspace}/{path}", content.encode())
        return sandbox

    async def task(self, text: str, *, provider: str = "test", **keys: Any) -> AgentTask:
        """A task for the trial's model. `keys` are those of a graph's `model`."""
        chosen = Model(provider=provider, default=self.model, **keys)
        model = await resolve_model(chosen, None, self.harness.apis)
        return AgentTask.for_model(
            model, system_prompt="Work.", task=text, mcp={}, seconds=_LIFETIME
        )

    async def launch(
        self,
        sandbox: Sandbox,
        task: AgentTask,
        script: Function,
        *,
        mcp_headers: Mapping[str, str] | None = None,
        window: int | None = None,
    ) -> Launched:
        """Run the CLI with the host tool `double`. It resumes the conversation in the sandbox."""
        relay, info = await start_relay(sandbox), sandbox.info
        headers = {"Authorization": f"Bearer {TOKEN}", **(mcp_headers or {})}
        servers = {**task.mcp, "retinue": McpLink(url=f"{relay.url}/mcp", headers=headers)}
        files = await list_conversation(self.harness, sandbox)
        environment = AgentEnvironment(
            workspace=info.workspace,
            home=info.home,
            model_url=relay.url,
            token=TOKEN,
            conversation=[f"{info.home}/{path}" for path in files],
        )
        launch = self.harness.launch(replace(task, mcp=servers), environment)
        if TOKEN in str(launch.argv):
            raise AssertionError("the token is on the command line, where any process can read it")
        command = await prepare_launch(launch, sandbox, relay.proxy_env)
        argv = ["sh", "-c", 'cd "$0" && exec "$@"', info.workspace, *command.argv]
        async with AsyncExitStack() as stack:
            model = await stack.enter_async_context(self.scripted(script, window))
            client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))
            bridge = _Bridge(model, client, await _serve_tools(stack))
            tcp = self.provider.capabilities.bridge == "tcp"
            await stack.enter_async_context(serve_app(self.folder / info.key, bridge, tcp=tcp))
            command = replace(command, argv=argv, timeout=_LAUNCH_SECONDS)
            finished = await sandbox.run(command, keep=16 << 20)
        entries = list(JsonLinesReader(self.harness.reader()).feed(finished.stdout + b"\n"))
        return Launched(finished, entries, model.requests, bridge.mcp_headers)


class _Bridge:
    """Serves the model's APIs and /mcp, as the host's bridge does."""

    def __init__(self, model: ScriptedModel, client: httpx.AsyncClient, tools: ASGIApp) -> None:
        self._model, self._client, self._tools = model, client, tools
        self.mcp_headers: list[Headers] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(scope, receive)
        answer: ASGIApp = Response(status_code=404)
        if scope["path"] == "/mcp":
            self.mcp_headers.append(request.headers)
            if request.headers.get("authorization") != f"Bearer {TOKEN}":
                answer = Response(status_code=401)
            else:
                answer = self._tools if request.method == "POST" else Response(status_code=405)
        elif scope["path"] in API_AT:
            url = httpx.URL(self._model.url).join(scope["path"])
            body = await request.body()
            got = await self._client.post(url, headers=request.headers.raw, content=body)
            answer = Response(got.content, got.status_code, media_type=got.headers["content-type"])
        await answer(scope, receive, send)


async def _serve_tools(stack: AsyncExitStack) -> ASGIApp:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.transport_security import TransportSecuritySettings

    server = MCPServer("tools", log_level="WARNING")

    @server.tool()
    def double(number: int) -> str:
        """Double a number."""
        return f"doubled to {2 * number}"

    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = server.streamable_http_app(stateless_http=True, transport_security=any_host)
    await stack.enter_async_context(server.session_manager.run())
    return app


def require(holds: object, rule: str, found: object = None) -> None:
    if not holds:
        raise AssertionError(rule if found is None else f"{rule}; found {found!r:.1500}")
