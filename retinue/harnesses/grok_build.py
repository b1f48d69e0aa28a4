"""Grok Build, which speaks all three model APIs."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote

from retinue.core.json_values import at, items, text
from retinue.core.records.agent import AgentEvent, AgentTask, McpLink
from retinue.harnesses.events import CUT_OFF, OVERFLOW, OpenCalls, content_text, entry
from retinue.harnesses.limits import HOST_TOOLS, tool_output_bytes
from retinue.harnesses.package import NpmPackage
from retinue.harnesses.protocol import AgentEnvironment, Launch, Reader
from retinue.harnesses.toml import toml_document

PACKAGE = NpmPackage(
    name="@xai-official/grok",
    version="1.0.41",
    program="grok",
    folders=("@xai-official/grok-*/bin",),
    brotli=True,
)

_FOLDER = ".retinue/grok-build"
_BACKENDS = {"chat": "chat_completions", "responses": "responses", "messages": "messages"}
_FEATURES_OFF = (
    # Each of the first three sends the whole conversation again.
    "TURN_SUMMARY",
    "TITLE_REFRESH",
    "SESSION_RECAP",
    "PROMPT_SUGGESTIONS",
    "IMAGE_GEN",
    "IMAGE_EDIT",
    "VIDEO_GEN",
    "MEMORY",
    "SUBAGENTS",  # the model cannot choose one of the repository's
    "GOAL",
    "WORKFLOWS",
    "ASK_USER_QUESTION",
    "AUTO_WAKE",
    "BACKEND_SEARCH",
    "SESSION_SEARCH",
)
_TOOLS_OFF = (
    "enter_plan_mode",
    "exit_plan_mode",
    "monitor",
    "scheduler_create",
    "scheduler_delete",
    "scheduler_list",
    "send_feedback",
    "update_goal",
)
_SKILL_FOLDERS = (".grok/skills", ".agents/skills", ".claude/skills")
_REPLY_BYTES = 64 << 20

# Grok Build would go on without the host's tools, and say nothing.
_REQUIRE_HOST_TOOLS = f"""\
if ! report=$(grok mcp doctor {HOST_TOOLS} 2>&1); then
  printf '%s\\nthe MCP server {HOST_TOOLS} did not connect\\n' "$report" >&2
  exit 1
fi
"""
# The last message of its history is printed as one more event. See `_Reader`.
_RUN = """\
SHELL=$(command -v bash || echo /bin/sh) "$@" || exit
tail -q -n 1 "$GROK_HOME"/sessions/*/*/chat_history.jsonl
"""


class GrokBuild:
    """The `Harness` for Grok Build."""

    name: Final = "grok-build"
    apis: Final = ("chat", "responses", "messages")
    installer: Final = PACKAGE
    conversation_files: Final = (
        f"{_FOLDER}/sessions/*/*/summary.json",
        f"{_FOLDER}/sessions/*/*/chat_history.jsonl",
    )

    def launch(self, task: AgentTask, environment: AgentEnvironment) -> Launch:
        folder, workspace = f"{environment.home}/{_FOLDER}", environment.workspace
        return Launch(
            argv=[
                *("sh", "-c", _start_script(task, environment), "sh"),
                PACKAGE.program,
                f"--prompt-file={folder}/task.md",
                "--verbatim",
                "--output-format=streaming-json",
                "--always-approve",
                "--disable-web-search",
                f"--disallowed-tools={','.join(_TOOLS_OFF)}",
                f"--rules={task.system_prompt}",
                *(f"--resume={Path(file).parent.name}" for file in environment.conversation[:1]),
            ],
            env={
                **{f"GROK_{feature}": "0" for feature in _FEATURES_OFF},
                "GROK_HOME": folder,
                "RETINUE_MODEL_KEY": environment.token,
            },
            files={
                f"{folder}/config.toml": toml_document(_config(task, environment)),
                f"{folder}/task.md": _prompt(task.task).encode(),
            },
            # It reads AGENTS.md only in a trusted folder, and trust would also run the hooks.
            links={f"{folder}/AGENTS.md": f"{workspace}/AGENTS.md"},
        )

    def reader(self) -> Reader:
        return _Reader()


def _prompt(task: str) -> str:
    """Even with --verbatim, it would take a leading `/` as one of its own commands."""
    return f"Your task:\n{task}" if task.lstrip().startswith("/") else task


def _start_script(task: AgentTask, environment: AgentEnvironment) -> str:
    script = _REQUIRE_HOST_TOOLS if HOST_TOOLS in task.mcp else ""
    # Sessions are filed under their workspace's path, and a resumed one works in that path.
    for file in environment.conversation[:1]:
        saved = Path(file).parents[1]
        if (wanted := saved.with_name(quote(environment.workspace, safe=""))) != saved:
            script += f"{shlex.join(['mv', str(saved), str(wanted)])} || exit\n"
    return script + _RUN


def _config(task: AgentTask, environment: AgentEnvironment) -> dict[str, Any]:
    model = {
        "model": task.model,
        "base_url": f"{environment.model_url}/v1",
        "env_key": "RETINUE_MODEL_KEY",
        "api_backend": _BACKENDS[task.api or "chat"],
        # It compacts at 85% of this, and keeps no room for the reply.
        "context_window": task.context_window and task.context_window - (task.max_output or 0),
        "max_completion_tokens": task.max_output,
        "temperature": task.temperature,
        "reasoning_effort": task.reasoning_effort,
        "supports_reasoning_effort": task.reasoning_effort is not None,
        "inference_idle_timeout_secs": task.seconds,
    }
    # No setting turns the first title off, so its request goes to a path that is not served.
    no_titles = {
        "model": "no-titles",
        "base_url": f"{environment.model_url}/no-titles",
        "env_key": "RETINUE_MODEL_KEY",
    }
    skills = _SKILL_FOLDERS if "skills" in task.from_repo else ()
    return {
        "skills": {"paths": [f"{environment.workspace}/{folder}" for folder in skills]},
        "model": {"retinue": model, "no-titles": no_titles},
        "models": {"default": "retinue", "session_summary": "no-titles"},
        "mcp_servers": {name: _server(link, task) for name, link in task.mcp.items()},
        "mcp": {"max_output_bytes": tool_output_bytes(task)},
        "cli": {"auto_update": False},
        "features": dict.fromkeys(
            ("telemetry", "feedback", "remote_fetch", "managed_config", "codebase_indexing"), False
        ),
        "session": {"load_envrc": False},
        "toolset": {
            "bash": {
                "login_shell_capture": False,
                "auto_background_on_timeout": False,
            }
        },
    }


def _server(link: McpLink, task: AgentTask) -> dict[str, Any]:
    where: dict[str, Any]
    if link.url:
        headers = {name: _literal(value) for name, value in link.headers.items()}
        where = {"url": _literal(link.url), "headers": headers}
    else:
        program, *arguments = map(_literal, link.command)
        env = {name: _literal(value) for name, value in link.env.items()}
        where = {"command": program, "args": arguments, "env": env}
    return {**where, "startup_timeout_sec": task.seconds, "tool_timeout_sec": task.seconds}


def _literal(value: str) -> str:
    """A server's settings are expanded twice, and each time `$$` becomes `$`."""
    return value.replace("$", "$$$$")


