"""The arguments of a `cli-base` worker's tools. `agents.builtin_tools` runs them."""

from typing import ClassVar

import pydantic
from pydantic import Field

from retinue.core.graph.models.profile import INSTALL_GRANT
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.tools import ToolSchema


class SandboxTool(pydantic.BaseModel, extra="forbid"):
    """The arguments of one call. A subclass's docstring is the description that the model reads."""

    name: ClassVar[str]


class Bash(SandboxTool):
    """Run a command with bash in your workspace, and get its output. Each call is a new shell."""

    name = "bash"
    command: str
    timeout: float = Field(600, ge=0.001, le=86_400, description="Seconds before it is killed.")


class ReadFile(SandboxTool):
    """Read a text file, or view a PNG, JPEG, GIF or WebP image. A long file comes in parts."""

    name = "read_file"
    path: str
    offset: int = Field(0, ge=0, le=1 << 50, description="The byte to start at.")


class WriteFile(SandboxTool):
    """Create or replace a file, and any folders that it needs."""

    name = "write_file"
    path: str
    content: str


class EditFile(SandboxTool):
    """Replace `old`, which must occur exactly once in the file, with `new`."""

    name = "edit_file"
    path: str
    old: str = Field(min_length=1)
    new: str


TOOLS_BY_NAME = {tool.name: tool for tool in (Bash, ReadFile, WriteFile, EditFile)}


def _schema(tool: type[SandboxTool]) -> ToolSchema:
    parameters = tool.model_json_schema()
    for described in (parameters, *parameters["properties"].values()):
        del described["title"]
    return ToolSchema(
        name=tool.name, description=parameters.pop("description"), parameters=parameters
    )


# Gemini refuses `exclusiveMinimum` and `exclusiveMaximum`, so use `ge` and `le` above.
SANDBOX_TOOLS = tuple(map(_schema, TOOLS_BY_NAME.values()))

# A worker on any harness can be granted this one.
INSTALL_TOOL = ToolSchema(
    name=INSTALL_GRANT,
    description="Install the project's dependencies again, from its package index. To add or "
    "upgrade one, edit the manifest (such as pyproject.toml or package.json) and then call this. "
    "It also updates the lock file. Your own commands cannot download packages.",
    parameters={"type": "object", "properties": {}},
    built_in=True,
)


class ReadInstructionsInput(ActivityInput):
    """The input of the activity that reads a repository's instructions for agents."""

    box: SandboxRef
