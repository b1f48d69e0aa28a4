"""The signals between a run, the child that owns a shared sandbox, and the workers in it."""

from typing import Literal

from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.payloads.workspace import SandboxState
from retinue.core.records.failure import Failure
from retinue.core.records.record import Record

SANDBOX_REQUEST = "sandbox_request"
SANDBOX_REPLY = "sandbox_reply"


class SandboxRequest(Record):
    """From the run to the owner: a worker has started or ended."""

    kind: Literal["join", "leave"]
    worker_id: str
    members: tuple[WaitForWorkflowInput, ...]  # the sandbox's workers that have not ended


class SandboxReply(Record):
    """To a worker: the prepared sandbox, from its owner, or why there is none, from the run."""

    sandbox: SandboxState | None = None
    failure: Failure | None = None
