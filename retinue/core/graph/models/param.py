"""The graph's `params`. A `Graph` has none left: `graph.params` has put their values in place."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Scalar, Text


class Param(Part):
    """A value that is given with --param, and used as ${params.NAME}."""

    type: Literal["string", "integer", "number", "boolean"] | None = Field(
        None, description="Defaults to the type of the default, or else to string."
    )
    default: Scalar = Field(None, description="Without one, the parameter is required.")
    description: Text = ""


ParamName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]
Params = TypeAdapter(dict[ParamName, Param | None], config=ConfigDict(defer_build=True))
