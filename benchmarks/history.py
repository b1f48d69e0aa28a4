"""What a run left in Temporal, counted from its histories."""

from dataclasses import dataclass, field

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from retinue.journal.chain import executions


@dataclass
class Stored:
    """The events of a run, of its children and of whatever it continued as."""

    events: list[HistoryEvent] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return sum(event.ByteSize() for event in self.events)

    @property
    def activities(self) -> int:
        return self._count(EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)

    def bytes_by_turn(self) -> list[int]:
        """From each call of the `page` tool to the next, in a run of Retinue's."""
        turns = [0]
        for event in self.events:
            if event.activity_task_scheduled_event_attributes.activity_type.name == "host_tool":
                turns.append(0)
            turns[-1] += event.ByteSize()
        return turns[1:-1]

    def _count(self, kind: EventType.ValueType) -> int:
        return sum(event.event_type == kind for event in self.events)


async def stored(client: Client, run_id: str) -> Stored:
    found, pending = Stored(), [run_id]
    for workflow_id in pending:
        for execution in await executions(client, workflow_id):
            handle = client.get_workflow_handle(workflow_id, run_id=execution)
            async for event in handle.fetch_history_events():
                found.events.append(event)
                child = event.child_workflow_execution_started_event_attributes.workflow_execution
                if child.workflow_id:
                    pending.append(child.workflow_id)
    return found
