"""Why a job or a check did not pass, in a form that code can act on."""

from typing import Literal

from retinue.core.records.record import Record
from retinue.core.records.text import cut

# The agent called `ask_question` or `give_up`. The message is its question or its reason.
AgentEnding = Literal["needs-input", "gave-up"]
FailureKind = Literal[
    "check",  # the output was judged, and is invalid
    "review",  # the reviewer did not approve the patch
    AgentEnding,
    "setup",  # a command of `workspace.setup` failed, or a service did
    "install",  # a command of `workspace.install` failed
    "edge-cap",  # the edge had used its `maxTraversals`, so no worker started
    "budget",  # the job's tokens, dollars or turns are spent
    "model-access",  # the provider refused the key, lacks credit, or does not know the model
    "sandbox-lost",  # its sandbox, or the sandbox's machine, went away while it was at work
    "cancelled",
    "conflict",  # a batch's item does not merge with the items that have landed
    "duplicate",  # the change of a batch's item is already in the tree
    "blocked",  # an item that it comes after did not land
    "dropped",  # a person took it out of its batch
    "error",  # anything else: the agent, its model, its sandbox or its time limit
]

_BEFORE_MESSAGE = {"needs-input": "it asks: ", "gave-up": "it gave up: "}
_BEFORE_CHECK_OUTPUT = ". The end of its output:\n"
_BEFORE_OTHER_OUTPUT = "; its output ends:\n"


class Failure(Record):
    """Code reads `kind`. A person reads `message`, and `output` is the end of a command's."""

    kind: FailureKind
    message: str
    output: str = ""

    @property
    def reason(self) -> str:
        """As one text: what an agent is told, and the value of the `reason` fields."""
        before = _BEFORE_CHECK_OUTPUT if self.kind == "check" else _BEFORE_OTHER_OUTPUT
        message = _BEFORE_MESSAGE.get(self.kind, "") + self.message
        return f"{message}{before}{self.output}" if self.output else message

    @property
    def agent_ending(self) -> AgentEnding | None:
        return self.kind if self.kind == "needs-input" or self.kind == "gave-up" else None

    def after(self, prefix: str) -> "Failure":
        return Failure(kind=self.kind, message=prefix + self.message, output=self.output)

    def shortened(self) -> "Failure":
        """For a ledger row, which also has the `reason`: the output's last line only."""
        last_line = self.output.rpartition("\n")[2]
        return Failure(kind=self.kind, message=cut(self.message, 250), output=cut(last_line, 100))


def stored_failure(reason: str, status: str | None = "done") -> Failure:
    """Read a reason that was stored as text only. `status` is that of its worker, if any.

    This is the only code that may parse a reason.
    """
    if status == "done":
        message, _, output = reason.partition(_BEFORE_CHECK_OUTPUT)
        return Failure(kind="check", message=message, output=output)
    if reason.startswith("workspace.setup["):
        message, _, output = reason.partition(_BEFORE_OTHER_OUTPUT)
        return Failure(kind="setup", message=message, output=output)
    if status is None and reason.startswith("traversal-cap"):
        return Failure(kind="edge-cap", message=reason)
    if status == "cancelled":
        return Failure(kind="cancelled", message=reason)
    spent = "the budget is spent" in reason[:30]
    return Failure(kind="budget" if spent else "error", message=reason)
