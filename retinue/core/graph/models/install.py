"""The graph's keys under `workspace.install`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from retinue.core.graph.errors import quoted
from retinue.core.graph.models.part import Part
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.core.graph.models.secrets import McpValueField
from retinue.core.graph.values import Address, Commands, EnvName, Filled, Name

_PACKAGE = re.compile(r"[a-z0-9_][a-z0-9_.-]*( ?(==?|[<>]=?|[!~]=)[\w.*+!<>=~,|]+)?", re.ASCII)


def _package(text: str) -> str:
    if not _PACKAGE.fullmatch(text):
        raise ValueError(
            f"is {quoted(text)}, which is not a conda-forge package; "
            'write it like "uv", "python=3.12" or "nodejs>=20,<23"'
        )
    return text


def _folder(text: str) -> str:
    if ":" in text:
        raise ValueError('has a ":", so it cannot be on PATH; list each folder separately')
    return text


class Install(Part):
    """Builds the environment once, on the base. Every sandbox starts from the files it leaves."""

    tools: tuple[Annotated[Name, AfterValidator(_package)], ...] = Field(
        (), description="conda-forge packages, such as python=3.12. On PATH in every sandbox."
    )
    run: Commands = Field((), description="Shell commands, run in the workspace.")
    inputs: tuple[Filled, ...] | None = Field(
        None,
        description="gitignore patterns of the files that the result depends on. "
        "Without them, each base commit is installed again.",
    )
    path: tuple[Annotated[Address, AfterValidator(_folder)], ...] = Field(
        (), description="Folders to put on PATH: in the workspace, under ~/ or absolute."
    )
    env: dict[EnvName, McpValueField] = Field(
        default_factory=dict, description="Variables of the install commands only."
    )
    egress_policy: EgressPolicy | None = Field(
        None, description="By default: public addresses, and the host's package indexes."
    )
    secrets_on_patch: StrictBool = Field(
        False, description="Also pass secrets when a worker's patch is installed for its check."
    )

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # the default cannot hash `env`


def _as_mapping(value: object) -> object:
    return {"run": value} if isinstance(value, str | list | tuple) else value


InstallField = Annotated[
    Install, BeforeValidator(_as_mapping, json_schema_input_type=str | list[str] | Install)
]
