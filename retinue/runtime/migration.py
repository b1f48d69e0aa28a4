"""Going on with open work that this release does not replay: an old batch, or a version 1 run.

The old execution ends, and a new one under the same id starts from what the old one had done.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from temporalio.client import WorkflowExecution
from temporalio.service import RPCError

from retinue.core.errors import RetinueError
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.batch import BATCH_WORKFLOW
from retinue.core.payloads.model import ConversationInput, Message
from retinue.core.payloads.origin import FollowUp, Redo, RunOrigin
from retinue.core.payloads.workspace import PrepareWorkspaceInput
from retinue.core.records.record import BlobRef
from retinue.host.context import HostContext
from retinue.host.sweep import sweep
from retinue.journal.decoding import Decoder, attributes_of
from retinue.journal.view import Agent, View
from retinue.models.conversation import Conversation, header_for
from retinue.repo import workspaces
from retinue.runtime.client import run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.client.run_handle import Run

log = structlog.get_logger()


@dataclass
class Migrator:
    """Migrates the open runs and batches that a host is asked to serve."""

    temporal: Temporal
    host: HostContext
    _seen: set[str] = field(default_factory=set)  # Temporal's run ids, of open executions

    async def migrate_queue(self, queue: str) -> None:
        """For a shared host. What cannot be migrated now is tried again at the next call."""
        kinds = f"WorkflowType IN ('{run_handle.WORKFLOW}', '{BATCH_WORKFLOW}')"
        query = f"ExecutionStatus = 'Running' AND {kinds} AND TaskQueue = {json.dumps(queue)}"
        seen = set()
        with suppress(RPCError):
            async for found in self.temporal.client.list_workflows(query):
                try:
                    if found.run_id not in self._seen:
                        await self.migrate(found)
                    seen.add(found.run_id)
                except RetinueError as error:
                    log.warning("cannot migrate it just now", run=found.id, why=str(error))
            self._seen = seen

    async def migrate(self, found: WorkflowExecution) -> None:
        """Does nothing if today's workflows can go on with the execution."""
        if found.workflow_type == BATCH_WORKFLOW:
            await Batch(found.id, self.temporal, self.host.blobs).migrate()
        elif found.workflow_type == run_handle.WORKFLOW and await self._is_version_1(found):
            await self._migrate_run(found)

    async def _is_version_1(self, found: WorkflowExecution) -> bool:
        """Later versions record a marker as their first command, and only they continue as new."""
        handle = self.temporal.client.get_workflow_handle(found.id, run_id=found.run_id)
        decided = False
        async for event in handle.fetch_history_events(page_size=20):
            kind, said = attributes_of(event)
            if kind == "workflow_execution_started" and said.continued_execution_run_id:
                return False
            if decided:
                return not (kind == "marker_recorded" and said.marker_name == "core_patch")
            decided = kind == "workflow_task_completed"
        return decided

    async def _migrate_run(self, found: WorkflowExecution) -> None:
        """The lead starts anew. Workers start from a valid patch, or else from the latest one."""
        temporal = self.temporal
        view = View(found.id, await Run(found.id, temporal, self.host.blobs).journal())
        patch, worker_id, conversations = None, view.lead.worker_id, {}
        for worker in sorted(view.workers.values(), key=_is_valid):
            its_patch, conversation = await self._work_of(worker)
            if its_patch:
                patch, worker_id = its_patch, worker.worker_id
            if conversation:
                conversations[worker.node] = conversation
        follows = FollowUp(
            worker_id=worker_id,
            task="",
            accepted=False,
            redo=Redo(replaces=found.run_id),
        )
        origin = RunOrigin(
            base=view.pinned,
            patch=patch,
            conversations=conversations,
            follows=follows,
            # The spawns that are cut short here must be made again, so they are not counted.
            spent=view.spent.model_copy(update={"iterations": 0}),
        )
        graph = await run_handle.graph_of(found.id, temporal)
        latest = await describe_workflow(found.id, temporal)
        if latest is None or latest.run_id != found.run_id or latest.close_time:
            return  # another host was quicker
        for child in await run_handle.open_children(latest, temporal):
            with suppress(RPCError):
                await child.terminate(reason="its run was migrated to a later release")
        await run_handle.start_run(
            found.id, graph, found.task_queue, temporal, origin, replace=True
        )
        host = self.host
        await sweep(host.client, list(host.registry.providers.values()), host.slots, host.labels)
        log.info("migrated a run that an earlier release began", run=found.id)

    async def _work_of(self, worker: Agent) -> tuple[BlobRef | None, SavedConversation | None]:
        """A worker's patch and conversation. Version 1 kept a conversation only in history."""
        client = self.temporal.client
        decoder = Decoder(client.data_converter, worker.worker_id)
        turns: dict[int, ConversationInput] = {}  # a turn that a host declined is scheduled twice
        patch = worker.settled.patch if worker.settled else None
        prepared, collecting = None, 0
        async for event in client.get_workflow_handle(worker.worker_id).fetch_history_events():
            kind, said = attributes_of(event)
            name = said.activity_type.name if kind == "activity_task_scheduled" else None
            if name == "model_turn":
                turn = await decoder.value(said.input.payloads, ConversationInput)
                turns[turn.turn] = turn
            elif name == "furnish_workspace" and not prepared:  # a later one is its check's
                prepared = await decoder.value(said.input.payloads, PrepareWorkspaceInput)
            elif name == "collect_patch":
                collecting = event.event_id
            elif kind == "activity_task_completed" and said.scheduled_event_id == collecting:
                collected = await decoder.value(said.result.payloads, dict)
                patch = BlobRef.model_validate(collected) if collected else None
        if prepared and not (worker.settled or patch):
            patch = await self._collect(prepared, worker)
        return patch, await self._save(list(turns.values())) if turns else None

    async def _collect(self, prepared: PrepareWorkspaceInput, worker: Agent) -> BlobRef | None:
        try:
            sandbox = self.host.sandbox(prepared.box)
            return await workspaces.collect(sandbox, prepared.base, self.host.blobs)
        except RetinueError as error:
            log.warning("its files are gone", worker=worker.worker_id, why=str(error))
            return None

    async def _save(self, turns: list[ConversationInput]) -> SavedConversation:
        blobs = self.host.blobs
        messages: list[Message] = [
            json.loads(await blobs.get(message)) if isinstance(message, BlobRef) else message
            for turn in turns
            for message in turn.new
        ]
        conversation = Conversation(header_for(turns[0].model, turns[0].tools), tuple(messages))
        page = await blobs.put(conversation.next_page().model_dump_json().encode())
        return SavedConversation(
            harness=LOOP_HARNESS, last_page=page, tokens=turns[-1].input_tokens
        )


def _is_valid(worker: Agent) -> bool:
    return bool(worker.settled and worker.settled.valid)
