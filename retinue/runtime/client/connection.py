"""The connection to Temporal: the user's own, or the embedded server."""

import asyncio
import os
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, Interceptor
from temporalio.converter import PayloadCodec
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import Runtime
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode

from retinue.core.errors import BadInput, Unavailable
from retinue.core.redaction import protect, redact
from retinue.host.config.home import Home
from retinue.runtime.client.converter import data_converter, sdk_runtime
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.runtime.client.retention import FOREVER
from retinue.runtime.client.run_proof import SignStarts

_RPC_TIMEOUT = 5


@dataclass(frozen=True)
class Temporal:
    """A connected Temporal client, with what is known about its server."""

    client: Client
    namespace_id: str
    ui_url: str | None
    server: EmbeddedServer | None
    retention: timedelta = FOREVER  # for which the server keeps a run that has ended

    @property
    def expiry_note(self) -> str | None:
        """What to tell the user if the server deletes results."""
        if self.retention >= FOREVER:
            return None
        return (
            f"This Temporal namespace has a {self.retention / timedelta(days=1):g}-day retention, "
            "after which it deletes a run that has ended. `retinue export RUN` saves one for good"
        )

    def link(self, workflow_id: str) -> str | None:
        namespace, workflow = quote(self.client.namespace, safe=""), quote(workflow_id, safe="")
        return self.ui_url and f"{self.ui_url}/namespaces/{namespace}/workflows/{workflow}"


async def connect(
    home: Home,
    codec: PayloadCodec | None = None,
    *,
    interceptors: Sequence[Interceptor] = (),
    runtime: Runtime | None = None,
) -> Temporal:
    config, ui_url, server, route = _configured(), home.settings.ui_url, None, None
    converter = data_converter(codec or _codec(home.settings.codec))
    if not config.get("target_host"):
        server = EmbeddedServer(home)
        state = await server.start()
        config = {"target_host": state.address}
        ui_url, route = ui_url or state.ui_url, server.private_route()
    elif _is_cloud(config["target_host"]):
        ui_url = ui_url or "https://cloud.temporal.io"
    is_loopback = config["target_host"].partition(":")[0] in ("127.0.0.1", "localhost")
    if is_embedded(home, config["target_host"]):
        interceptors = [*interceptors, SignStarts(home, converter.payload_converter)]
    try:
        async with asyncio.timeout(_RPC_TIMEOUT):
            client = await Client.connect(
                **config,
                data_converter=converter,
                interceptors=interceptors,
                runtime=runtime or sdk_runtime(),
                http_connect_proxy_config=route,
                grpc_compression=GrpcCompression.NONE if is_loopback else GrpcCompression.GZIP,
            )
            return await _described(client, ui_url, server)
    except (RuntimeError, RPCError, TimeoutError, ValueError) as error:
        why = redact(str(error))[:300] or f"no answer in {_RPC_TIMEOUT} s"
        fix = (
            "Run `retinue server stop`, and try again"
            if server
            else (
                "Check TEMPORAL_ADDRESS and its credentials, or unset it to use the embedded server"
            )
        )
        raise Unavailable(
            f"cannot reach Temporal at {config['target_host']}: {why}. {fix}."
        ) from None


async def share_connection(
    home: Home, client: Client, codec: PayloadCodec | None, interceptors: Sequence[Interceptor]
) -> Temporal:
    """A client with Retinue's converter, on the connection of a user's own client."""
    codec = codec or client.data_converter.payload_codec or _codec(home.settings.codec)
    converter = data_converter(codec)
    if is_embedded(home, client.service_client.config.target_host):
        interceptors = [*interceptors, SignStarts(home, converter.payload_converter)]
    ours = Client(
        client.service_client,
        namespace=client.namespace,
        data_converter=converter,
        interceptors=interceptors,
    )
    return await _described(ours, home.settings.ui_url, None)


def is_embedded(home: Home, address: str) -> bool:
    """Whether this is the home's own server, which TEMPORAL_ADDRESS may also name."""
    state = EmbeddedServer(home).state() if (home.path / "server").exists() else None
    return state is not None and address.replace("localhost", "127.0.0.1") == state.address


def heartbeat_timeout(setting: float | None, address: str) -> float:
    """Temporal Cloud bills each heartbeat, so the default there is longer."""
    return setting or (30 if _is_cloud(address) else 3)


def _is_cloud(address: str) -> bool:
    return address.partition(":")[0].endswith((".temporal.io", ".tmprl.cloud"))


def _configured() -> ClientConnectConfig:
    # To the SDK, an empty TEMPORAL_API_KEY is a key, and turns TLS on.
    variables = {name: value for name, value in os.environ.items() if value}
    try:
        config = ClientConfig.load_client_connect_config(override_env_vars=variables)
    except (RuntimeError, OSError, ValueError) as error:
        raise BadInput(f"Temporal's own settings (TEMPORAL_*) are not valid: {error}") from None
    protect(config.get("api_key") or "")
    elsewhere = config.get("tls") or config.get("namespace", "default") not in ("default", "")
    if elsewhere and not config.get("target_host"):
        raise BadInput(
            "Temporal's settings name a namespace, an API key or TLS, but no server. Set "
            "TEMPORAL_ADDRESS, or unset the others to use the embedded server"
        )
    return config


def _codec(name: str | None) -> PayloadCodec | None:
    if name is None:
        return None
    try:
        found = pkgutil.resolve_name(name)
        codec = found() if callable(found) else found
    except Exception as error:
        raise BadInput(f'RETINUE_CODEC ("{name}") cannot be loaded: {error!r}') from None
    if not isinstance(codec, PayloadCodec):
        raise BadInput(f'RETINUE_CODEC ("{name}") must be MODULE:NAME of a PayloadCodec')
    return codec


async def _described(client: Client, ui_url: str | None, server: EmbeddedServer | None) -> Temporal:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        found = await client.workflow_service.describe_namespace(
            request, retry=True, timeout=timedelta(seconds=_RPC_TIMEOUT)
        )
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise BadInput(
                f'Temporal has no namespace "{client.namespace}"; check TEMPORAL_NAMESPACE'
            ) from None
        raise
    retention = found.config.workflow_execution_retention_ttl.ToTimedelta()
    ui_url = ui_url and ui_url.rstrip("/")
    return Temporal(client, found.namespace_info.id, ui_url, server, retention)
