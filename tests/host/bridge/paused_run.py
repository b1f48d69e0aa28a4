"""A real run whose workers stand still, so that a test can call the bridge in their name."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from retinue import Host, Run
from retinue.core.payloads.agent import TokenClaims
from retinue.serving import listen
from retinue.testing import ScriptedModel
from tests.needs import until
from tests.runs import graph, team


def free_port():
    with listen() as listener:
        return listener.getsockname()[1]


def publish(monkeypatch, url=None):
    """Make the next host listen on a port of its own, and give that."""
    port = free_port()
    monkeypatch.setenv("RETINUE_BRIDGE_LISTEN", str(port))
    monkeypatch.setenv("RETINUE_BRIDGE_URL", url or f"http://127.0.0.1:{port}")
    return port


def rpc(name, arguments=None):
    params = {"name": name, "arguments": arguments or {}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@dataclass
class Worker:
    id: str
    bearer: TokenClaims
    base: str
    token: str
    http: httpx.AsyncClient

    async def post(self, body, **headers):
        given = {"content": body} if not isinstance(body, dict) else {"json": body}
        headers = {
            "authorization": f"Bearer {self.token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        } | {name.replace("_", "-"): value for name, value in headers.items()}
        return await self.http.post(f"{self.base}/mcp", headers=headers, **given)

    async def call(self, name, arguments=None, **headers):
        response = await self.post(rpc(name, arguments), **headers)
        assert response.status_code == 200, response.text
        return response.json()["result"]["content"][0]["text"]

    @asynccontextmanager
    async def official_client(self, mode="auto"):
        headers = {"authorization": f"Bearer {self.token}"}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            transport = streamable_http_client(f"{self.base}/mcp", http_client=http)
            async with mcp.Client(transport, mode=mode) as client:
                yield client


@dataclass
class PausedRun:
    run: Run
    workers: list[Worker]
    context: object
    release: asyncio.Event  # lets the workers give their answer

    @property
    def worker(self):
        return self.workers[0]


@asynccontextmanager
async def paused_run(monkeypatch, tools, *, ungranted=(), workers=1):
    port, release, waiting = publish(monkeypatch), asyncio.Event(), []

    async def stand_still(request):
        waiting.append(request)
        await release.wait()
        return "ANSWER=42"

    async with (
        ScriptedModel(team(["x"] * workers, worker=stand_still)) as model,
        Host(tools=[*tools, *ungranted], providers={"openai": model.endpoint}) as host,
        httpx.AsyncClient(timeout=60, trust_env=False) as http,
    ):
        run = await host.start(graph(tools=[each.name for each in tools]))
        context = host._launcher.context

        async def worker(name):
            execution = await context.client.get_workflow_handle(name).describe()
            bearer = TokenClaims(workflow_id=name, workflow_run_id=execution.run_id, nonce="n")
            base = f"http://127.0.0.1:{port}/{bearer.slug}"
            return Worker(name, bearer, base, context.bridge_app.token(bearer), http)

        try:
            await until(lambda: len(waiting) == workers)
            found = [await worker(f"{run.id}:s{n}") for n in range(workers)]
            yield PausedRun(run, found, context, release)
        except BaseException:
            await run.cancel()
            raise
        finally:
            release.set()
            await run.outcome()
