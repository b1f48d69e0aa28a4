"""Which hosts an egress policy lets a sandbox reach. Pure: nothing here resolves or connects."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from retinue.core.graph.models.sandbox import EgressPolicy

Address = IPv4Address | IPv6Address

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?![0-9]+$)[a-z0-9_-]{1,63}")
_HOST_AND_PORT = re.compile(r"\[(?P<v6>[^\]]*)\](:(?P<p6>.*))?|(?P<host>[^:]*):(?P<port>[^:]*)")
_LOOPBACK = {
    "localhost": ("127.0.0.1", "::1"),
    **{address: (address,) for address in ("127.0.0.1", "::1", "0.0.0.0")},
}
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_IETF_PROTOCOLS = IPv4Network("192.0.0.0/24")  # early releases of Python 3.11 call it global


@dataclass(frozen=True, kw_only=True)
class _Pattern:
    port: int | None
    network: IPv4Network | IPv6Network | None = None
    stars: str = ""
    name: str | None = None

    def names(self, host: str) -> bool:
        if host == self.name:
            return self.stars != "**"
        return bool(self.stars and _NAME.fullmatch(host)) and host.endswith(f".{self.name}")

    def holds(self, address: Address) -> bool:
        network = self.network
        return network is not None and (address in network or _unwrapped(address) in network)


def check_pattern(pattern: str) -> str | None:
    """What is wrong with an entry of `allowDomains`, in a whole sentence, or None."""
    try:
        _parse(pattern)
    except ValueError as problem:
        return f'"{pattern}" {problem}'
    return None


def allows(policy: EgressPolicy | None, host: str, port: int) -> bool:
    """Whether `host` may be asked for. A name's addresses must then pass `allows_address`."""
    if policy is None or policy.mode == "blocked":
        return False
    try:
        address = ip_address(host)
    except ValueError:
        name = _normal(host)
        return policy.mode == "open" or any(p.names(name) for p in _patterns(policy, port))
    listed = any(pattern.holds(address) for pattern in _patterns(policy, port))
    return listed or (policy.mode == "open" and is_public(address))


def allows_address(policy: EgressPolicy | None, host: str, port: int, address: Address) -> bool:
    """Whether to connect to `address`, which `host` resolved to.

    A wildcard opens no private address, since whoever owns one subdomain chooses where it points.
    """
    if policy is None or not allows(policy, host, port):
        return False
    return is_public(address) or any(
        pattern.holds(address) or (not pattern.stars and pattern.name == _normal(host))
        for pattern in _patterns(policy, port)
    )


def own_loopback(policy: EgressPolicy) -> list[str]:
    """The names that can only mean the sandbox itself: the policy lists no host port under them."""
    sound = (_parse(text) for text in policy.allow_domains if check_pattern(text) is None)
    ports = {pattern.port or 1 for pattern in sound}
    return [
        name
        for name, addresses in _LOOPBACK.items()
        if not any(
            allows_address(policy, name, port, ip_address(address))
            for port in ports
            for address in addresses
        )
    ]


def is_public(address: Address) -> bool:
    address = _unwrapped(address)
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and address not in _IETF_PROTOCOLS


def _unwrapped(address: Address) -> Address:
    """The IPv4 address where packets to a mapped, 6to4 or NAT64 address end up."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _normal(name: str) -> str:
    return name.lower().removesuffix(".")


def _patterns(policy: EgressPolicy, port: int) -> list[_Pattern]:
    sound = (_parse(text) for text in policy.allow_domains if check_pattern(text) is None)
    return [pattern for pattern in sound if pattern.port in (None, port)]


def _parse(text: str) -> _Pattern:
    if "://" in text:
        raise ValueError("is a URL; give only its host, such as example.org or example.org:8443")
    host, port = _split_port(text)
    try:
        return _Pattern(network=ip_network(host, strict=False), port=port)
    except ValueError:
        pass
    if host in ("*", "**"):
        raise ValueError('would match every host; for that, set mode to "open"')
    if not host.isascii():
        raise ValueError("is not ASCII; write the name in its xn-- form")
    stars, _, name = host.partition(".") if host.startswith(("*.", "**.")) else ("", "", host)
    if not _NAME.fullmatch(_normal(name)):
        raise ValueError(
            "is not a host pattern; write a name (example.org), a wildcard (*.example.org or"
            " **.example.org), an address or a CIDR range, each with an optional :port"
        )
    return _Pattern(stars=stars, name=_normal(name), port=port)


def _split_port(text: str) -> tuple[str, int | None]:
    parts = _HOST_AND_PORT.fullmatch(text)
    if parts is None:
        return text, None
    host, port = parts.group("host", "port") if parts["v6"] is None else parts.group("v6", "p6")
    if port is None:
        return host, None
    if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("has a bad port; give a number from 1 to 65535")
    return host, int(port)
