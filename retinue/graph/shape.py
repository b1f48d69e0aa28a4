"""The graph file, as models. What holds between fields is in `rules`.

Docstrings and descriptions here are what an editor shows, through the JSON Schema.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, StrictBool, Tag
from pydantic.json_schema import SkipJsonSchema

from retinue.graph.record import Record
from retinue.graph.values import (
    Address,
    Amount,
    Commands,
    Count,
    Directive,
    EnvName,
    Filled,
    Handle,
    HeaderName,
    Milliseconds,
    Name,
    NodeId,
    Rate,
    Seconds,
    Text,
    TokenCount,
    ToolName,
)

SPAWN_GRANT = "agent_runtime_coordination_spawn_worker"
LOOP_HARNESS = "cli-base"
DEFAULT_MAX_TURNS = 200
CHECK_KINDS = ("contains", "matches", "jsonSchema", "ref", "command")

EgressMode = Literal["blocked", "strict", "open"]


class Part(Record):
    model_config = ConfigDict(extra="forbid")


class Price(Part):
    """Dollars for a million tokens. It beats any cost that the provider reports."""

    input_per_mtok: Rate = Field(alias="inputPerMTok")
    output_per_mtok: Rate = Field(alias="outputPerMTok")


class Model(Part):
    provider: Name = Field(description="The name of an endpoint that the host configures.")
    default: Address = Field(description="The model's id at that provider.")
    price: Price | None = None


class Prompt(Part):
    """The parts of the system prompt, in order."""

    system_prompt: Text = ""
    append_system_prompt: Text = ""
    instructions: tuple[Text, ...] = ()


class PublicValue(Part):
    """The same as the text alone."""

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


_McpValue = Annotated[
    Annotated[Text, Tag("text")]
    | Annotated[PublicValue, Tag("public")]
    | Annotated[SecretRef, Tag("secret-ref")],
    Discriminator(
        _value_kind,
        custom_error_type="mcp_value",
        custom_error_message="must be text, {kind: public, value} or {kind: secret-ref, key}",
    ),
]


class McpServer(Part):
    """Exactly one of `command` and `url`, unless it is disabled."""

    enabled: StrictBool = True
    command: Filled | None = Field(None, description="A program to start in the sandbox.")
    args: tuple[_McpValue, ...] = ()
    env: dict[EnvName, _McpValue] = Field(default_factory=dict)
    transport: Literal["stdio", "http"] | None = None
    url: Address | None = Field(None, description="A streamable HTTP endpoint.")
    headers: dict[HeaderName, _McpValue] = Field(default_factory=dict)


class Profile(Part):
    name: NodeId = Field(description="The same as the node's id.")
    description: Text = Field("", description="What the lead is told about this worker.")
    harness: Name = Field(description="cli-base (Retinue's own loop) or an agent CLI's name.")
    model: Model
    tools: dict[ToolName, StrictBool] = Field(
        default_factory=dict, description=f"Host tools by name. The lead needs {SPAWN_GRANT}."
    )
    prompt: Prompt = Field(default_factory=Prompt)
    mcp: dict[ToolName, McpServer] = Field(
        default_factory=dict, description="Third-party MCP servers for an agent CLI, by name."
    )

    @property
    def host_tools(self) -> tuple[str, ...]:
        return tuple(name for name, on in self.tools.items() if on and name != SPAWN_GRANT)


class Node(Part):
    """The lead or a worker."""

    id: NodeId
    profile: Profile


class Edge(Part):
    """Lets the lead delegate to one worker."""

    kind: Literal["delegates"]
    from_: NodeId = Field(alias="from", description="The lead's id.")
    to: NodeId = Field(description="The worker's id.")
    directive: Directive = Field(description="A prompt handle, such as delegates/worker-brief/v1.")
    max_traversals: Count = Field(32, description="How often the worker may be spawned.")

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.from_}->{self.to}"


class ContainsCheck(Part):
    contains: Filled = Field(description="Text that the worker's reply must contain.")


class MatchesCheck(Part):
    matches: Filled = Field(description="A regular expression to search the worker's reply for.")


class SchemaCheck(Part):
    json_schema: dict[str, Any] = Field(description="A schema for the worker's reply, as JSON.")


class RefCheck(Part):
    ref: Name = Field(description="The name of a check that the host has registered.")


class CommandCheck(Part):
    command: Filled = Field(description="Must exit 0 in a fresh sandbox, on the worker's patch.")
    protect: tuple[Filled, ...] = Field((), description="gitignore patterns that may not change.")
    allow: tuple[Filled, ...] | None = Field(
        None, description="gitignore patterns outside which nothing may change."
    )
    timeout_ms: Milliseconds = 600_000


Check = ContainsCheck | MatchesCheck | SchemaCheck | RefCheck | CommandCheck


def _check_kind(check: object) -> str | None:
    if callable(check):
        return "function"
    keys = vars(check) if isinstance(check, Part) else check
    if not isinstance(keys, Mapping):
        return None
    if "json_schema" in keys:
        return "jsonSchema"
    return next((kind for kind in CHECK_KINDS if kind in keys), None)


_Check = Annotated[
    Annotated[ContainsCheck, Tag("contains")]
    | Annotated[MatchesCheck, Tag("matches")]
    | Annotated[SchemaCheck, Tag("jsonSchema")]
    | Annotated[RefCheck, Tag("ref")]
    | Annotated[CommandCheck, Tag("command")]
    | Annotated[SkipJsonSchema[Callable[..., Any]], Tag("function")],
    Discriminator(
        _check_kind,
        custom_error_type="check_kind",
        custom_error_message=f"must be a mapping with one of the keys {', '.join(CHECK_KINDS)}",
    ),
]


class Deliverable(Part):
    """The job, and how to tell that it is done."""

    describe: Text = Field("", description="The task, which is the lead's first message.")
    check: _Check = Field(description="Only a worker's output that passes this can win.")
    stop_on_pass: StrictBool = Field(False, description="End the run at the first valid output.")


class Limits(Part):
    """Ceilings for each worker."""

    max_iterations: Count | None = Field(None, description="A spawn costs one iteration.")
    max_tokens: TokenCount | None = Field(None, description="Input and output tokens.")
    max_usd: Amount | None = Field(None, description="Dollars. Models must have a known price.")
    deadline_ms: Milliseconds | None = Field(None, description="Milliseconds from the start.")
    max_turns: Count = Field(DEFAULT_MAX_TURNS, description="Model turns of a cli-base agent.")


class Budget(Limits):
    """One pool for the whole team. What is left out is not limited."""

    max_parallel: Count | None = Field(None, description="How many workers may run at once.")


class EgressPolicy(Part):
    """What a sandbox may reach: nothing, only allowDomains (strict), or the internet."""

    mode: EgressMode
    allow_domains: tuple[Text, ...] = ()


class Resources(Part):
    """Ceilings for each sandbox."""

    cpu_cores: Amount | None = None
    memory_mb: Count | None = Field(None, alias="memoryMB")
    disk_gb: Count | None = Field(None, alias="diskGB")
    max_processes: Count | None = None


class SandboxOptions(Part):
    """How every sandbox of the run is made."""

    max_lifetime_seconds: Seconds | None = None
    egress_policy: EgressPolicy | None = None
    resources: Resources = Field(default_factory=Resources)
    image: Address | None = Field(None, description="For providers that run images.")
    env: dict[EnvName, Text] = Field(default_factory=dict, description="Recorded in history.")


class Workspace(Part):
    """What a worker finds in its working directory."""

    repo: Address | None = Field(None, description="A git URL, or a path relative to this file.")
    ref: Address = Field("HEAD", description="A branch, tag or commit.")
    setup: Commands = Field((), description="Shell commands that run before the agent.")
    include_uncommitted: StrictBool = False


class Graph(Part):
    """A lead, its workers, the check that decides, and a budget."""

    name: Name | None = Field(None, description="Defaults to the file's name.")
    nodes: tuple[Node, ...] = Field(json_schema_extra={"minItems": 2})
    edges: tuple[Edge, ...] = Field(json_schema_extra={"minItems": 1})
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
    def lead(self) -> Node:
        return self.node(self.edges[0].from_)

    def node(self, node_id: str) -> Node:
        return next(node for node in self.nodes if node.id == node_id)
