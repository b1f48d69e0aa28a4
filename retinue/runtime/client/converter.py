"""How Retinue sets up Temporal's SDK."""

import functools
import logging
import socket
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)
from temporalio.exceptions import ApplicationError
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)


class _Converter(PydanticPayloadConverter):
    """Plain JSON, as the default converter of every Temporal SDK reads and writes it."""

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError) as error:
            if type_hints and type_hints[0] is not Any:
                raise
            # Only `GraphRun` takes untyped input. Any other error type would make the workflow
            # hang.
            message = f"the input is not JSON: {str(error.__cause__ or error)[:300]}"
            raise ApplicationError(message, type="InvalidGraph", non_retryable=True) from None


def data_converter(codec: PayloadCodec | None = None) -> DataConverter:
    # A codec sees only payloads, and a failure's message is not one unless it is asked to be.
    failures = DefaultFailureConverterWithEncodedAttributes if codec else DefaultFailureConverter
    return DataConverter(_Converter, payload_codec=codec, failure_converter_class=failures)


@functools.cache
def sdk_runtime() -> Runtime:
    return _runtime(None)


@functools.cache
def metered_runtime() -> tuple[Runtime, str]:
    """A runtime that keeps the SDK's metrics, and the loopback URL at which it serves them."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    metrics = PrometheusConfig(
        address, counters_total_suffix=True, unit_suffix=True, durations_as_seconds=True
    )
    return _runtime(metrics), f"http://{address}/metrics"


def _runtime(metrics: PrometheusConfig | None) -> Runtime:
    """The default runtime prints its own logs, where they would mix with a command's result."""
    logs = LoggingConfig(
        filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"),
        forwarding=LogForwardingConfig(logger=logging.getLogger("temporalio.core")),
    )
    telemetry = TelemetryConfig(logging=logs, metrics=metrics)
    return Runtime(telemetry=telemetry, worker_heartbeat_interval=None)
