"""The host's own proxy (`https_proxy` and `http_proxy`), which the egress proxy can go through."""

import asyncio
import base64
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import h11

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class UpstreamProxy:
    """Its credentials stay on the host: they are added to requests on their way out."""

    url: str = field(repr=False)

    @classmethod
    def for_target(cls, scheme: str, host: str, port: int) -> "UpstreamProxy | None":
        proxies = urllib.request.getproxies()
        url = proxies.get(scheme) or proxies.get("all")
        if not url or urllib.request.proxy_bypass(f"{host}:{port}"):
            return None
        return cls(url if "://" in url else f"http://{url}")

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        url = urlsplit(self.url)
        if url.username is None:
            return []
        credentials = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(credentials))]

    async def connect(self, tunnel_to: str | None) -> Connection:
        """A connection to the proxy, or through it to `host:port`. Raises `OSError`."""
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https"):
            raise OSError(f"a {url.scheme} proxy is not supported; use an HTTP proxy")
        secure = url.scheme == "https"
        port = url.port or (443 if secure else 80)
        reader, writer = await asyncio.open_connection(url.hostname, port, ssl=secure or None)
        if tunnel_to is None:
            return reader, writer
        try:
            http, headers = h11.Connection(h11.CLIENT), [(b"Host", tunnel_to.encode())]
            request = h11.Request(
                method="CONNECT", target=tunnel_to, headers=headers + self.headers
            )
            writer.write(http.send(request))
            http.receive_data(await reader.readuntil(b"\r\n\r\n"))  # and none of the tunnel's data
            reply = http.next_event()
            assert isinstance(reply, h11.Response | h11.InformationalResponse)
            if reply.status_code // 100 != 2:
                reason = reply.reason[:100].decode(errors="replace")
                raise OSError(f"it answered {reply.status_code} {reason}")
        except BaseException as error:
            writer.transport.abort()
            if isinstance(error, EOFError | asyncio.LimitOverrunError | h11.ProtocolError):
                raise OSError("it gave no HTTP answer") from None
            raise
        return reader, writer
