"""The host's package indexes and certificate authorities, as an install sandbox gets them.

Each package manager is asked for its own settings. Only addresses are passed on, without their
credentials, and as user-level files, so that a repository's own settings still come first.
"""

import ast
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi

from retinue.core.graph.egress import check_pattern, is_public

CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_GO_KEYS = ("GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE")
_ANSWER_SECONDS = 30


@dataclass
class HostIndexes:
    """The host's package index settings, to pass to a sandbox that installs."""

    urls: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # by path in the sandbox's home
    ca_files: list[str] = field(default_factory=list)

    def allow_domains(self) -> tuple[str, ...]:
        """Blocks. Entries that let a sandbox reach the indexes, even at private addresses.

        The private addresses are listed too, since one server often has a second name for files.
        """
        entries = []
        for url in map(urlsplit, self.urls):
            host, port = (
                url.hostname or "",
                url.port or (80 if url.scheme.endswith("http") else 443),
            )
            private = [each for each in _addresses(host, port) if not is_public(ip_address(each))]
            for each in (host, *private):
                entries.append(f"[{each}]:{port}" if ":" in each else f"{each}:{port}")
        return tuple(each for each in dict.fromkeys(entries) if check_pattern(each) is None)

    def host_names(self) -> list[str]:
        return [urlsplit(url).hostname or "" for url in self.urls]

    def certificates(self) -> bytes:
        """Blocks. One bundle of all that the host trusts. A private key in a file is left out."""
        system = ssl.get_default_verify_paths().cafile or certifi.where()
        named = [os.environ.get(name) for name in CA_VARIABLES]
        found: list[bytes] = []
        for file in dict.fromkeys(filter(None, (system, *named, *self.ca_files))):
            with suppress(OSError):
                found += _CERTIFICATE.findall(Path(file).expanduser().read_bytes())
        return b"".join(each + b"\n" for each in dict.fromkeys(found))

    def keep(self, urls: Iterable[object]) -> list[str]:
        """Note the HTTP addresses among `urls`, and return them without credentials."""
        kept = [clean for url in urls if (clean := without_credentials(url))]
        self.urls += kept
        return kept


def read_host_indexes() -> HostIndexes:
    """Blocks. A package manager that is missing or gives no answer adds nothing."""
    pip = [found] if (found := shutil.which("pip3")) else [sys.executable, "-m", "pip"]
    questions = (
        [*pip, "config", "list"],
        [*pip, "install", "--help"],
        ["npm", "config", "list", "--json"],
        ["go", "env", "-json", *_GO_KEYS],
    )
    with ThreadPoolExecutor() as pool:
        pip_config, pip_help, npm, go = pool.map(_ask, questions)
    host = HostIndexes()
    _add_uv(host, _add_pip(host, pip_config, pip_help))
    _add_npm(host, _json(npm))
    _add_go(host, _json(go) or os.environ)
    _add_cargo(host)
    return host


