"""How Retinue sets up Temporal's SDK."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ApplicationError
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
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
            # Only `GraphRun` takes untyped input. Any other error would make it hang.
            message = f"the input is not JSON: {str(error.__cause__ or error)[:300]}"
            raise ApplicationError(message, type="InvalidGraph", non_retryable=True) from None


def data_converter(codec: PayloadCodec | None = None) -> DataConverter:
    return DataConverter(payload_converter_class=_Converter, payload_codec=codec)


@functools.cache
def sdk_runtime() -> Runtime:
    """The default runtime prints its own logs, where they would mix with a command's result."""
    logs = LoggingConfig(
        filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"),
        forwarding=LogForwardingConfig(logger=logging.getLogger("temporalio.core")),
    )
    return Runtime(telemetry=TelemetryConfig(logging=logs), worker_heartbeat_interval=None)
