"""The host's package indexes and certificate authorities, as an install sandbox gets them.

Each package manager is asked for its own settings. Only addresses are passed on, without their
credentials, and as user-level files, so that a repository's own settings still come first.

A setting that is lost would send the names of private packages to a public index. So one that
cannot be read stops the install.
"""

import ast
import configparser
import importlib.util
import json
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi

from retinue.core.errors import BadInput
from retinue.core.graph.egress import check_pattern, is_public
from retinue.core.redaction import redact
from retinue.core.user_files import decode

CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_GO_KEYS = ("GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE")
_ANSWER_SECONDS = 120
_NOT_INSTALLED = (126, 127)  # from the script that a version manager puts in a program's place
# In place of an index that a sandbox cannot use, such as a folder. An install from it fails.
_UNUSABLE = "file:///the-index-of-the-host-is-not-an-http-address"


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

    def in_place_of_public(self, url: object) -> str | None:
        """Like `keep`, for an index that replaces the public one, and so must not be left out."""
        return next(iter(self.keep([url])), _UNUSABLE) if url else None


def read_host_indexes() -> HostIndexes:
    """Blocks. The files of a package manager that is missing are read: a sandbox may have it."""
    own_pip = [sys.executable, "-m", "pip"] if importlib.util.find_spec("pip") else ["pip"]
    pip = [found] if (found := shutil.which("pip3")) else own_pip
    questions = (
        [*pip, "config", "list"],
        [*pip, "install", "--help"],
        ["npm", "config", "list", "--json"],
        ["go", "env", *_GO_KEYS],
    )
    with ThreadPoolExecutor() as pool:
        pip_config, pip_help, npm, go = pool.map(_ask, questions)
    host = HostIndexes()
    _add_uv(host, _add_pip(host, _pip_settings(pip_config), pip_help or ""))
    _add_npm(host, _npm_files() if npm is None else _parsed("npm's settings", npm, json.loads))
    _add_go(host, _go_file() if go is None else dict(zip(_GO_KEYS, go.split("\n"), strict=False)))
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


def _pip_settings(listing: str | None) -> dict[str, str]:
    """By `SECTION.KEY`, from the output of `pip config list`."""
    if listing is not None:
        found = re.findall(r"^(\S+?)=(['\"].*)$", listing, re.MULTILINE)
        return {key: ast.literal_eval(value) for key, value in found}
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    folders = (*(Path(each, "pip") for each in shared), Path("/etc"), Path.home() / ".pip")
    folders += (Path.home() / "Library/Application Support/pip", _config_home() / "pip")
    files = [folder / "pip.conf" for folder in folders]
    if named := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if named == os.devnull else [*files, Path(named)]
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        _parsed(str(file), _text(file), parser.read_string)
    settings = {f"{name}.{key}": parser[name][key] for name in parser for key in parser[name]}
    settings |= {f":env:.{name}": value for name, value in _variables("pip_").items()}
    return {key.replace("_", "-"): value for key, value in settings.items()}


def _npm_files() -> dict[str, str]:
    variables = _variables("npm_config_")
    return _assignments(Path(variables.get("userconfig") or Path.home() / ".npmrc")) | variables


def _go_file() -> dict[str, str]:
    return _assignments(Path(os.environ.get("GOENV") or _config_home() / "go/env")) | {**os.environ}


