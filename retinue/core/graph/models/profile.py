"""The graph's keys that describe one agent."""

from typing import Literal

from pydantic import Field, StrictBool

from retinue.core.graph.models.model import Model
from retinue.core.graph.models.part import Part
from retinue.core.graph.models.secrets import McpValueField
from retinue.core.graph.values import (
    Address,
    EnvName,
    Filled,
    HeaderName,
    Name,
    NodeId,
    Text,
    ToolName,
)
from retinue.core.records.agent import RepoExtension

GRANT_PREFIX = "agent_runtime_coordination_"
GRANTS = ("spawn_worker", "observe_agent", "steer_agent", "cancel_worker", "submit_result")
SPAWN_GRANT = GRANT_PREFIX + "spawn_worker"
ENDING_GRANTS = ("ask_question", "give_up")  # for any agent
INSTALL_GRANT = "install_dependencies"  # for a worker
LOOP_HARNESS = "cli-base"


class Prompt(Part):
    """The parts of the system prompt, in order."""

    system_prompt: Text = ""
    append_system_prompt: Text = ""
    instructions: tuple[Text, ...] = ()


class McpServer(Part):
    """Exactly one of `command` and `url`, unless it is disabled."""

    enabled: StrictBool = True
    command: Filled | None = Field(None, description="A program to start in the sandbox.")
    args: tuple[McpValueField, ...] = ()
    env: dict[EnvName, McpValueField] = Field(default_factory=dict)
    transport: Literal["stdio", "http"] | None = None
    url: Address | None = Field(None, description="A streamable HTTP endpoint.")
    headers: dict[HeaderName, McpValueField] = Field(default_factory=dict)


class Profile(Part):
    """One agent's harness, model, prompt and tools."""

    name: NodeId | None = Field(None, description="The same as the node's id, its default.")
    description: Text = Field("", description="What the lead is told about this worker.")
    harness: Name = Field(description="cli-base (Retinue's own loop) or an agent CLI's name.")
    model: Model
    tools: dict[ToolName, StrictBool] = Field(
        default_factory=dict,
        description="Host tools and grants by name. A lead needs spawn_worker. "
        "Any agent may have ask_question and give_up, and a worker install_dependencies.",
    )
    prompt: Prompt = Field(default_factory=Prompt)
    mcp: dict[ToolName, McpServer] = Field(
        default_factory=dict, description="Third-party MCP servers for an agent CLI, by name."
    )
    from_repo: tuple[RepoExtension, ...] = Field(
        (), description="What an agent CLI loads from the repository besides its instructions."
    )

    @property
    def host_tools(self) -> tuple[str, ...]:
        names = (name for name, on in self.tools.items() if on)
        return tuple(name for name in names if not name.startswith(GRANT_PREFIX))

    @property
    def grants(self) -> tuple[str, ...]:
        """The lead's tools for directing workers, by their bare names."""
        return tuple(name for name in GRANTS if self.tools.get(GRANT_PREFIX + name))
