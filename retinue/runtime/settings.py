"""A host's settings: `RETINUE_*` variables, over `settings.toml` in `RETINUE_HOME`."""

import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import pydantic
import structlog
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from retinue.errors import BadInput
from retinue.graph.faults import nearest
from retinue.models.endpoints import Endpoint

PREFIX = "RETINUE_"
# Kubernetes sets such variables in every pod beside a service whose name begins with "retinue".
_INJECTED = re.compile(r"RETINUE_(.*_)?(SERVICE_HOST|SERVICE_PORT.*|PORT|PORT_\d+_.*)")

log = structlog.get_logger()


def _split(value: object) -> object:
    return [part for part in value.split(os.pathsep) if part] if isinstance(value, str) else value


def _address(value: object) -> object:
    """`host:port`, or a port alone for loopback."""
    if not isinstance(value, str | int):
        return value
    host, _, port = str(value).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError("must be HOST:PORT, such as 0.0.0.0:8770")
    return host.strip("[]") or "127.0.0.1", int(port)


Folder = Annotated[Path, pydantic.AfterValidator(lambda path: path.expanduser().absolute())]
Folders = Annotated[tuple[Folder, ...], NoDecode, BeforeValidator(_split)]
Address = Annotated[tuple[str, int] | None, NoDecode, BeforeValidator(_address)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    home: Folder = Field(default_factory=lambda: default_home())
    task_queue: str = "retinue"
    ui_url: str | None = None
    secret: SecretStr | None = Field(None, min_length=16)
    blobs: str | None = None
    codec: str | None = None

    providers: dict[str, Endpoint] = Field(default_factory=dict)
    secrets: dict[str, SecretStr] = Field(default_factory=dict)

    backend: str | None = None
    driver_backend: str | None = None
    mounts: Folders = ()
    path: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    allowed_repos: Folders = ()
    max_sandboxes: PositiveInt = 32

    bridge_url: str | None = Field(None, pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")
    bridge_listen: Address = None
    ngrok_domain: str | None = None

    agent_idle_seconds: PositiveFloat = 900
    machine_timeout_seconds: PositiveFloat = 120
    sweep_seconds: PositiveFloat = 30
    drain_seconds: PositiveFloat = 30
    history_events: PositiveInt = 40_000
    history_bytes: PositiveInt = 40 << 20
    history_updates: PositiveInt = 1_900

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "plain", "json"] = "auto"

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        # The file's values come in as arguments, and the environment beats them.
        return sources["env_settings"], sources["init_settings"]


def default_home() -> Path:
    return platformdirs.user_data_path("retinue")


def load_settings() -> Settings:
    file = Path(os.environ.get(f"{PREFIX}HOME") or default_home()).expanduser() / "settings.toml"
    written = _read(file)
    names = list(Settings.model_fields)
    for key in written.keys() - (set(names) - {"home"}):
        raise BadInput(f'{file} has the unknown setting "{key}".{nearest(key, names)}')
    for variable, meant in _unknown_variables().items():
        if meant:
            raise BadInput(f"{variable} is not a setting. Did you mean {' or '.join(meant)}?")
    try:
        return Settings(**written)
    except SettingsError as error:
        raise BadInput(f"a setting is not valid JSON: {error}") from None
    except pydantic.ValidationError as error:
        faults = [
            f"the setting {'.'.join(map(str, fault['loc']))} "
            f"({PREFIX}{str(fault['loc'][0]).upper()}, or in {file}) "
            f"is not valid: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        ]
        raise BadInput("\n".join(faults)) from None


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
    return {
        variable: [PREFIX + each for each in get_close_matches(name, known, cutoff=0.8)]
        for variable in os.environ
        if variable.startswith(PREFIX)
        and (name := variable.removeprefix(PREFIX).partition("__")[0]) not in known
        and not _INJECTED.fullmatch(variable)
    }


def warn_of_unknown_variables() -> None:
    """One that looks like no setting may be the user's own, so it is not refused."""
    for variable in _unknown_variables():
        log.warning("not a setting, and ignored", variable=variable)
