"""The graph's keys that describe the workspace."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from retinue.core.graph.models.install import Install, InstallField
from retinue.core.graph.models.part import Part
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.graph.models.service import ServiceField
from retinue.core.graph.values import Address, Commands, Count


def _depth(value: object) -> object:
    if value != "full" and not (type(value) is int and 0 < value < 2**31):
        raise ValueError('must be "full", or a number of commits from 1 up')
    return value


class Workspace(Part):
    """What a worker finds in its working directory."""

    repo: Address | None = Field(None, description="A git URL, or a path relative to this file.")
    ref: Address = Field("HEAD", description="A branch, tag or commit.")
    history: Annotated[Count | Literal["full"], BeforeValidator(_depth)] = Field(
        1, description="How many commits a sandbox gets. More than 1 also brings their tags."
    )
    install: InstallField | None = Field(
        None, description="Builds the environment once: a command, a list of them, or a mapping."
    )
    services: tuple[ServiceField, ...] = Field(
        (), max_length=16, description="Servers that are ready in every sandbox before setup."
    )
    setup: Commands = Field((), description="Shell commands that run before the agent.")
    include_uncommitted: StrictBool = False

    @property
    def whole_install(self) -> Install | None:
        """`install`, with the packages of the services among its tools."""
        tools = [tool for service in self.services for tool in service.tools]
        if not tools:
            return self.install
        install = self.install or Install()
        return install.model_copy(update={"tools": (*install.tools, *tools)})

    def with_variables(self, sandbox: SandboxOptions) -> SandboxOptions:
        """`sandbox`, with the variables of the services. Its own come first."""
        env = {name: text for each in self.services for name, text in each.variables.items()}
        return sandbox.model_copy(update={"env": env | sandbox.env}) if env else sandbox
