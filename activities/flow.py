"""The activities that only flows use: command nodes, and results too long to be inline."""

import json

from temporalio import activity

from retinue.activities import LOAD_TEXT, RUN_COMMAND, STORE_TEXT
from retinue.core.payloads.commands import (
    CommandResult,
    LoadTextInput,
    RunCommandInput,
    StoreTextInput,
)
from retinue.core.records.text import MAX_REASON_BYTES, Text, cut
from retinue.core.redaction import redact
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.sandboxes.protocol import Command

_OUTPUT_END = 24_000  # bytes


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


@activity.defn(name=STORE_TEXT.name)
async def store_text(args: StoreTextInput) -> Text:
    return await current_host().store_text(args.text)


@activity.defn(name=LOAD_TEXT.name)
async def load_text(args: LoadTextInput) -> str:
    return await current_host().load_text(args.text)
