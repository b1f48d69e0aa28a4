"""OpenCode, which speaks all three model APIs."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from retinue.core.json_values import at, text
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.harnesses.events import CUT_OFF, OVERFLOW, entry
from retinue.harnesses.limits import TOOL_OUTPUT_TOKENS, timeout_ms, tool_output_bytes
from retinue.harnesses.opencode_provider import output_limit, provider_for
from retinue.harnesses.package import NpmPackage
from retinue.harnesses.protocol import AgentEnvironment, Launch, Reader

PACKAGE = NpmPackage(
    name="opencode-ai",
    version="1.19.5",
    program="opencode",
    # The baseline build is the one for x64 that needs no AVX2.
    folders=(
        "opencode-*-baseline/bin",
        "opencode-*-arm64/bin",
        "opencode-*-baseline-musl/bin",
        "opencode-*-arm64-musl/bin",
    ),
)

_ENV = {
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_FFF": "1",
    "OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER": "1",
    "OPENCODE_DB": ":memory:",
    "BUN_CONFIG_HTTP_IDLE_TIMEOUT": "0",  # or an MCP request fails after six silent minutes
}

_CONVERSATION = ".retinue/opencode/conversation.json"
_OWN_FILES = {
    "guard.js": "opencode_guard.js",
    "conversation.js": "opencode_conversation.js",
    "bash": "opencode_shell.py",  # OpenCode tells the model the name of its shell
}
_SKILL_FOLDERS = (".opencode/skill", ".opencode/skills", ".agents/skills", ".claude/skills")

# OpenCode fetches its plugin kit at every start unless it seems to be there. `npm_config_offline`
# would stop that too, but the agent's own npm would inherit it.
_PLUGIN_KIT = {
    "node_modules/.keep": b"",
    "package-lock.json": b'{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}',
}


class OpenCode:
    """The `Harness` for OpenCode."""

    name: Final = "opencode"
    apis: Final = ("chat", "responses", "messages")
    installer: Final = PACKAGE
    conversation_files: Final = (_CONVERSATION,)

    def launch(self, task: AgentTask, environment: AgentEnvironment) -> Launch:
        folder = f"{environment.home}/.config/opencode"
        files = {
            "opencode.json": _unexpandable(_config(task, environment, folder)),
            "role.md": task.system_prompt.encode(),
            "models.json": b"{}",  # in place of its catalogue of thousands
            **{
                name: Path(__file__).with_name(own).read_bytes() for name, own in _OWN_FILES.items()
            },
            **_PLUGIN_KIT,
        }
        subagents = ("agent", "agents") if "subagents" in task.from_repo else ()
        return Launch(
            # With a title it does not ask the model for one.
            argv=[PACKAGE.program, "run", "--format=json", "--title=retinue", "--auto"],
            env={
                **_ENV,
                "OPENCODE_CONFIG": f"{folder}/opencode.json",
                "OPENCODE_MODELS_PATH": f"{folder}/models.json",
                "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(output_limit(task)),
            },
            files={f"{folder}/{name}": data for name, data in files.items()},
            links={
                f"{folder}/{name}": f"{environment.workspace}/.opencode/{name}"
                for name in subagents
            },
            stdin=task.task.encode(),
        )

    def reader(self) -> Reader:
        return _Reader()


def _config(task: AgentTask, environment: AgentEnvironment, folder: str) -> dict[str, Any]:
    name, provider = provider_for(task, environment)
    skills = "skills" in task.from_repo
    conversation = {
        "file": f"{environment.home}/{_CONVERSATION}",
        "room": task.context_window - output_limit(task) if task.context_window else 0,
    }
    return {
        "provider": {name: provider},
        "enabled_providers": [name],
        "model": f"{name}/model",
        "small_model": f"{name}/model",
        "agent": {"build": {} if task.temperature is None else {"temperature": task.temperature}},
        # An agent's `prompt` would replace OpenCode's own; instructions are added to it.
        "instructions": [f"{environment.workspace}/AGENTS.md", f"{folder}/role.md"],
        # The guard comes last, since no file is loaded after it.
        "plugin": [["./conversation.js", conversation], "./guard.js"],
        "shell": f"{folder}/bash",
        "mcp": {name: _server(link, timeout_ms(task)) for name, link in task.mcp.items()},
        "permission": {
            "*": "allow",
            "question": "deny",
            "websearch": "deny",
            "skill": {"*": "allow", "customize-opencode": "deny"} if skills else "deny",
        },
        "skills": {"paths": _SKILL_FOLDERS if skills else ()},
        "tool_output": {"max_bytes": tool_output_bytes(task), "max_lines": TOOL_OUTPUT_TOKENS},
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "lsp": False,
        "formatter": False,
    }


def _server(link: McpLink, timeout: int) -> dict[str, Any]:
    if link.url:
        where = {"type": "remote", "url": link.url, "headers": dict(link.headers), "oauth": False}
    else:
        where = {"type": "local", "command": link.command, "environment": dict(link.env)}
    return {**where, "timeout": timeout}


def _unexpandable(config: dict[str, Any]) -> bytes:
    """OpenCode expands `{env:..}` and `{file:..}` before it parses, so a JSON escape hides them."""
    return re.sub(r"\{(?=env:|file:)", r"\\u007b", json.dumps(config)).encode()


class _Reader:
    """There is no closing event: the agent is done when a message stops and has used no tool.

    A message has several steps when its stream broke and was asked for again. The events `summary`
    and `results_dropped` come from opencode_conversation.js.
    """

    def __init__(self) -> None:
        self._reply = ""
        self._used_tool: str | None = None  # the last message that did
        self._summary: str | None = None  # the last message that is one
        self._overflowed = False  # since the last reply

    def read(self, event: dict[str, Any]) -> Iterator[AgentEvent]:
        part = at(event, "part")
        message = text(at(part, "messageID"))
        match at(event, "type"):
            case "summary" if message != self._summary:
                self._summary = message
                yield entry("note", "OpenCode summarizes the conversation to make room")
            case "results_dropped":
                count = text(at(event, "count"))
                yield entry("note", f"{count} old tool results were dropped to make room")
            case "text" | "step_finish" if message == self._summary:
                if summary := text(at(part, "text")):
                    yield entry("note", summary)
            case "step_start":
                self._reply = ""
            case "text" if said := text(at(part, "text")):
                self._reply = said
                yield entry("say", said)
            case "tool_use":
                self._used_tool = message
                tool, state = at(part, "tool"), at(part, "state")
                yield entry("call", at(state, "input"), tool)
                yield entry("result", at(state, "error") or at(state, "output"), tool)
            case "step_finish":
                self._overflowed = False
                if message != self._used_tool:
                    yield from self._finish(at(part, "reason"))
            case "error":
                yield self._failure(at(event, "error"))

    def _failure(self, error: Any) -> AgentEvent:
        message = text(at(error, "data", "message") or at(error, "name") or error)
        if at(error, "name") != "ContextOverflowError":
            return entry("error", message)
        # OpenCode answers each overflow with a summary, also if the last one did not help.
        again, self._overflowed = self._overflowed, True
        return entry("error" if again else "note", f"{OVERFLOW}: {message}")

    def _finish(self, reason: Any) -> Iterator[AgentEvent]:
        match reason:
            case "stop":
                yield entry("end", self._reply)
            case "length":
                yield entry("error", CUT_OFF)
            case "tool-calls":
                pass
            case "unknown":
                yield entry("note", "the model's reply broke off; OpenCode asks again")
            case _:
                yield entry("error", f"the model stopped early, with the reason {text(reason)!r}")
