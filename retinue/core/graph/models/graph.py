"""The top-level keys of the graph file, its nodes and its edges."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, StrictBool, Tag, ValidationInfo, field_validator

from retinue.core.graph.models.budget import Budget, Limits
from retinue.core.graph.models.check import Check, CheckField
from retinue.core.graph.models.part import Part
from retinue.core.graph.models.profile import Profile
from retinue.core.graph.models.routing import (
    DEFAULT_MAX_TRAVERSALS,
    Continuity,
    EntryField,
    Gate,
    Route,
    by_key,
)
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.values import (
    Count,
    Directive,
    Filled,
    Handle,
    ItemCount,
    Milliseconds,
    Name,
    NodeId,
    Pointer,
    Text,
)

WORKER_BRIEF = "delegates/worker-brief/v1"


class BaseNode(Part):
    id: NodeId
    check: CheckField | None = Field(None, description="In a flow: this node's own check.")
    read_only: StrictBool = Field(False, description="Drop the changes that this node makes.")
    shared_sandbox: Name | None = Field(
        None, description="Nodes with the same name here run in one sandbox."
    )


class Node(BaseNode):
    """An agent: the lead, a worker, or a step of a flow."""

    profile: Profile
    output: dict[str, Any] | None = Field(None, description="A JSON Schema for the reply.")
    reviews: NodeId | None = Field(
        None, description="In a flow: the node whose patch this agent must approve."
    )

    @field_validator("profile")
    @classmethod
    def _name_defaults_to_id(cls, profile: Profile, info: ValidationInfo) -> Profile:
        return profile if profile.name else profile.model_copy(update={"name": info.data.get("id")})


class CommandNode(BaseNode):
    """A step of a flow with no model. Its result is {exitCode, output}."""

    command: Filled = Field(description="A shell command, run on the incoming patch.")
    timeout_ms: Milliseconds = 600_000


NodeField = Annotated[
    Annotated[Node, Tag("profile")] | Annotated[CommandNode, Tag("command")],
    Discriminator(lambda node: by_key("profile", "command")(node) or "profile"),
]


class Edge(Part):
    """Lets the lead delegate to one worker."""

    kind: Literal["delegates"]
    from_: NodeId = Field(alias="from", description="The lead's id.")
    to: NodeId = Field(description="The worker's id.")
    directive: Directive = Field(WORKER_BRIEF, description="A prompt handle for the worker.")
    max_traversals: Count = Field(
        DEFAULT_MAX_TRAVERSALS, description="How often the worker may be spawned."
    )
    continuity: Continuity = Field(
        "fresh", description="resume continues the worker's last conversation."
    )

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.from_}->{self.to}"


class MapEdge(Part):
    """Runs a node, or a nested flow, for each element of a list in the source's result."""

    kind: Literal["maps"]
    from_: NodeId = Field(alias="from", description="The node whose result holds the list.")
    pointer: Pointer = Field(description='A JSON Pointer to the list, such as "/files".')
    to: NodeId | None = Field(None, description="The node that runs for each item.")
    graph: "Subgraph | None" = Field(None, description="In place of to: a flow for each item.")
    join: NodeId = Field(description="The node that gets all the results and the merged patch.")
    directive: Directive | None = Field(None, description="A prompt handle for each item.")
    max_items: ItemCount = Field(description="With a longer list, no item runs.")
    concurrency: Count = Field(description="How many items may run at once.")
    on_item_failure: Literal["all-or-refuse", "settled-subset"]
    item_budget: Limits | None = Field(None, description="Ceilings for each item.")

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.from_}->{self.to or 'graph'}->{self.join}"


def _edge_kind(edge: object) -> str:
    kind = edge.get("kind") if isinstance(edge, Mapping) else getattr(edge, "kind", None)
    return kind if kind in ("routes", "maps") else "delegates"


EdgeField = Annotated[
    Annotated[Edge, Tag("delegates")]
    | Annotated[Route, Tag("routes")]
    | Annotated[MapEdge, Tag("maps")],
    Discriminator(_edge_kind),
]


