"""A host's settings: `RETINUE_*` variables, over `settings.toml` in `RETINUE_HOME`."""

import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import platformdirs
import pydantic
import structlog
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, SecretStr
from pydantic.alias_generators import to_snake
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.models.endpoints import Endpoint

T = TypeVar("T")

PREFIX = "RETINUE_"
_TABLES = ("PROVIDERS__", "SECRETS__")
# Kubernetes sets such variables in every pod beside a service whose name begins with "retinue".
_INJECTED = re.compile(r"RETINUE_(.*_)?(SERVICE_HOST|SERVICE_PORT.*|PORT|PORT_\d+_.*)")

log = structlog.get_logger()


def _split(value: object) -> object:
    return [part for part in value.split(os.pathsep) if part] if isinstance(value, str) else value


def _url(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", value):
        raise ValueError("must be a URL with no password or query, such as https://example.org")
    return value


def _webhook(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", url := value.get_secret_value().strip()):
        raise ValueError("must be a URL, such as https://example.org/hooks/1234")
    return SecretStr(url)


def _address(value: object) -> object:
    """`host:port`, or a port alone for loopback."""
    if not isinstance(value, str | int):
        return value
    host, _, port = str(value).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError("must be HOST:PORT, such as 0.0.0.0:8770")
    return host.strip("[]") or "127.0.0.1", int(port)


def _merged(table: object) -> object:
    """Variable names lose hyphens and case, but must still match the keys in the settings file."""
    if not isinstance(table, dict):
        return table
    spellings: dict[str, str] = {}
    merged: dict[str, object] = {}
    for name, entry in table.items():  # the file's come first
        name = spellings.setdefault(name.lower().replace("-", "_"), name)
        if isinstance(entry, dict):
            earlier = merged.get(name)
            fields = {to_snake(key): value for key, value in entry.items()}
            entry = earlier | fields if isinstance(earlier, dict) else fields
        merged[name] = entry
    return merged


def _also_hyphenated(table: dict[str, T]) -> dict[str, T]:
    return {name.replace("_", "-"): entry for name, entry in table.items()} | table


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()


Table = Annotated[dict[str, T], BeforeValidator(_merged), AfterValidator(_also_hyphenated)]
Seconds = Annotated[float, Field(gt=0, le=365 * 86_400)]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Url = Annotated[str, AfterValidator(_url)]
Folder = Annotated[Path, AfterValidator(_absolute)]
Folders = Annotated[tuple[Folder, ...], NoDecode, BeforeValidator(_split)]
Address = Annotated[tuple[str, int] | None, NoDecode, BeforeValidator(_address)]


class Settings(BaseSettings):
    """A host's settings, from `RETINUE_*` variables and `settings.toml`."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    home: Folder = Field(default_factory=lambda: default_home())
    task_queue: str = Field("retinue", min_length=1, max_length=200)
    ui_url: Url | None = None
    secret: SecretStr | None = Field(None, min_length=16)
    blobs: str | None = None
    codec: str | None = None

    providers: Table[Endpoint] = Field(default_factory=dict)
    secrets: Table[SecretStr] = Field(default_factory=dict)

    backend: str | None = None
    driver_backend: str | None = None
    mounts: Folders = ()
    path: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    allowed_repos: Folders = ()
    max_sandboxes: PositiveInt = 32
    max_runs: PositiveInt | None = None
    disk_reserve_gb: float = Field(1, ge=0, le=1e6)
    install_cache_gb: float = Field(20, ge=0, le=1e6)

    bridge_url: Url | None = None
    bridge_listen: Address = None
    ngrok_domain: str | None = None
    monitor_listen: Address = None
    notify_url: Annotated[SecretStr, AfterValidator(_webhook)] | None = None

    agent_idle_seconds: Seconds = 900
    machine_timeout_seconds: Seconds = 120
    heartbeat_timeout_seconds: float | None = Field(None, ge=3, le=600)
    sweep_seconds: Seconds = 30
    drain_seconds: Seconds = 30
    history_events: PositiveInt = 1_000
    history_bytes: PositiveInt = 8 << 20
    history_updates: PositiveInt = 1_000

    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lower] = "info"
    log_format: Annotated[Literal["auto", "plain", "json"], Lower] = "auto"

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        # The file's values are passed as arguments, and the environment overrides them.
        return sources["env_settings"], sources["init_settings"]


def default_home() -> Path:
    return platformdirs.user_data_path("retinue")


def load_settings() -> Settings:
    file = _absolute(os.environ.get(f"{PREFIX}HOME") or default_home()) / "settings.toml"
    written = _read(file)
    if "home" in written:
        raise BadInput(f'{file} cannot set "home", by which it is found; set {PREFIX}HOME')
    for key in written:
        if key not in (names := Settings.model_fields):
            raise BadInput(f"{file} has the unknown setting {quoted(key)}.{nearest(key, names)}")
    for variable, meant in _unknown_variables().items():
        if meant:
            raise BadInput(f"{variable} is not a setting. Did you mean {' or '.join(meant)}?")
    try:
        return Settings(**written)
    except SettingsError as error:
        name = str(error).split('"')[1].upper()
        raise BadInput(
            f"{PREFIX}{name} is not valid JSON; give an object, or set {PREFIX}{name}__NAME..."
        ) from None
    except pydantic.ValidationError as error:
        problems = [
            f"the setting {'.'.join(map(str, problem['loc']))} "
            f"({PREFIX}{str(problem['loc'][0]).upper()}, or in {file}) "
            f"is not valid: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        ]
        raise BadInput("\n".join(problems)) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read the settings in {file}: {error}") from None


def _unknown_variables() -> dict[str, list[str]]:
    """Each variable with our prefix that is no setting, and the settings that it looks like."""
    known = [name.upper() for name in (*Settings.model_fields, "cache")]
    unknown = {}
    for variable in os.environ:
        name = variable.removeprefix(PREFIX)
        if name == variable or name in known or name.startswith(_TABLES):
            continue
        if not _INJECTED.fullmatch(variable):
            table, nested, entry = name.partition("__")
            close = get_close_matches(table + nested, _TABLES if nested else known, cutoff=0.8)
            unknown[variable] = [PREFIX + each + entry for each in close]
    return unknown


def warn_of_unknown_variables() -> None:
    """Only a warning, because a variable that resembles no setting may be the user's own."""
    for variable in _unknown_variables():
        log.warning("not a setting, and ignored", variable=variable)
