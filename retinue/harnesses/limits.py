"""The limits that every agent CLI is configured with, in place of its own."""

from retinue.core.records.agent import AgentTask

HOST_TOOLS = "retinue"  # the MCP server without which an agent must not start

# Of one tool result: about twice the CLIs' own, and still a small part of a usual context window.
TOOL_OUTPUT_TOKENS = 25_000


def tool_output_bytes(task: AgentTask) -> int:
    """The size of one tool result, which is at most a quarter of the context window."""
    return min(4 * TOOL_OUTPUT_TOKENS, task.context_window or 4 * TOOL_OUTPUT_TOKENS)


def timeout_ms(task: AgentTask) -> int:
    """The sandbox's lifetime, short of where a JavaScript timer overflows and fires at once."""
    return min(task.seconds * 1000, 2_000_000_000)
