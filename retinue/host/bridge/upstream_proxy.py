"""The host's own proxy (`https_proxy` and `http_proxy`), which the egress proxy can go through."""

import asyncio
import base64
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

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
            head = f"CONNECT {tunnel_to} HTTP/1.1\r\nHost: {tunnel_to}\r\n".encode()
            writer.write(head + b"".join(b"%s: %s\r\n" % each for each in self.headers) + b"\r\n")
            status = (await reader.readuntil(b"\r\n\r\n")).splitlines()[0].partition(b" ")[2]
            if not status.startswith(b"2"):
                raise OSError(f"it answered {status[:100].decode(errors='replace')}")
        except BaseException as error:
            writer.transport.abort()
            if isinstance(error, asyncio.IncompleteReadError | asyncio.LimitOverrunError):
                raise OSError("it gave no HTTP answer") from None
            raise
        return reader, writer
