"""Codex, which speaks the Responses API."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from retinue.core.json_values import at, text
from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.harnesses.events import CUT_OFF, OVERFLOW, content_text, entry
from retinue.harnesses.limits import HOST_TOOLS, timeout_ms, tool_output_bytes
from retinue.harnesses.package import NpmPackage
from retinue.harnesses.protocol import AgentEnvironment, Launch, Reader
from retinue.harnesses.toml import toml_document

PACKAGE = NpmPackage(
    name="@openai/codex",
    version="0.177.3",
    program="codex",
    folders=("@openai/codex-*/vendor/*/bin",),
)

_FOLDER = ".retinue/codex"
_FEATURES_OFF = (
    "api_key_model_discovery",
    "apps",
    "browser_use",
    "computer_use",
    "daemon_auto_start",
    "goals",
    "hooks",
    "image_generation",
    "omit_skill_descriptions",
    "plugins",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "tool_suggest",
)


class Codex:
    """The `Harness` for Codex."""

    name: Final = "codex"
    apis: Final = ("responses",)
    installer: Final = PACKAGE
    conversation_files: Final = (f"{_FOLDER}/sessions/*/*/*/rollout-*.jsonl",)

    def launch(self, task: AgentTask, environment: AgentEnvironment) -> Launch:
        folder = f"{environment.home}/{_FOLDER}"
        # A file's name has its start time and then its id. Later files are subagents'.
        resume = [Path(file).stem[-36:] for file in environment.conversation[:1]]
        subagents = {f"{folder}/agents": f"{environment.workspace}/.codex/agents"}
        return Launch(
            argv=[
                PACKAGE.program,
                "exec",
                f"--cd={environment.workspace}",  # a resumed conversation would keep its old one
                *(("resume",) if resume else ()),
                "--json",
                "--strict-config",
                "--skip-git-repo-check",
                "--ignore-rules",
                "--dangerously-bypass-approvals-and-sandbox",
                "--",
                *resume,
                "-",
            ],
            env={"CODEX_HOME": folder},
            files={f"{folder}/config.toml": toml_document(_config(task, environment))},
            links=subagents if "subagents" in task.from_repo else {},
            stdin=task.task.encode(),
        )

    def reader(self) -> Reader:
        return _Reader()


def _config(task: AgentTask, environment: AgentEnvironment) -> dict[str, Any]:
    provider = {
        "name": "retinue",
        "base_url": f"{environment.model_url}/v1",
        "wire_api": "responses",
        "experimental_bearer_token": environment.token,
        "stream_idle_timeout_ms": timeout_ms(task),
    }
    return {
        "model": task.model,
        "model_reasoning_effort": task.reasoning_effort,
        "model_context_window": task.context_window,
        "model_provider": "retinue",
        "model_providers": {"retinue": provider},
        "developer_instructions": task.system_prompt,
        "mcp_servers": {name: _server(name, task) for name in task.mcp},
        "mcp_optional_startup_grace_ms": timeout_ms(task),
        "tool_output_token_limit": tool_output_bytes(task) // 4,
        "features": dict.fromkeys(_FEATURES_OFF, False),
        "agents": {"enabled": "subagents" in task.from_repo},
        "skills": {
            "include_instructions": "skills" in task.from_repo,
            "bundled": {"enabled": False},
        },
        "web_search": "disabled",
        "tools": {"experimental_request_user_input": {"enabled": False}},
        "allow_login_shell": False,  # a login shell would reset the sandbox's PATH
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "check_for_update_on_startup": False,
    }


def _server(name: str, task: AgentTask) -> dict[str, Any]:
    link = task.mcp[name]
    where: dict[str, Any]
    if link.url:
        where = {"url": link.url, "http_headers": link.headers}
    else:
        where = {"command": link.command[0], "args": link.command[1:], "env": link.env}
    return {
        **where,
        "required": name == HOST_TOOLS,
        "startup_timeout_sec": task.seconds,
        "tool_timeout_sec": task.seconds,
        "supports_parallel_tool_calls": name == HOST_TOOLS,
        # So that the tools are offered to the model directly.
        "omit_tools_from": ["deferred", "code_mode"],
    }


class _Reader:
    def __init__(self) -> None:
        self._reply = ""

    def read(self, event: dict[str, Any]) -> Iterator[AgentEvent]:
        item = at(event, "item")
        match at(event, "type"):
            case "item.started" if use := _tool_use(item):
                yield entry("call", use.given, use.tool)
            case "item.completed" if use := _tool_use(item):
                yield entry("result", use.returned, use.tool)
            case "item.completed" if at(item, "type") == "agent_message":
                self._reply = text(at(item, "text"))
                yield entry("say", self._reply)
            case "item.completed" if at(item, "type") == "error":
                yield entry("note", at(item, "message"))
            case "error":  # Codex either tries again or follows it with `turn.failed`
                yield entry("note", at(event, "message"))
            case "turn.failed":
                yield entry("error", _failure(text(at(event, "error", "message"))))
            case "turn.completed":
                yield entry("end", self._reply)


class _ToolUse(NamedTuple):
    tool: str
    given: Any
    returned: Any


def _tool_use(item: Any) -> _ToolUse | None:
    match at(item, "type"):
        case "command_execution":
            return _ToolUse("shell", at(item, "command"), at(item, "aggregated_output"))
        case "file_change":
            return _ToolUse("apply_patch", at(item, "changes"), at(item, "status"))
        case "mcp_tool_call":
            tool = f"mcp__{text(at(item, 'server'))}__{text(at(item, 'tool'))}"
            returned = at(item, "error", "message") or content_text(at(item, "result", "content"))
            return _ToolUse(tool, at(item, "arguments"), returned)
    return None


def _failure(message: str) -> str:
    if "max_output_tokens" in message and "Incomplete response" in message:
        return CUT_OFF
    if "context window" in message or "context_length_exceeded" in message:
        return f"{OVERFLOW}: {message}"
    return message or "Codex failed and gave no reason"
