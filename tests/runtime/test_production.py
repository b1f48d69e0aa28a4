"""What an operator sees of a host: its probes, its metrics and its traces."""

import asyncio
import os
import signal
import sys

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request
from starlette.responses import Response
from structlog.testing import capture_logs
from temporalio.client import WorkflowFailureError

from retinue import Host, Unavailable
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.sandboxes.local import LocalProvider
from retinue.serving import listen, serving
from retinue.testing import ScriptedModel
from tests.needs import until
from tests.runs import graph, shell_worker, team, unique
from tests.runtime.hosts import ANSWER, execute, free_port, get


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("RETINUE_MONITOR_LISTEN", str(port := free_port()))
    return port


async def metrics(port):
    families = text_string_to_metric_families((await get(port, "/metrics")).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def readiness(port):
    answer = await get(port, "/readyz")
    return answer.status_code, answer.text.strip()


async def test_metrics_count_each_run_once_however_often_it_is_replayed(home, port, client):
    queue, live, data = unique("queue"), [], graph()
    for each in data["nodes"]:
        each["profile"]["model"]["price"] = {"inputPerMTok": 2, "outputPerMTok": 8}

    async def coder(request):
        live.append((await metrics(port))["retinue_sandboxes", "local"])
        return shell_worker(request)

    def script(request):
        if "Wait" in request.task:
            return asyncio.Event().wait()
        return team(ANSWER, worker=coder)(request)

    async with ScriptedModel(script) as model:
        options = {"task_queue": queue, "providers": {"openai": model.endpoint}}
        async with Host(**options) as host:
            won = await host.run(data)
            waiting = await host.start(
                graph(deliverable=data["deliverable"] | {"describe": "Wait"})
            )
            await waiting.cancel()
            cancelled = await waiting.outcome()
            with pytest.raises(WorkflowFailureError):
                await client.execute_workflow(
                    "GraphRun", graph(tools=["refund"]), id=unique(), task_queue=queue
                )
            found = await metrics(port)
        async with Host(**options):
            for run_id in (won.run_id, waiting.id):
                await client.get_workflow_handle(run_id).query("status")
            after_replay = await metrics(port)

    runs = {key[1]: value for key, value in found.items() if key[0] == "retinue_runs_total"}
    assert runs == {"winner": 1, "cancelled": 1, "failed": 1}
    spent = won.result.spent_total
    tokens = (spent + cancelled.result.spent_total).tokens
    assert found["retinue_tokens_total", "input"] == tokens.input > 0
    assert found["retinue_tokens_total", "output"] == tokens.output > 0
    assert found["retinue_usd_total",] == spent.usd > 0
    assert (live, found["retinue_sandboxes", "local"]) == ([1, 1], 0)
    assert found["retinue_sweeps_total",] >= 1
    assert any(key[0] == "temporal_workflow_completed_total" for key in found)
    counted = ("retinue_runs_total", "retinue_tokens_total", "retinue_usd_total")
    assert {value for key, value in after_replay.items() if key[0] in counted} == {0}


async def test_a_swept_sandbox_is_counted(home, port, client, monkeypatch):
    monkeypatch.setenv("RETINUE_SWEEP_SECONDS", "0.1")
    at_work = asyncio.Event()

    async def coder(request):
        at_work.set()
        await asyncio.Event().wait()

    async def swept():
        return (await metrics(port))["retinue_swept_sandboxes_total",]

    async with (
        ScriptedModel(team("wait", worker=coder)) as model,
        Host(task_queue=unique(), providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph())
        await at_work.wait()
        async with asyncio.TaskGroup() as both:  # so that neither clears up after the other
            for name in (f"{run.id}:s0", run.id):
                both.create_task(client.get_workflow_handle(name).terminate())
        assert await until(swept) == 1


async def test_a_host_is_unready_while_temporal_is_away_and_while_it_drains(own_home, port):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def script(request):
        asked.set()
        await answer.wait()
        return "Finished."

    async def reads(*expected):
        return await readiness(port) == expected

    async with ScriptedModel(script) as model:
        host = await Host(task_queue="retinue", providers={"openai": model.endpoint}).__aenter__()
        try:
            assert await readiness(port) == (200, "ready")
            async with httpx.AsyncClient(trust_env=False, headers={"host": "example.org"}) as page:
                assert (await page.get(f"http://127.0.0.1:{port}/metrics")).status_code == 400
            server = EmbeddedServer(Home(load_settings())).running()
            os.kill(server.pid, signal.SIGSTOP)
            try:
                assert await readiness(port) == (503, "Temporal does not answer")
                assert (await get(port, "/healthz")).status_code == 200
            finally:
                os.kill(server.pid, signal.SIGCONT)
            await until(lambda: reads(200, "ready"))
            await host.start(graph())
            await asked.wait()
        finally:
            closing = asyncio.create_task(host.__aexit__())
        await until(lambda: reads(503, "draining"))
        assert (await get(port, "/healthz")).status_code == 200
        answer.set()
        await closing


async def test_the_monitor_is_for_shared_hosts_and_apart_from_the_bridge(home, port, monkeypatch):
    monkeypatch.setenv("RETINUE_BRIDGE_URL", "https://bridge.example.org")
    monkeypatch.setenv("RETINUE_BRIDGE_LISTEN", str(bridge := free_port()))
    async with Host(task_queue=unique()):
        assert (await get(bridge, "/metrics")).status_code in (401, 404)
        assert (await get(port, "/mcp")).status_code == 404
        monkeypatch.delenv("RETINUE_BRIDGE_URL")
        async with Host():
            pass
        with pytest.raises(Unavailable, match="RETINUE_MONITOR_LISTEN"):
            await Host(task_queue=unique()).__aenter__()


async def test_a_run_is_one_trace_with_no_secret_in_it(home, monkeypatch):
    key, exports = "sk-canary-in-an-error", []

    async def collector(scope, receive, send):
        request = Request(scope, receive)
        exports.append((request.url.path, request.headers["x-team"], await request.body()))
        await Response()(scope, receive, send)

    class Leaky(LocalProvider):
        failed = False

        async def create(self, spec):
            if not self.failed:
                self.failed = True
                raise RuntimeError(f"refused {key}")
            return await super().create(spec)

    listener = listen()
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{listener.getsockname()[1]}"
    )
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "night-shift")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    async with (
        serving(collector, listener),
        ScriptedModel(team(ANSWER), api_key=key) as model,
        Host(backend=Leaky(home / "sandboxes/local"), providers={"openai": model.endpoint}) as host,
    ):
        outcome = await host.run(graph())

    assert outcome.result.kind == "winner"
    assert {export[:2] for export in exports} == {("/v1/traces", "blue")}
    sent = b"".join(export[2] for export in exports)
    batches = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    steps = [span for span in spans if span.name.startswith(("RunWorkflow", "RunActivity"))]
    assert {"RunWorkflow:Delegation", "RunActivity:model_turn"} <= {span.name for span in steps}
    assert len({span.trace_id for span in steps}) == 1
    assert [text in sent for text in (b"night-shift", b"refused [redacted]")] == [True, True]
    assert [text in sent for text in (key.encode(), b"ANSWER")] == [False, False]


async def test_a_missing_otel_extra_is_named_and_stops_nothing(home, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with capture_logs() as logs:
        async with Host():
            pass

    assert any("otel extra" in entry["event"] for entry in logs)


async def test_a_host_without_metrics_or_traces_imports_neither(home):
    status, said = await execute(
        sys.executable,
        "-c",
        "import asyncio, sys, retinue\n"
        "async def main():\n"
        f"    async with retinue.Host(task_queue='{unique()}'): pass\n"
        "asyncio.run(main())\n"
        "assert not {'prometheus_client', 'opentelemetry.sdk'} & sys.modules.keys()",
    )

    assert status == 0, said
