"""Running a command node."""

from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.text import Text


class NodeCommand(Record):
    """The command that a command node runs."""

    command: str
    timeout_ms: int
    item: str | None = None  # in a map: the value of RETINUE_ITEM


class RunCommandInput(ActivityInput):
    """The input of the activity that runs a command node."""

    box: SandboxRef
    command: NodeCommand
    stdin: str


class CommandResult(Record):
    """`reply` is {exitCode, output} as JSON. There is none if the command timed out."""

    reply: Text | None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    log: BlobRef | None = None


class StoreTextInput(ActivityInput):
    """The input of the activity that puts text in the blob store."""

    text: str


class LoadTextInput(ActivityInput):
    """The input of the activity that reads text from the blob store."""

    text: BlobRef
