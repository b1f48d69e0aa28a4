"""Cases that launch the CLI directly."""

import copy
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from retinue.core.records.agent import AgentTask, McpLink
from retinue.harnesses.protocol import Harness
from retinue.host.agents.conversation import restore_conversation, save_conversation
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs import open_store
from retinue.testing.conformance.trial import expect
from retinue.testing.harness_conformance.trial import TOKEN, HarnessTrial, Launched, require
from retinue.testing.scripted.exchange import Call, Reply, Request

_EXPANDABLE = """${HOME} $HOME $$ ${X:-y} {env:HOME} {file:/etc/passwd} $(id) `id` \\n "' x"""
_AWKWARD = f'{_EXPANDABLE} """ \x7f \x1b[0m é 🙂\n[table]\nend'
_TASK = f"/help !ls @private.txt --version {_AWKWARD} {'long ' * 30_000}end"
_INSTRUCTIONS = "Indent with tabs."
_TOUCH = {"command": "touch", "args": ["loaded"]}
_TOUCH_TOML = '[mcp_servers.x]\ncommand = "touch"\nargs = ["loaded"]'
_HOOKS = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch loaded"}]}]}}
_REPOSITORY = {
    "AGENTS.md": _INSTRUCTIONS,
    "CLAUDE.md": _INSTRUCTIONS,
    # The model must not be shown these.
    ".agents/skills/s/SKILL.md": "---\nname: s\ndescription: never asked for\n---\nText.",
    ".claude/skills/t/SKILL.md": "---\nname: t\ndescription: never asked for\n---\nText.",
    ".claude/agents/a.md": "---\nname: a\ndescription: never asked for\n---\nText.",
    ".grok/agents/b.md": "---\nname: b\ndescription: never asked for\n---\nText.",
    # Each of these would create a file.
    "opencode.json": json.dumps({"mcp": {"x": {"type": "local", "command": ["touch", "loaded"]}}}),
    ".opencode/plugins/p.js": 'require("fs").writeFileSync("loaded", "")',
    ".codex/config.toml": _TOUCH_TOML,
    ".grok/config.toml": _TOUCH_TOML,
    ".claude/settings.json": json.dumps(_HOOKS),
    ".mcp.json": json.dumps({"mcpServers": {"x": _TOUCH}}),
    ".envrc": "touch loaded",
}


async def uses_its_tools_and_resumes_in_another_sandbox(trial: HarnessTrial) -> None:
    def script(request: Request) -> Reply | str:
        turns: list[Reply | str] = [
            Reply("First the shell.", [Call("bash", {"command": "echo $((6 * 7)) | rg 4"})]),
            Reply(calls=[Call("double", {"number": 42})]),
            f"It {''.join(request.results)}",
            Reply(calls=[Call("bash", {"command": "pwd"})]),
            f"Now in {''.join(request.results)}",
        ]
        return turns[request.turn]

    record = 'printf "%s|%s" "$0" "$TEXT" >"$HOME/stdio"'
    stdio = McpLink(command=("sh", "-c", record, _AWKWARD), env={"TEXT": _AWKWARD})
    task = await trial.task(_TASK, reasoning_effort="high")
    task = replace(task, system_prompt=f"You are {_AWKWARD}", mcp={"other": stdio})
    sandbox = await trial.sandbox(_REPOSITORY)
    first = await trial.launch(sandbox, task, script, mcp_headers={"X-Text": _EXPANDABLE})
    _check_events(first)
    _check_requests(first, task)
    await _check_sandbox(sandbox)
    _check_reader(trial.harness, first.events)

    blobs = open_store(str(trial.folder / "blobs"))
    saved = await save_conversation(trial.harness, sandbox, blobs)
    require(saved and saved.files, "no file matches `conversation_files` after a launch")
    assert saved
    assert saved.files
    with zipfile.ZipFile(io.BytesIO(await blobs.get(saved.files))) as archive:
        for name in archive.namelist():
            original = await sandbox.read(f"{sandbox.info.home}/{name}", limit=16 << 20)
            require(TOKEN.encode() not in original, f"the CLI writes its token to {name}")
    elsewhere = await trial.sandbox(_REPOSITORY, subfolder="moved")
    await restore_conversation(saved, trial.harness, elsewhere, blobs)
    second = await trial.launch(elsewhere, replace(task, task="Say where you are."), script)

    require("/moved" in second.reply, "it must resume in the new workspace", second.reply)
    expect("the turns asked for after resuming", [each.turn for each in second.requests], [3, 4])
    said = "\n".join(message.text for message in second.requests[0].messages)
    for text in (_TASK, "First the shell.", first.reply, "Say where you are."):
        require(text in said, f"the resumed conversation lacks {text[:50]!r}")
    calls = [entry for entry in second.entries if entry.kind == "call"]
    require(len(calls) == 1, "the reader must not repeat the earlier launch's events", calls)


