"""The graph's keys that describe the workspace."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from retinue.core.graph.models.install import InstallField
from retinue.core.graph.models.part import Part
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
    setup: Commands = Field((), description="Shell commands that run before the agent.")
    include_uncommitted: StrictBool = False
