"""Claude Code, which speaks the Messages API."""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from retinue.core.json_values import at, items, text
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.harnesses.events import CUT_OFF, OVERFLOW, OpenCalls, content_text, entry
from retinue.harnesses.limits import HOST_TOOLS, timeout_ms
from retinue.harnesses.package import NpmPackage
from retinue.harnesses.protocol import AgentEnvironment, Launch, Reader

PACKAGE = NpmPackage(
    name="@anthropic-ai/claude-code",
    version="2.1.358",
    program="claude",
    folders=("@anthropic-ai/claude-code-*64", "@anthropic-ai/claude-code-*-musl"),
)

_FOLDER = ".retinue/claude-code"
_PROJECT = "workspace"  # by default it is named after the workspace's path, which can change
_REPO_FOLDERS = {"skills": "skills", "subagents": "agents"}
_TOOLS = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit,Agent"
_ENV = {
    "IS_SANDBOX": "1",  # without it, root may not skip permission prompts
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # they would carry on after the result
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "CLAUDE_CODE_PROJECT_DIR_NAME": _PROJECT,
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_CONNECTION_NONBLOCKING": "0",
    # A long result goes to a file either way, but past this limit it is also called an error.
    "MAX_MCP_OUTPUT_TOKENS": "100000000",
}
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_TIMEOUT_VARIABLES = (
    "API_TIMEOUT_MS",
    "BASH_MAX_TIMEOUT_MS",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS",
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT",
    "MCP_CONNECT_TIMEOUT_MS",
    "MCP_TIMEOUT",
    "MCP_TOOL_TIMEOUT",
)

_REPLY_PARTS = 32  # a bound on what the reader keeps, far above what Claude Code does


class ClaudeCode:
    """The `Harness` for Claude Code."""

    name: Final = "claude-code"
    apis: Final = ("messages",)
    installer: Final = PACKAGE
    conversation_files: Final = (f"{_FOLDER}/projects/{_PROJECT}/*.jsonl",)

    def launch(self, task: AgentTask, environment: AgentEnvironment) -> Launch:
        folder, workspace = f"{environment.home}/{_FOLDER}", environment.workspace
        servers = {name: _server(link, timeout_ms(task)) for name, link in task.mcp.items()}
        skills = "skills" in task.from_repo
        return Launch(
            argv=[
                PACKAGE.program,
                "--print",
                "--verbose",
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--dangerously-skip-permissions",
                *(() if skills else ("--disable-slash-commands",)),
                # The user's settings are this folder, which has only the links below.
                f"--setting-sources={'user' if task.from_repo else ''}",
                f"--add-dir={workspace}",  # for its CLAUDE.md, which is off with its settings
                "--strict-mcp-config",
                f"--mcp-config={folder}/mcp.json",
                f"--append-system-prompt-file={folder}/role.md",
                f"--tools={_TOOLS}{',Skill' if skills else ''}",
                *(f"--resume={Path(file).stem}" for file in environment.conversation[:1]),
            ],
            env={
                **_ENV,
                **_model_settings(task),
                **dict.fromkeys(_TIMEOUT_VARIABLES, str(timeout_ms(task))),
                "ANTHROPIC_BASE_URL": environment.model_url,
                "ANTHROPIC_API_KEY": environment.token,
                "CLAUDE_CONFIG_DIR": folder,
            },
            files={
                f"{folder}/mcp.json": json.dumps({"mcpServers": servers}).encode(),
                f"{folder}/role.md": task.system_prompt.encode(),
            },
            links={
                f"{folder}/{_REPO_FOLDERS[kind]}": f"{workspace}/.claude/{_REPO_FOLDERS[kind]}"
                for kind in task.from_repo
            },
            stdin=_user_message(task.task),
        )

    def reader(self) -> Reader:
        return _Reader()


