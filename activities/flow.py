"""The activities that only flows use: command nodes, reviews, and results too long for history."""

import json

from temporalio import activity

from retinue.activities import LOAD_TEXT, RUN_COMMAND, SHOW_DIFF, STORE_TEXT
from retinue.checks.patch_concerns import AGENT_FILES
from retinue.core.payloads.commands import (
    CommandResult,
    LoadTextInput,
    RunCommandInput,
    StoreTextInput,
)
from retinue.core.payloads.review import ShowDiffInput, ShownDiff
from retinue.core.records.text import MAX_REASON_BYTES, Text, cut
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.repo.workspaces import parts
from retinue.repo.workspaces.rules import matching
from retinue.sandboxes.protocol import Command

_OUTPUT_END = 24_000  # bytes
_DIFF_BYTES = 60_000  # that a reviewer's first message holds


@activity.defn(name=RUN_COMMAND.name)
async def run_command(args: RunCommandInput) -> CommandResult:
    host, node, log = current_host(), args.command, CommandLog()
    async with egress_for(args.box) as egress:
        command = Command(
            argv=("sh", "-c", f"exec 2>&1\n{node.command}"),
            env={**egress.env, **({} if node.item is None else {"RETINUE_ITEM": node.item})},
            stdin=args.stdin.encode(),
            timeout=node.timeout_ms / 1000,
        )
        done = await log.run(
            host.sandbox(args.box),
            command,
            name="command",
            label="command",
            shown=node.command,
            keep=_OUTPUT_END,
        )
    output = redact((done.stdout + done.stderr).decode(errors="replace"))
    egress.read(output)
    if done.timed_out:
        error = f"the command was killed at its timeout of {node.timeout_ms / 1000:g} s"
        error += output and f". Its output:\n{cut(output, 3 * MAX_REASON_BYTES)}"
        return CommandResult(reply=None, error=error, warnings=egress.warnings, log=log.last_page)
    reply = json.dumps({"exitCode": done.exit_code, "output": output}, ensure_ascii=False)
    return CommandResult(
        reply=await host.store_text(reply), warnings=egress.warnings, log=log.last_page
    )


@activity.defn(name=SHOW_DIFF.name)
async def show_diff(args: ShowDiffInput) -> ShownDiff:
    host = current_host()
    sandbox = host.sandbox(args.box)
    stat, file = await parts.show_diff(sandbox, args.inherited, args.patch, host.blobs)
    start = await sandbox.read(file, offset=0, limit=_DIFF_BYTES + 1)
    text = redact(start[:_DIFF_BYTES].decode(errors="replace")).rstrip("\n")
    if len(start) > _DIFF_BYTES:
        text = text.rpartition("\n")[0] + "\n[... the rest is cut ...]"
    changed = await parts.changed_between(sandbox, args.inherited, args.patch, host.blobs)
    # A harness would put these in the reviewer's own instructions.
    if for_agents := matching(changed, AGENT_FILES):
        known = set(await parts.paths_with(sandbox, args.inherited, host.blobs))
        existing = [path for path in for_agents if path in known]
        added = [path for path in for_agents if path not in known]
        await parts.restore(sandbox, args.inherited, existing, added, host.blobs)
    return ShownDiff(
        stat=redact(stat.decode(errors="replace")).rstrip(),
        text=text,
        file=file,
        undid_agent_files=bool(for_agents),
    )


@activity.defn(name=STORE_TEXT.name)
async def store_text(args: StoreTextInput) -> Text:
    return await current_host().store_text(args.text)


@activity.defn(name=LOAD_TEXT.name)
async def load_text(args: LoadTextInput) -> str:
    return await current_host().load_text(args.text)