class Subgraph(Part):
    """Nodes and the edges between them. Under a map, it is the flow that each item runs."""

    nodes: tuple[NodeField, ...] = Field(json_schema_extra={"minItems": 1})
    edges: tuple[EdgeField, ...] = ()
    entry: tuple[EntryField, ...] = Field(
        (), description="The nodes that start a flow. A graph with these has no lead."
    )

    @property
    def routes(self) -> tuple[Route, ...]:
        return tuple(edge for edge in self.edges if isinstance(edge, Route))

    @property
    def maps(self) -> tuple[MapEdge, ...]:
        return tuple(edge for edge in self.edges if isinstance(edge, MapEdge))

    @property
    def last_nodes(self) -> tuple[str, ...]:
        """The ids of the nodes whose valid result is a flow's output, since no edge follows it."""
        others = {name for edge in self.routes if edge.on == "valid" for name in edge.sources}
        others.update(name for edge in self.maps for name in (edge.from_, edge.to) if name)
        return tuple(node.id for node in self.nodes if node.id not in others)

    def nodes_by_path(self, prefix: str = "") -> Iterator[tuple[str, Node | CommandNode]]:
        """Every node and its path in the file, with those of nested graphs."""
        for index, node in enumerate(self.nodes):
            yield f"{prefix}nodes[{index}]", node
        for index, edge in enumerate(self.edges):
            if isinstance(edge, MapEdge) and edge.graph:
                yield from edge.graph.nodes_by_path(f"{prefix}edges[{index}].graph.")


class Deliverable(Part):
    """The job, and how to tell that it is done."""

    describe: Text = Field("", description="The task, for the lead or for every node of a flow.")
    check: CheckField = Field(description="Only an output that passes this can win.")
    stop_on_pass: StrictBool = Field(False, description="End the run at the first valid output.")
    from_: tuple[NodeId, ...] | None = Field(
        None, alias="from", min_length=1, description="With a lead: the nodes that may win."
    )


class Graph(Subgraph):
    """A lead and its workers, or a flow; the check that decides; and a budget."""

    name: Name | None = Field(None, description="Defaults to the file's name.")
    gates: tuple[Gate, ...] = Field((), description="In a flow: questions for a person.")
    deliverable: Deliverable
    budget: Budget
    per_worker: Limits = Field(default_factory=Limits)
    sandbox: SandboxOptions = Field(default_factory=SandboxOptions)
    workspace: Workspace | None = None
    prompts: dict[Handle, Filled] = Field(
        default_factory=dict, description="Your own directives: text by handle."
    )
    driver_backend: Name | None = Field(
        None, description="The sandbox provider for a lead whose harness is an agent CLI."
    )

    @property
    def is_flow(self) -> bool:
        return bool(self.entry)

    @property
    def delegations(self) -> tuple[Edge, ...]:
        return tuple(edge for edge in self.edges if isinstance(edge, Edge))

    @property
    def lead(self) -> Node:
        """A flow has none: ask `is_flow` or `is_lead` first."""
        return self.node(self.delegations[0].from_)

    def is_lead(self, node: BaseNode) -> bool:
        return not self.is_flow and node.id == self.delegations[0].from_

    @property
    def agents(self) -> dict[str, Node]:
        """The nodes that have a model, by their path in the file."""
        return {path: node for path, node in self.nodes_by_path() if isinstance(node, Node)}

    @property
    def checks(self) -> tuple[Check, ...]:
        """The deliverable's check and the nodes' own, leaving out a function."""
        checks = (self.deliverable.check, *(node.check for _, node in self.nodes_by_path()))
        return tuple(check for check in checks if check and not callable(check))

    @property
    def shared_sandboxes(self) -> dict[str, dict[str, Node | CommandNode]]:
        """For each name in a `sharedSandbox`, its nodes by their path in the file."""
        found: dict[str, dict[str, Node | CommandNode]] = {}
        for path, node in self.nodes_by_path():
            if node.shared_sandbox:
                found.setdefault(node.shared_sandbox, {})[path] = node
        return found

    def is_reviewed(self, node: BaseNode) -> bool:
        return any(each.reviews == node.id for each in self.agents.values())

    def any_node(self, node_id: str) -> Node | CommandNode:
        return next(node for _, node in self.nodes_by_path() if node.id == node_id)

    def node(self, node_id: str) -> Node:
        node = self.any_node(node_id)
        assert isinstance(node, Node)
        return node
