"""Health, readiness and Prometheus metrics, on a listener of their own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import httpx
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from temporalio import workflow
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from retinue.core.errors import RetinueError, Unavailable
from retinue.core.payloads.status import Summary
from retinue.host.context import HostContext
from retinue.runtime.client.converter import metered_runtime
from retinue.serving import listen, serving
from retinue.workflows.run.graph_run import GraphRun

_TIMEOUT_SECONDS = 2
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Monitor(Interceptor):
    """Collects a host's metrics, and serves them with its health checks."""

    def __init__(self) -> None:
        self.runtime, self._sdk_metrics = metered_runtime()
        self._loopback = httpx.AsyncClient(trust_env=False, timeout=_TIMEOUT_SECONDS)
        self._context: HostContext | None = None
        self._unready: str | None = "starting"
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"retinue_{name}", meaning, labels, registry=registry)

        self._runs = counter("runs", "Runs that ended on this host.", "result")
        self._tokens = counter("tokens", "Tokens of the runs that ended.", "kind")
        self._usd = counter("usd", "Dollars of the runs that ended with a known cost.")
        self._sweeps = counter("sweeps", "Searches for orphaned sandboxes.")
        self._swept = counter("swept_sandboxes", "Orphaned sandboxes that were deleted.")
        self._live = Gauge("retinue_sandboxes", "Live sandboxes.", ["backend"], registry=registry)
        # A series that appears with its first count hides that count from `rate`.
        self._runs.labels("winner")
        self._tokens.labels("input")
        self._tokens.labels("output")

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[None]:
        try:
            listener = listen(host, port)
        except OSError as error:
            raise Unavailable(
                f"cannot listen on {host}:{port}: {error}. Change RETINUE_MONITOR_LISTEN"
            ) from None
        routes = [
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
        ]
        app = Starlette(routes=routes)
        if ip_address(listener.getsockname()[0]).is_loopback:
            # A web page can reach loopback under its own name, by DNS rebinding.
            names = [host, "localhost", "127.0.0.1", "[::1]"]
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=names)
        async with self._loopback, serving(app, listener):
            yield

    def ready(self, context: HostContext) -> None:
        self._context, self._unready = context, None

    def draining(self) -> None:
        self._unready = "draining"

    def swept(self, sandboxes: int) -> None:
        self._sweeps.inc()
        self._swept.inc(sandboxes)

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        count = self._count_run

        class Counting(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                def ended(failed: bool) -> None:
                    # A query of a closed run replays it to its end, on any host and at any time.
                    if input.type is GraphRun and not workflow.unsafe.is_replaying():
                        count(failed)

                try:
                    result = await self.next.execute_workflow(input)
                except (ApplicationError, asyncio.CancelledError) as error:
                    ended(failed=isinstance(error, ApplicationError))
                    raise
                ended(failed=False)
                return result

        return Counting

    def _count_run(self, failed: bool) -> None:
        summary = workflow.memo_value("summary", None, type_hint=Summary)
        if failed:
            self._runs.labels("failed").inc()
        elif summary and summary.result and summary.spent:
            self._runs.labels(summary.result).inc()
            self._tokens.labels("input").inc(summary.spent.tokens.input)
            self._tokens.labels("output").inc(summary.spent.tokens.output)
            self._usd.inc(summary.spent.usd or 0)

    async def _health(self, _: Request) -> Response:
        """Ignores Temporal, because restarting this host would not fix a Temporal outage."""
        return PlainTextResponse("ok\n")

    async def _readiness(self, _: Request) -> Response:
        why = self._unready
        if self._context and not why:
            try:
                await self._context.client.workflow_service.get_system_info(
                    GetSystemInfoRequest(), timeout=timedelta(seconds=_TIMEOUT_SECONDS)
                )
            except RPCError:
                why = "Temporal does not answer"
        return PlainTextResponse(f"{why or 'ready'}\n", 503 if why else 200)

    async def _metrics(self, _: Request) -> Response:
        await self._count_sandboxes()
        body = generate_latest(self._registry)
        with suppress(httpx.HTTPError):
            body += (await self._loopback.get(self._sdk_metrics)).content
        return Response(body, media_type=_EXPOSITION)

    async def _count_sandboxes(self) -> None:
        """A backend that does not answer gets no value, since a stale one would mislead."""
        counts = {}
        if host := self._context:
            for name, provider in list(host.registry.providers.items()):
                with suppress(RetinueError, OSError):
                    counts[name] = len(
                        await asyncio.wait_for(provider.list(host.labels), _TIMEOUT_SECONDS)
                    )
        self._live.clear()
        for name, count in counts.items():
            self._live.labels(name).set(count)
