"""The graph's keys that say where a flow starts, and where it goes after each node."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, StrictBool, Tag

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Count, Directive, Filled, Name, NodeId, Pointer, Scalar

DEFAULT_MAX_TRAVERSALS = 32
ITEM_TASK = {"item": True}

Continuity = Literal["fresh", "resume"]
Ending = Literal["valid", "invalid", "down"]


def by_key(*keys: str) -> Callable[[object], str | None]:
    """A discriminator for models that differ in which one of `keys` they have."""

    def first_key(value: object) -> str | None:
        fields = vars(value) if isinstance(value, Part) else value
        if not isinstance(fields, Mapping):
            return None
        return next((key for key in keys if key in fields or f"{key}_" in fields), None)

    return first_key


class Match(Part):
    """The base of conditions on one value in a node's result."""

    node: NodeId | None = Field(None, description="Whose result to read. Default: the source's.")
    pointer: Pointer = Field(description='A JSON Pointer into the result, such as "/approve".')


class Equals(Match):
    """True if the value equals the given one."""

    equals: Scalar


class In(Match):
    """True if the value is one of the given ones."""

    in_: tuple[Scalar, ...] = Field(alias="in", min_length=1)


class Exists(Match):
    """Tests whether the value is present."""

    exists: StrictBool


MatchField = Annotated[
    Annotated[Equals, Tag("equals")] | Annotated[In, Tag("in")] | Annotated[Exists, Tag("exists")],
    Discriminator(
        by_key("equals", "in", "exists"),
        custom_error_type="when",
        custom_error_message="must be a mapping with pointer and one of equals, in or exists",
    ),
]


class All(Part):
    """True if all of its conditions are true."""

    all: tuple[MatchField, ...] = Field(min_length=1, description="Each of these must hold.")


When = Annotated[
    Annotated[Equals, Tag("equals")]
    | Annotated[In, Tag("in")]
    | Annotated[Exists, Tag("exists")]
    | Annotated[All, Tag("all")],
    Discriminator(
        by_key("all", "equals", "in", "exists"),
        custom_error_type="when",
        custom_error_message="must be a mapping with pointer and one of equals, in or exists, "
        "or {all: [...]} with a list of those",
    ),
]


class Finish(Part):
    """Adds the source's result and patch to the flow's output. Other branches go on."""

    finish: Name


class Stop(Part):
    """Ends the run with no winner."""

    stop: Name


def _kind_of_end(value: object) -> str | None:
    if isinstance(value, str):
        return "one"
    return "many" if isinstance(value, list | tuple) else by_key("finish", "stop")(value)


Source = Annotated[
    Annotated[NodeId, Tag("one")] | Annotated[tuple[NodeId, ...], Tag("many")],
    Discriminator(
        _kind_of_end,
        custom_error_type="source",
        custom_error_message="must be an id, or a list of ids for a join",
    ),
]
Target = Annotated[
    Annotated[NodeId, Tag("one")]
    | Annotated[tuple[NodeId, ...], Tag("many")]
    | Annotated[Finish, Tag("finish")]
    | Annotated[Stop, Tag("stop")],
    Discriminator(
        _kind_of_end,
        custom_error_type="target",
        custom_error_message="must be an id, a list of ids for a fork, {finish: REASON} "
        "or {stop: REASON}",
    ),
]


class Route(Part):
    """Says what follows a node or a gate. Of the edges that leave one, the first match fires."""

    kind: Literal["routes"]
    from_: Source = Field(alias="from", description="A node, a gate, or nodes to wait for.")
    to: Target = Field(description="A node, a gate, nodes to start together, finish or stop.")
    on: Ending = Field("valid", description="The ending of the source that this edge serves.")
    when: When | None = None
    evidence: tuple[NodeId, ...] = Field((), description="Earlier nodes whose results to pass on.")
    directive: Directive | None = Field(None, description="A prompt handle for the target.")
    max_traversals: Count | None = Field(
        None, description=f"Default {DEFAULT_MAX_TRAVERSALS}. Each loop must state it on one edge."
    )
    continuity: Continuity | None = Field(
        None, description="resume continues the target's last conversation. Default: fresh."
    )

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.from_,) if isinstance(self.from_, str) else self.from_

    @property
    def targets(self) -> tuple[str, ...]:
        if isinstance(self.to, Finish | Stop):
            return ()
        return (self.to,) if isinstance(self.to, str) else self.to

    @property
    def target_name(self) -> str:
        if isinstance(self.to, Finish):
            return f"finish:{self.to.finish}"
        return f"stop:{self.to.stop}" if isinstance(self.to, Stop) else "+".join(self.targets)

    @property
    def conditions(self) -> tuple[Equals | In | Exists, ...]:
        if self.when is None:
            return ()
        return self.when.all if isinstance(self.when, All) else (self.when,)

    @property
    def cap(self) -> int:
        return self.max_traversals or DEFAULT_MAX_TRAVERSALS


class Entry(Part):
    """A node that starts when the flow does."""

    node: NodeId
    task: JsonValue = Field(None, description="Text or JSON, given beside deliverable.describe.")


def _as_entry(value: object) -> object:
    return {"node": value} if isinstance(value, str) else value


EntryField = Annotated[Entry, BeforeValidator(_as_entry, json_schema_input_type=str | Entry)]


class Gate(Part):
    """A question that a person answers while the flow waits."""

    id: NodeId
    question: Filled = Field(max_length=2000)
    choices: tuple[Name, ...] = Field(min_length=1, max_length=32)
