"""An agent: who it is, its saved conversation, messages to it, and running an agent CLI."""

import hashlib
from typing import Literal

from retinue.core.graph.models.profile import McpServer
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.tools import Grant
from retinue.core.records.agent import RepoExtension
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.text import Text

MAX_MESSAGE = 8_000  # characters
MAX_UNREAD = 20


class SavedConversation(Record):
    """A conversation in the blob store. Only the harness that saved it can resume it."""

    harness: str
    files: BlobRef | None = None  # an agent CLI's: one zip archive
    last_page: BlobRef | None = None  # the built-in loop's: the end of a chain of pages
    tokens: int = 0  # the size of the built-in loop's
    folder: str | None = None  # the name of the agent's folder, if its sandbox was shared


class TokenClaims(Record):
    """What a bridge token identifies: the workflow that is responsible for the agent."""

    workflow_id: str
    workflow_run_id: str
    nonce: str

    @property
    def slug(self) -> str:
        """The first segment of the URL paths that the token may access."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


class RunAgentInput(ActivityInput):
    """The input of the activity that runs an agent CLI."""

    box: SandboxRef
    bearer: TokenClaims
    grant: Grant
    harness: str
    system_prompt: str
    task: str
    mcp: dict[str, McpServer]
    resume: SavedConversation | None = None  # `task` is then the next message in it
    from_repo: tuple[RepoExtension, ...] = ()
    # From 1 on, the CLI has run in this sandbox before, and `task` continues that conversation.
    launch: int = 0
    log: BlobRef | None = None  # the last page of the earlier launches' transcript
    continued: bool = False  # the workflow has continued as new while this launch runs
    may_start_afresh: bool = False  # `task` is enough if an earlier launch saved no conversation


class AgentResult(Record):
    """Either `reply` or `error` is set."""

    reply: Text | None = None
    error: str | None = None
    log: BlobRef | None = None
    conversation: SavedConversation | None = None
    warnings: tuple[str, ...] = ()
    sandbox_stopped: bool = False  # under the agent; it was restarted, so its files can be read


class AgentProgress(Record):
    """The heartbeat of an activity, such as a running agent CLI."""

    doing: str = ""
    log: BlobRef | None = None
    waiting_since: float | None = None  # set while `doing` describes a wait on something outside


class CliState(State):
    """What a workflow keeps about its agent CLI."""

    bearer: TokenClaims | None = None
    message: str | None = None  # of the launch that is running
    interrupted: bool = False  # the launch before it was
    launches: int = 0  # that have ended
    log: BlobRef | None = None
    conversation: SavedConversation | None = None


class WorkerMessage(Record):
    """The argument of a `Delegation`'s signal `steer`."""

    text: str
    by: Literal["user", "lead"]
    interrupt: bool = False  # stop an agent CLI at once, and resume it with the message

    def for_agent(self) -> str:
        return f"{'The user' if self.by == 'user' else 'Your lead'} says: {self.text}"


class SteerWorker(Record):
    """The argument of the update `steer_worker`. `worker_id` may be short, as in `s0`."""

    worker_id: str
    text: str
    interrupt: bool = False