def _model_settings(task: AgentTask) -> dict[str, str]:
    window, effort = task.context_window, task.reasoning_effort
    # Claude Code takes the suffix off, and asks the provider for the long window.
    suffix = "[1m]" if window and window >= 1_000_000 and "claude" in task.model else ""
    settings = dict.fromkeys(_MODEL_VARIABLES, task.model.removesuffix("[1m]") + suffix)
    if window:  # the first applies to models that it knows, the second to the others
        settings["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(window)
        settings["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(window)
    if task.max_output:
        settings["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(task.max_output)
    if effort == "none":
        settings["MAX_THINKING_TOKENS"] = "0"
    elif effort:
        settings["CLAUDE_CODE_EFFORT_LEVEL"] = "low" if effort == "minimal" else effort
    return settings


def _server(link: McpLink, timeout: int) -> dict[str, Any]:
    where: dict[str, Any]
    if link.url:
        # Headers are expanded when the file is read, and again on connecting.
        headers = {name: _literal(_literal(value)) for name, value in link.headers.items()}
        where = {"type": "http", "url": _literal(link.url), "headers": headers}
    else:
        program, *arguments = map(_literal, link.command)
        env = {name: _literal(value) for name, value in link.env.items()}
        where = {"command": program, "args": arguments, "env": env}
    return {**where, "timeout": timeout, "alwaysLoad": True}


def _literal(value: str) -> str:
    """Claude Code expands `${..}` and has no escape, so the `$` is made by an expansion."""
    return value.replace("${", "${RETINUE_UNSET:-$}{")


def _user_message(task: str) -> bytes:
    """`client_composed` keeps a leading `/` from being a command, and `@path` from being read."""
    message = {"role": "user", "content": task}
    return (
        json.dumps({"type": "user", "message": message, "client_composed": True}).encode() + b"\n"
    )


class _Reader:
    def __init__(self) -> None:
        self._tools = OpenCalls()
        self._said = ""
        self._reply_so_far: deque[str] = deque(maxlen=_REPLY_PARTS)
        self._lacks_tools = False

    def read(self, event: dict[str, Any]) -> Iterator[AgentEvent]:
        match at(event, "type"):
            case "system":
                yield from self._system(event)
            case "assistant" | "user":
                for block in items(at(event, "message", "content")):
                    yield from self._block(block, event)
            case "result" if not self._lacks_tools:
                yield self._outcome(event)

    def _system(self, event: Any) -> Iterator[AgentEvent]:
        match at(event, "subtype"):
            case "init":
                for server in items(at(event, "mcp_servers")):
                    name, status = text(at(server, "name")), text(at(server, "status"))
                    if status != "connected":
                        self._lacks_tools |= name == HOST_TOOLS
                        failure = f"the MCP server {name} did not connect ({status})"
                        yield entry("error" if name == HOST_TOOLS else "note", failure)
            case "api_retry":
                cause = text(at(event, "error_status")) or "no answer"
                yield entry("note", f"a model call failed ({cause}); Claude Code asks again")
            case "compact_boundary":
                yield entry("note", "Claude Code summarized the conversation to make room")

    def _block(self, block: Any, event: Any) -> Iterator[AgentEvent]:
        match at(block, "type"):
            case "text":
                yield self._text(text(at(block, "text")), event)
            case "tool_use":
                self._said = ""
                self._reply_so_far.clear()
                self._tools.add(at(block, "id"), at(block, "name"))
                yield entry("call", at(block, "input"), at(block, "name"))
            case "tool_result":
                tool = self._tools.pop(at(block, "tool_use_id"))
                yield entry("result", content_text(at(block, "content")), tool)

    def _text(self, said: str, event: Any) -> AgentEvent:
        if at(event, "parent_tool_use_id") or at(event, "error"):  # a subagent, or the CLI itself
            return entry("note", said)
        if at(event, "type") == "assistant":
            self._said = said
            return entry("say", said)
        if "Resume directly" in said:  # after a cut, the result holds only the reply's last part
            self._reply_so_far.append(self._said)
            self._said = ""
        return entry("note", said)

    def _outcome(self, event: Any) -> AgentEvent:
        said = text(at(event, "result")) or "; ".join(map(text, items(at(event, "errors"))))
        if at(event, "subtype") == "success" and not at(event, "is_error"):
            return entry("end", "".join(self._reply_so_far) + said)
        if "output token maximum" in said:
            return entry("error", CUT_OFF)
        if "Prompt is too long" in said or "context window" in said:
            return entry("error", f"{OVERFLOW}: {said}")
        return entry("error", said or "Claude Code failed and gave no reason")
