"""Values that may be secrets, which the host fills in."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Name, Text


class PublicValue(Part):
    """A value that is no secret. Plain text in its place means this too."""

    kind: Literal["public"]
    value: Text


class SecretRef(Part):
    """A secret that the host fills in, so that the graph does not hold it."""

    kind: Literal["secret-ref"]
    key: Name = Field(description="The secret's name on the host.")
    format: Literal["raw", "bearer"] = Field("raw", description='bearer puts "Bearer " first.')


McpValue = str | PublicValue | SecretRef


def _value_kind(value: object) -> object:
    return value.get("kind") if isinstance(value, Mapping) else getattr(value, "kind", "text")


McpValueField = Annotated[
    Annotated[Text, Tag("text")]
    | Annotated[PublicValue, Tag("public")]
    | Annotated[SecretRef, Tag("secret-ref")],
    Discriminator(
        _value_kind,
        custom_error_type="mcp_value",
        custom_error_message="must be text, {kind: public, value} or {kind: secret-ref, key}",
    ),
]
