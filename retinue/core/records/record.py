"""The base model of every serialized value, and the reference to a blob."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    """Frozen, snake_case in Python and camelCase in JSON.

    Unknown keys are ignored, so that an older host can read what a newer one recorded.
    """

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


class BlobRef(Record):
    """Content in the blob store. `digest` is `sha256:` and 64 hex digits."""

    digest: str
    size: int


class State(Record):
    """A record that a workflow changes in place, and passes on when it continues as new."""

    model_config = ConfigDict(frozen=False)