def _add_pip(host: HostIndexes, listed: Mapping[str, str], help_text: str) -> list[str]:
    """Returns the index that was configured, if one was."""

    def words(key: str) -> list[str]:
        values = (listed.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return next(filter(None, values), "").split()

    configured = host.in_place_of_public(" ".join(words("index-url")))
    index = [configured] if configured else []
    if not index:
        host.keep(re.findall(r"--index-url <url>[^(]*\(default:?\s+([^\s)]+)", help_text)[:1])
    settings = {
        "index-url": index,
        "extra-index-url": host.keep(words("extra-index-url")),
        "find-links": host.keep(words("find-links")),
        "no-index": words("no-index"),
        "trusted-host": words("trusted-host"),
    }
    if lines := [f"{key} = {' '.join(value)}\n" for key, value in settings.items() if value]:
        host.files[".config/pip/pip.conf"] = "[global]\n" + "".join(lines)
    host.ca_files += words("cert")
    return index


def _add_uv(host: HostIndexes, pip_index: list[str]) -> None:
    """A host without uv has no settings for it, and then pip's index is the one that works."""
    user = Path(os.environ.get("UV_CONFIG_FILE") or _config_home() / "uv/uv.toml")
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
    tables = [
        _table("[[index]]", {key: each.get(key) for key in ("name", "explicit")}, url=url)
        for each in indexes
        for url in host.keep([each.get("url")])
    ]
    if default := next((each for each in defaults if each.get("url")), None):
        address = host.in_place_of_public(default["url"])
        tables.append(_table("[[index]]", {"name": default.get("name")}, default=True, url=address))
    if tables:
        host.files[".config/uv/uv.toml"] = "".join(tables)


def _add_npm(host: HostIndexes, config: Mapping[str, Any]) -> None:
    registries = {
        key: host.in_place_of_public(value)
        for key, value in config.items()
        if value and re.fullmatch(r"(@[\w.-]+:)?registry", key)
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
    if settings["GOPROXY"]:
        settings["GOPROXY"] = ",".join(filter(None, proxies)) or "off"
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
        if name not in names and "replace-with" in table:  # Cargo fails if that was left out
            replacement = {"replace-with": table["replace-with"]}
            tables.append(_table(f"[source.{json.dumps(name)}]", replacement))
    if tables:
        host.files[".cargo/config.toml"] = "".join(tables)


def _table(header: str, values: Mapping[str, object], **more: object) -> str:
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {**values, **more}.items() if value)
    return f"{header}\n{''.join(lines)}"


def _ask(argv: list[str]) -> str | None:
    """None if the program is missing. From the root folder, so that no project's settings count."""
    what = f"`{shlex.join(argv)}`"
    try:
        done = subprocess.run(
            argv,
            cwd="/",
            env=os.environ | {"COLUMNS": "1000", "NO_COLOR": "1", "PIP_QUIET": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except (FileNotFoundError, PermissionError):
        return None
    except subprocess.TimeoutExpired:
        raise _unreadable(what, f"it did not answer within {_ANSWER_SECONDS} s") from None
    if done.returncode in _NOT_INSTALLED:
        return None
    if done.returncode:
        raise _unreadable(what, f"it exited {done.returncode}; run it to see why")
    return done.stdout


def _unreadable(what: str, why: str) -> BadInput:
    return BadInput(
        f"cannot read this machine's package settings from {what}: {redact(why)}. Nothing was "
        "installed, since a public index might be asked for private packages. Fix it and try again"
    )


def _parsed(what: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except (ValueError, configparser.Error) as error:  # the line may hold a password
        raise _unreadable(what, str(error).partition("\n")[0]) from None


def _text(file: Path) -> str:
    try:
        return decode(file.read_bytes(), "replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise _unreadable(str(file), str(error.strerror)) from None


def _toml(file: Path) -> dict[str, Any]:
    return dict(_parsed(str(file), _text(file), tomllib.loads))


def _assignments(file: Path) -> dict[str, str]:
    found = re.findall(r"^[ \t]*([^#;=\s]+)[ \t]*=(.*)", _text(file), re.MULTILINE)
    return {key: os.path.expandvars(value.strip().strip("\"'")) for key, value in found}


def _variables(prefix: str) -> dict[str, str]:
    lowered = {name.lower(): value for name, value in os.environ.items()}
    return {key.removeprefix(prefix): lowered[key] for key in lowered if key.startswith(prefix)}


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _addresses(host: str, port: int) -> list[str]:
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