class _Reader:
    """Text comes in small chunks. A `usage` event ends each reply of the model.

    When a stream breaks and is repeated, the chunks of both attempts run together. Only the message
    in the history, an `assistant` event, is without the broken part.
    """

    def __init__(self) -> None:
        self._chunks = bytearray()
        self._reply = ""
        self._finished = False
        self._tools = OpenCalls()

    def read(self, event: dict[str, Any]) -> Iterator[AgentEvent]:
        kind, call_id = at(event, "type"), at(event, "toolCallId")
        if kind in ("usage", "tool_call", "end", "error") and self._chunks:
            self._reply, self._chunks = self._chunks.decode(), bytearray()
            yield entry("say", self._reply)
        match kind:
            case "text" if len(self._chunks) < _REPLY_BYTES:
                self._chunks += text(at(event, "data")).encode()
            case "tool_call":
                self._reply = ""
                tool, given = at(event, "toolName"), at(event, "rawInput")
                if tool == "use_tool" and at(given, "tool_name"):
                    tool, given = at(given, "tool_name"), at(given, "tool_input")
                self._tools.add(call_id, tool)
                yield entry("call", given, tool)
            case "tool_call_update" if at(event, "status") in ("completed", "failed"):
                yield entry("result", _result(event), self._tools.pop(call_id))
            case "auto_compact_completed":
                yield entry("note", "Grok Build summarized the conversation to make room")
            case "error":
                yield entry("error", _failure(text(at(event, "message"))))
            case "end":
                self._finished = at(event, "stopReason") == "end_turn"
                yield self._outcome(at(event, "stopReason"))
            case "assistant" if self._finished:
                if (reply := text(at(event, "content"))) != self._reply:
                    yield entry("end", reply)

    def _outcome(self, reason: Any) -> AgentEvent:
        if reason == "end_turn":
            return entry("end", self._reply)
        if reason == "max_tokens":
            return entry("error", CUT_OFF)
        return entry("error", f"Grok Build stopped early, with the reason {text(reason)!r}")


def _result(event: dict[str, Any]) -> Any:
    output = at(event, "rawOutput")
    blocks = [at(block, "content") or block for block in items(at(event, "content"))]
    return (
        at(output, "output_for_prompt")
        or at(output, "output", "OkayOutput")
        or content_text(blocks)
        or output
    )


def _failure(message: str) -> str:
    with suppress(ValueError, RecursionError):
        details = json.loads(message.removeprefix("Internal error: "))
        message = text(at(details, "message") or details)
    if "truncated by max_tokens" in message:
        return CUT_OFF
    if "context length" in message or "context window" in message or "too long" in message:
        return f"{OVERFLOW}: {message}"
    return message or "Grok Build failed and gave no reason"
