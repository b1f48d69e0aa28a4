"""Reading a bot and its issues from their memos, which needs no host and no token."""

import asyncio
import sys
from contextlib import suppress
from typing import get_args

from temporalio.client import WorkflowExecution, WorkflowFailureError
from temporalio.service import RPCError

from retinue.core.payloads.bot import (
    BOT_WORKFLOW,
    CONFIG_MEMO,
    STATUS_MEMO,
    TICKET_WORKFLOW,
    BotConfig,
    Ending,
    Status,
)
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal.reports.issues import IssueReport
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.handle import Handle, describe_workflow
from retinue.runtime.client.lookup import is_export, recent_executions
from retinue.storage.blobs.store import BlobStore

_LISTED = 200


class BotHandle(Handle[None]):
    """A bot, or one of its issues."""

    def __init__(self, name: str, temporal: Temporal, blobs: BlobStore, config: BotConfig) -> None:
        super().__init__(name, temporal, blobs)
        self.config = config

    async def outcome(self) -> None:
        """Wait for its end, through any outage of Temporal."""
        while True:
            try:
                with suppress(WorkflowFailureError):  # it was terminated
                    await self.temporal.client.get_workflow_handle(self.id).result()
                return
            except RPCError:
                await asyncio.sleep(1)

    async def issues(self) -> list[IssueReport]:
        if self.id == self.config.id:
            return await recent_issues(self.temporal, f"WorkflowId STARTS_WITH '{self.id}#'")
        found = await describe_workflow(self.id, self.temporal)
        return await _reports([found] if found else [])


async def open_bot(settings: Settings, name: str) -> BotHandle | None:
    """None if `name` is neither a bot nor an issue of one."""
    if "/" not in name or is_export(name):
        return None
    temporal = await connect(home := Home(settings))
    found = await describe_workflow(name, temporal)
    if found is None or found.workflow_type not in (BOT_WORKFLOW, TICKET_WORKFLOW):
        return None
    bot = await describe_workflow(name.partition("#")[0], temporal)
    config = await bot.memo_value(CONFIG_MEMO, None, type_hint=BotConfig) if bot else None
    return BotHandle(name, temporal, home.blobs(), config) if config else None


async def recent_issues(
    temporal: Temporal, where: str | None = None, limit: int = _LISTED
) -> list[IssueReport]:
    """The open ones, then the latest."""
    return await _reports(await recent_executions(temporal, where, limit, (TICKET_WORKFLOW,)))


async def issues_by_run(temporal: Temporal) -> dict[str, IssueReport]:
    """The issues that wait, or go on with the next bot, by the run that each would continue."""
    ended = set(get_args(Ending)) - {"paused"}
    issues = await recent_issues(temporal, limit=sys.maxsize)
    return {each.run_id: each for each in issues if each.run_id and each.stage not in ended}


async def _reports(executions: list[WorkflowExecution]) -> list[IssueReport]:
    found = [(it.id, await it.memo_value(STATUS_MEMO, None, type_hint=Status)) for it in executions]
    return [IssueReport(id=name, **dict(status)) for name, status in found if status]
