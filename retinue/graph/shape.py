"""The graph file, as models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from pydantic import ConfigDict, Field

from retinue.graph.record import Record

SPAWN_GRANT = "agent_runtime_coordination_spawn_worker"
LOOP_HARNESS = "cli-base"
DEFAULT_MAX_TURNS = 200

EgressMode = Literal["blocked", "strict", "open"]


class Part(Record):
    model_config = ConfigDict(extra="forbid")


class Price(Part):
    input_per_mtok: float = Field(alias="inputPerMTok")
    output_per_mtok: float = Field(alias="outputPerMTok")


class Model(Part):
    provider: str
    default: str
    price: Price | None = None


class Prompt(Part):
    system_prompt: str = ""
    append_system_prompt: str = ""
    instructions: tuple[str, ...] = ()


class PublicValue(Part):
    kind: Literal["public"]
    value: str


class SecretRef(Part):
    kind: Literal["secret-ref"]
    key: str
    format: Literal["raw", "bearer"] = "raw"


McpValue = str | PublicValue | SecretRef


class McpServer(Part):
    """Exactly one of `command` and `url`, unless it is disabled."""

    enabled: bool = True
    command: str | None = None
    args: tuple[McpValue, ...] = ()
    env: dict[str, McpValue] = Field(default_factory=dict)
    transport: Literal["stdio", "http"] | None = None
    url: str | None = None
    headers: dict[str, McpValue] = Field(default_factory=dict)


class Profile(Part):
    name: str
    description: str = ""
    harness: str
    model: Model
    tools: dict[str, bool] = Field(default_factory=dict)
    prompt: Prompt = Field(default_factory=Prompt)
    mcp: dict[str, McpServer] = Field(default_factory=dict)

    @property
    def host_tools(self) -> tuple[str, ...]:
        return tuple(name for name, on in self.tools.items() if on and name != SPAWN_GRANT)


class Node(Part):
    id: str
    profile: Profile


class Edge(Part):
    kind: Literal["delegates"]
    from_: str = Field(alias="from")
    to: str
    directive: str
    max_traversals: int = 32

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.from_}->{self.to}"


class ContainsCheck(Part):
    contains: str


class MatchesCheck(Part):
    matches: str


class SchemaCheck(Part):
    json_schema: dict[str, Any]


class RefCheck(Part):
    ref: str


class CommandCheck(Part):
    command: str
    protect: tuple[str, ...] = ()
    allow: tuple[str, ...] | None = None
    timeout_ms: int = 600_000


Check = ContainsCheck | MatchesCheck | SchemaCheck | RefCheck | CommandCheck


class Deliverable(Part):
    describe: str = ""
    check: Check | Callable[..., Any]
    stop_on_pass: bool = False


class Limits(Part):
    max_iterations: int | None = None
    max_tokens: int | None = None
    max_usd: float | None = None
    deadline_ms: int | None = None
    max_turns: int = DEFAULT_MAX_TURNS


class Budget(Limits):
    max_parallel: int | None = None


class EgressPolicy(Part):
    mode: EgressMode
    allow_domains: tuple[str, ...] = ()


class Resources(Part):
    cpu_cores: float | None = None
    memory_mb: int | None = Field(None, alias="memoryMB")
    disk_gb: int | None = Field(None, alias="diskGB")
    max_processes: int | None = None


class SandboxOptions(Part):
    max_lifetime_seconds: int | None = None
    egress_policy: EgressPolicy | None = None
    resources: Resources = Field(default_factory=Resources)
    image: str | None = None
    env: dict[str, str] = Field(default_factory=dict)


class Workspace(Part):
    repo: str | None = None
    ref: str = "HEAD"
    setup: tuple[str, ...] = ()
    include_uncommitted: bool = False


class Graph(Part):
    name: str | None = None
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    deliverable: Deliverable
    budget: Budget
    per_worker: Limits = Field(default_factory=Limits)
    sandbox: SandboxOptions = Field(default_factory=SandboxOptions)
    workspace: Workspace | None = None
    prompts: dict[str, str] = Field(default_factory=dict)
    driver_backend: str | None = None

    @property
    def lead(self) -> Node:
        return self.node(self.edges[0].from_)

    def node(self, node_id: str) -> Node:
        return next(node for node in self.nodes if node.id == node_id)
