"""What the handles of a run and of a batch share."""

from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Generic, TypeVar

from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import Unavailable
from retinue.runtime.client.connection import Temporal
from retinue.storage.blobs.store import BlobStore

RPC_TIMEOUT = timedelta(seconds=10)

Ending = TypeVar("Ending", covariant=True)


class Handle(ABC, Generic[Ending]):
    """A run or a batch, which may be hosted anywhere. `Ending` is the type of its outcome."""

    def __init__(self, workflow_id: str, temporal: Temporal, blobs: BlobStore) -> None:
        self.id = workflow_id
        self.link = temporal.link(workflow_id)  # in the Temporal UI, if its address is known
        self.temporal, self.blobs = temporal, blobs

    @abstractmethod
    async def outcome(self) -> Ending:
        """Wait for the end, however it comes."""

    async def is_open(self) -> bool:
        described = await describe_workflow(self.id, self.temporal)
        return described is not None and described.close_time is None

    async def cancel(self) -> None:
        """Ask it to stop. `outcome` returns once its sandboxes are gone."""
        try:
            await self.temporal.client.get_workflow_handle(self.id).cancel(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise Unavailable(f"cannot cancel {self.id}: {error}") from None


async def describe_workflow(
    workflow_id: str, temporal: Temporal
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.client.get_workflow_handle(workflow_id).describe(
            rpc_timeout=RPC_TIMEOUT
        )
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise Unavailable(f"Temporal does not answer: {error}") from None
