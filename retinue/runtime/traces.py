"""OpenTelemetry traces, sent where the standard `OTEL_*` variables say."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import unquote

import structlog
from temporalio.client import Interceptor

from retinue.core.redaction import protect

log = structlog.get_logger()


@asynccontextmanager
async def tracing() -> AsyncIterator[list[Interceptor]]:
    """The client's interceptors, which its pollers inherit. Spans are flushed on the way out."""
    if not _wanted():
        yield []
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from temporalio.contrib.opentelemetry import TracingInterceptor
    except ImportError:
        # The variables may be meant for another program, so this is no reason to refuse to run.
        log.warning('no traces are sent without the otel extra; run: pip install ".[otel]"')
        yield []
        return

    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):  # else the program has set up its own
        if (protocol := _variable("PROTOCOL")) not in ("", "http/protobuf"):
            log.warning("traces are sent as http/protobuf; name that port", not_as=protocol)
        for header in _variable("HEADERS").split(","):
            protect(unquote(header.partition("=")[2]).rpartition(" ")[2])
        ours = Resource.create({SERVICE_NAME: "retinue"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=ours, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        # Always, since a run that another client started comes with no span to continue.
        yield [
            TracingInterceptor(provider.get_tracer("retinue"), always_create_workflow_spans=True)
        ]
    finally:
        if provider is not trace.get_tracer_provider():
            await asyncio.to_thread(provider.shutdown)


def _wanted() -> bool:
    return (
        bool(_variable("ENDPOINT"))
        and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
        and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
    )


def _variable(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general
