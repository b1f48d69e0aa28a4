"""The harness protocol, for adding an agent CLI. See docs/guides/adding-a-harness.md.

Only the names in `__all__` are public; the modules below this one are not.
"""

from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.harnesses.package import NpmPackage
from retinue.harnesses.protocol import AgentEnvironment, Harness, Installer, Launch, Reader

__all__ = [
    "AgentEnvironment",
    "AgentEvent",
    "AgentTask",
    "Harness",
    "Installer",
    "Launch",
    "McpLink",
    "NpmPackage",
    "Reader",
]
