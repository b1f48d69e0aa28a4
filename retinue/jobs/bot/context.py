"""What the bot's activities use."""

from dataclasses import dataclass

from temporalio.converter import PayloadCodec

from retinue.core.payloads.bot import BotConfig
from retinue.forges.protocol import Forge
from retinue.host.config.settings import Settings
from retinue.jobs.bot.clone import Clone
from retinue.jobs.ticket.options import TicketOptions
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.run_handle import Run
from retinue.storage.blobs.store import BlobStore

BRANCHES = "retinue/"  # the start of the name of each branch that the bot makes


@dataclass(frozen=True, kw_only=True)
class BotContext:
    """One repository, as the process that has its token reaches it."""

    config: BotConfig
    options: TicketOptions
    settings: Settings  # its `task_queue` is where the runs go
    codec: PayloadCodec | None
    temporal: Temporal
    blobs: BlobStore
    forge: Forge
    clone: Clone
    me: str

    def run(self, run_id: str) -> Run:
        return Run(run_id, self.temporal, self.blobs)

    async def default_branch(self) -> str:
        return (await self.forge.repository()).default_branch
