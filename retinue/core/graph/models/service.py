"""The graph's keys under `workspace.services`."""

from dataclasses import dataclass
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import BeforeValidator, Field, model_validator

from retinue.core.graph.errors import listed, nearest, quoted
from retinue.core.graph.models.part import Part
from retinue.core.graph.values import EnvName, Filled, Milliseconds, Name, Text


@dataclass(frozen=True)
class Server:
    """A service that needs no command."""

    package: str  # on conda-forge
    port: int


SERVERS = {"postgres": Server("postgresql", 5432), "redis": Server("redis-server", 6379)}


class Service(Part):
    """A server that is started in every sandbox, and is ready before `setup`."""

    name: Name = Field(description="postgres, redis, or any name for a service with `run`.")
    run: Filled | None = Field(None, description="The shell command that starts it.")
    ready: Filled | None = Field(None, description="A shell command that exits 0 once it is ready.")
    env: dict[EnvName, Text] = Field(
        default_factory=dict, description="Variables of the service and of every other command."
    )
    timeout_ms: Milliseconds = Field(120_000, description="How long it may take to be ready.")
    version: Annotated[int, Field(strict=True, gt=0, le=1000)] | None = Field(
        None, description="The major version of postgres or redis."
    )
    port: Annotated[int, Field(strict=True, ge=1024, le=65_535)] | None = Field(
        None, description="Of postgres or redis."
    )
    user: Name | None = Field(None, description="The superuser of postgres.")
    password: Name | None = Field(None, description="Of postgres or redis. Recorded in history.")
    database: Name | None = Field(None, description="The database that postgres starts with.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        unused: tuple[str, ...] = ("version", "port", "user", "password", "database")
        if self.run is None:
            if self.name not in SERVERS:
                raise ValueError(
                    f"is {quoted(self.name)}, but only {listed(SERVERS)} need no command; write "
                    f"{{name, run, ready}} for another service.{nearest(self.name, SERVERS)}"
                )
            unused = ("user", "database") if self.name == "redis" else ()
        if key := next((key for key in unused if getattr(self, key)), None):
            kind = "a service with `run`" if self.run else self.name
            raise ValueError(f"has {quoted(key)}, which {kind} does not use; remove it")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # the default cannot hash `env`

    @property
    def listens_on(self) -> int | None:
        return None if self.run else self.port or SERVERS[self.name].port

    @property
    def tools(self) -> tuple[str, ...]:
        version = f"={self.version}" if self.version else ""
        return () if self.run else (SERVERS[self.name].package + version,)

    @property
    def settings(self) -> dict[str, str]:
        """How to connect to postgres or redis, in the variables that their own clients read."""
        if self.run:
            return {}
        if self.name == "redis":
            return {"REDISCLI_AUTH": self.password} if self.password else {}
        user = self.user or "postgres"
        return {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.listens_on),
            "PGUSER": user,
            "PGDATABASE": self.database or user,
        } | ({"PGPASSWORD": self.password} if self.password else {})

    @property
    def variables(self) -> dict[str, str]:
        """What every command of a sandbox gets. `env` takes the place of the usual URL."""
        if self.run or self.env:
            return self.settings | self.env
        password = f":{quote(self.password, safe='')}" if self.password else ""
        address = f"127.0.0.1:{self.listens_on}"
        if self.name == "redis":
            return self.settings | {
                "REDIS_URL": f"redis://{password and password + '@'}{address}/0"
            }
        user, database = (quote(self.settings[key], safe="") for key in ("PGUSER", "PGDATABASE"))
        url = f"postgresql://{user}{password}@{address}/{database}"
        return self.settings | {"DATABASE_URL": url}


def _as_mapping(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


ServiceField = Annotated[
    Service, BeforeValidator(_as_mapping, json_schema_input_type=str | Service)
]
