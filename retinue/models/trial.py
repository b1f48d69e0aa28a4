"""A small real tool call, which shows whether a model will work before a run depends on it."""

import time
from dataclasses import dataclass

import httpx

from retinue.core.errors import Unavailable
from retinue.core.payloads.model import Message
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.spend import PricedModel, Spend
from retinue.core.records.text import one_line
from retinue.models.endpoints import Endpoint
from retinue.models.families import family_of
from retinue.models.prompt import ModelPrompt
from retinue.models.retries import RetryConfig
from retinue.models.turn import Completion, complete

SECONDS = 180
MAX_OUTPUT = 4096  # leaves room for reasoning

_RETRIES = RetryConfig(attempts=2, billed_attempts=2, longest_outage=0)
_TOOL = ToolSchema(
    name="ping",
    description="Check the connection.",
    parameters={"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)


@dataclass(frozen=True)
class ModelTrial:
    """What the test requests to a real model cost, and how much was cached."""

    spend: Spend  # of both requests
    cached_share: float  # of the second request's input


async def try_model(http: httpx.AsyncClient, endpoint: Endpoint, model: PricedModel) -> ModelTrial:
    """Ask for a tool call and send its result back, as the agent loop does.

    The second request shows that the provider takes its reasoning back, and whether it caches.
    """
    messages: list[Message] = [
        {"role": "system", "content": f"Ignore this padding: {'pad ' * _cacheable_size(model)}"},
        {"role": "user", "content": 'Call the ping tool with the text "hi". Then reply "done".'},
    ]

    async def ask() -> Completion:
        prompt, deadline = ModelPrompt(messages, [_TOOL]), time.time() + SECONDS
        return await complete(
            http,
            endpoint,
            model,
            prompt,
            max_output=MAX_OUTPUT,
            deadline=deadline,
            retry_config=_RETRIES,
        )

    first = await ask()
    if not (calls := first.message.get("tool_calls")):
        raise Unavailable(
            f"{model.provider}/{model.name} did not call the tool, so it cannot be an agent. Check "
            f'that the model and its server support tools. It said: "{one_line(first.text, 200)}"'
        )
    messages.append(first.message)
    messages += ({"role": "tool", "tool_call_id": call["id"], "content": "pong"} for call in calls)
    second = (await ask()).spend
    return ModelTrial(first.spend + second, second.cached_input / max(1, second.tokens.input))


def _cacheable_size(model: PricedModel) -> int:
    """The tokens of the shortest prompt that the provider caches."""
    claude = family_of(model.name).claude
    return 4096 if (claude and claude < (4, 8)) or "gemini" in model.name else 1024
