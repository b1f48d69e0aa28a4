"""`ask_question` and `give_up`: the tools with which an agent ends without a result."""

from dataclasses import dataclass

from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.failure import AgentEnding

PASSED_ON = "It was passed on. If there is an answer, it is the next message."


@dataclass(frozen=True)
class EndingTool:
    """A tool with one text argument. Calling it stops the agent for the reason `ending`."""

    name: str
    ending: AgentEnding
    argument: str
    description: str

    @property
    def schema(self) -> ToolSchema:
        parameters = {
            "type": "object",
            "properties": {self.argument: {"type": "string"}},
            "required": [self.argument],
        }
        return ToolSchema(
            name=self.name, description=self.description, parameters=parameters, built_in=True
        )


_ASK_QUESTION = EndingTool(
    "ask_question",
    "needs-input",
    "question",
    "End your work with a question for whoever gave you the task. Use it when the task is unclear "
    "in a way that the files cannot settle, and a wrong guess would waste the work. Your changes "
    "and this conversation are kept, and go on with the answer.",
)
_GIVE_UP = EndingTool(
    "give_up",
    "gave-up",
    "reason",
    "End your work, because the task cannot be done properly. Say what you tried and what is in "
    "the way. This is always better than a change that only looks done.",
)
ENDING_TOOLS = {tool.name: tool for tool in (_ASK_QUESTION, _GIVE_UP)}