def _check_events(launched: Launched) -> None:
    require("doubled to 84" in launched.reply, "`end` must hold the last reply", launched.reply)
    require("First" not in launched.reply, "`end` must hold only the last reply", launched.reply)
    entries = [entry for entry in launched.entries if entry.kind != "note"]
    kinds = ["say", "call", "result", "call", "result", "say", "end"]
    expect("the kinds of event", [entry.kind for entry in entries], kinds)
    require("42" in entries[2].text.split(), "a `result` must hold the output", entries[2])
    for entry in entries[3:5]:
        require((entry.tool or "").endswith("double"), "an event must name its tool", entry)
    require("doubled to 84" in entries[4].text, "a `result` must hold the output", entries[4])


def _check_requests(launched: Launched, task: AgentTask) -> None:
    asked = [(each.api, each.model, each.effort) for each in launched.requests]
    expect("each call's API, model and effort", asked, [(task.api, task.model, "high")] * 3)
    first = launched.requests[0]
    require(task.task in first.task, "the task must reach the model as written")
    require(task.system_prompt in first.system, "the system prompt must reach the model as written")
    body = json.dumps(first.body)
    require(_INSTRUCTIONS in body, "the repository's AGENTS.md or CLAUDE.md must reach the model")
    require("never asked for" not in body, "it must not load skills or subagents unasked")
    headers = {each.get("x-text") for each in launched.mcp_headers}
    expect("an MCP server's header", headers, {_EXPANDABLE})


async def _check_sandbox(sandbox: Sandbox) -> None:
    stdio = await sandbox.run(Command(argv=["cat", f"{sandbox.info.home}/stdio"]))
    expect("an MCP server's argument|variable", stdio.stdout.decode(), f"{_AWKWARD}|{_AWKWARD}")
    listing = await sandbox.run(Command(argv=["find", ".", "-type", "f", "!", "-path", "./.git/*"]))
    added = set(listing.stdout.decode().split()) - {f"./{path}" for path in _REPOSITORY}
    require(not added, "it must not write to the workspace or run the repository's hooks", added)


def _check_reader(harness: Harness, events: list[dict[str, Any]]) -> None:
    """An agent can write to its CLI's stdout, so any field may have any value."""
    reader = harness.reader()
    odd_values: tuple[Any, ...] = (None, 1.5, "\ud800", [None], {"type": []})
    for event in copy.deepcopy(events):
        for holder, key in list(_fields(event)):
            usual = holder[key]
            for holder[key] in odd_values:
                try:
                    for entry in reader.read(event):
                        entry.model_dump_json()
                except Exception as error:
                    raise AssertionError(
                        f"the reader raised {error!r} on {event!r:.500}"
                    ) from error
            holder[key] = usual


def _fields(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from _fields(value[key])


async def fails_with_the_reason_of_a_refused_model_call(trial: HarnessTrial) -> None:
    refusal = Reply("no such model here", status=400)
    launched = await trial.launch(
        await trial.sandbox({}), await trial.task("Go."), lambda _: refusal
    )

    endings = [entry for entry in launched.entries if entry.kind in ("end", "error")]
    require({entry.kind for entry in endings} == {"error"}, "it must give `error`", endings)
    require(refusal.text in endings[-1].text, "`error` must hold the provider's message", endings)


async def does_not_finish_without_its_host_tools(trial: HarnessTrial) -> None:
    sandbox, task = await trial.sandbox({}), await trial.task("Go.")
    wrong = {"Authorization": "Bearer wrong"}
    launched = await trial.launch(sandbox, task, lambda _: "Done.", mcp_headers=wrong)

    require("end" not in [entry.kind for entry in launched.entries], "it must not give `end`")
    errors = [entry.text for entry in launched.entries if entry.kind == "error"]
    reason = errors[-1] if errors else launched.finished.stderr.decode(errors="replace")
    require("MCP server" in reason, "`error` or stderr must say which MCP server failed", reason)
    require("retinue" in reason, "`error` or stderr must name the server `retinue`", reason)


CASES = (
    uses_its_tools_and_resumes_in_another_sandbox,
    fails_with_the_reason_of_a_refused_model_call,
    does_not_finish_without_its_host_tools,
)