def without_credentials(url: object) -> str | None:
    """None for anything but an HTTP address: a sandbox does not see the host's folders."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
        if not (parts and parts.hostname and parts.port != 0):
            return None
    except ValueError:
        return None
    if parts.scheme.removeprefix("sparse+") not in ("http", "https"):
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _add_pip(host: HostIndexes, config: str, help_text: str) -> list[str]:
    """Returns the index that was configured, if one was."""
    listed = dict(re.findall(r"^(\S+?)=(['\"].*)$", config, re.MULTILINE))

    def words(key: str) -> list[str]:
        values = (listed.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return str(ast.literal_eval(next(filter(None, values), "''"))).split()

    index = host.keep(words("index-url"))
    if not index:
        host.keep(re.findall(r"--index-url <url>[^(]*\(default:?\s+([^\s)]+)", help_text)[:1])
    settings = {
        "index-url": index,
        "extra-index-url": host.keep(words("extra-index-url")),
        "find-links": host.keep(words("find-links")),
        "trusted-host": words("trusted-host"),
    }
    if lines := [f"{key} = {' '.join(value)}\n" for key, value in settings.items() if value]:
        host.files[".config/pip/pip.conf"] = "[global]\n" + "".join(lines)
    host.ca_files += words("cert")
    return index


def _add_uv(host: HostIndexes, pip_index: list[str]) -> None:
    """A host without uv has no settings for it, and then pip's index is the one that works."""
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    config, env = _toml(Path("/etc/uv/uv.toml")) | _toml(user), os.environ
    indexes: list[dict[str, Any]] = []
    for text in f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split():
        name, _, url = text.partition("=") if re.match(r"[\w.-]+=", text) else ("", "", text)
        indexes.append({"name": name, "url": url})
    indexes += [{"url": url} for url in config.get("extra-index-url", ())]
    configured = [each for each in config.get("index", ()) if isinstance(each, dict)]
    defaults = [
        {"url": env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")},
        *(each for each in configured if each.get("default")),
        *({"url": url} for url in (config.get("index-url"), *pip_index)),
    ]
    indexes += [each for each in configured if not each.get("default")]
    indexes += [each | {"default": True} for each in defaults if each.get("url")][:1]
    tables = [
        _table(
            "[[index]]", {key: each.get(key) for key in ("name", "default", "explicit")}, url=url
        )
        for each in indexes
        for url in host.keep([each.get("url")])
    ]
    if tables:
        host.files[".config/uv/uv.toml"] = "".join(tables)


def _add_npm(host: HostIndexes, config: Mapping[str, Any]) -> None:
    registries = {
        key: url
        for key, value in config.items()
        if re.fullmatch(r"(@[\w.-]+:)?registry", key)
        for url in host.keep([value])
    }
    if registries:
        host.files[".npmrc"] = "".join(f"{key}={url}\n" for key, url in registries.items())
    if registry := registries.get("registry"):
        host.files[".yarnrc.yml"] = f"npmRegistryServer: {json.dumps(registry)}\n"
    if isinstance(cafile := config.get("cafile"), str):
        host.ca_files.append(cafile)


def _add_go(host: HostIndexes, config: Mapping[str, str]) -> None:
    settings = {key: config.get(key, "") for key in _GO_KEYS}
    proxies = [
        each if each in ("direct", "off") else "".join(host.keep([each]))
        for each in re.split("[,|]", settings["GOPROXY"])
    ]
    settings["GOPROXY"] = ",".join(filter(None, proxies))
    settings["GOSUMDB"] = " ".join(
        "".join(host.keep([word])) or word for word in settings["GOSUMDB"].split()
    )
    if lines := [f"{key}={value}\n" for key, value in settings.items() if value]:
        host.files[".config/go/env"] = "".join(lines)


def _add_cargo(host: HostIndexes) -> None:
    config = _toml(Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", "config.toml"))
    tables, names = [], set()
    for section, key in (("source", "registry"), ("registries", "index")):
        for name, table in config.get(section, {}).items():
            for url in host.keep([table.get(key)]):
                tables.append(_table(f"[{section}.{json.dumps(name)}]", {key: url}))
                names.add(name)
    for name, table in config.get("source", {}).items():
        if name not in names and table.get("replace-with") in names:
            replacement = {"replace-with": table["replace-with"]}
            tables.append(_table(f"[source.{json.dumps(name)}]", replacement))
    if tables:
        host.files[".cargo/config.toml"] = "".join(tables)


def _table(header: str, values: Mapping[str, object], **more: object) -> str:
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {**values, **more}.items() if value)
    return f"{header}\n{''.join(lines)}"


def _ask(argv: list[str]) -> str:
    """From the root folder, so that no project's own settings count."""
    try:
        return subprocess.run(
            argv,
            cwd="/",
            env=os.environ | {"COLUMNS": "1000", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _json(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(text))
    return {}


def _toml(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    return {}


def _addresses(host: str, port: int) -> list[str]:
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
