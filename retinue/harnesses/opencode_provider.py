"""How OpenCode is told about its model: the client library, the limits and the reasoning."""

from typing import Any

from pydantic.alias_generators import to_camel

from retinue.core.records.agent import AgentTask
from retinue.harnesses.protocol import AgentEnvironment
from retinue.models.messages import thinking_settings

_OWN_OUTPUT_LIMIT = 32_000


def output_limit(task: AgentTask) -> int:
    """OpenCode keeps this much of the window free, so it must be a small part of it."""
    wanted = task.max_output or _OWN_OUTPUT_LIMIT
    return min(wanted, task.context_window // 4) if task.context_window else wanted


def provider_for(task: AgentTask, environment: AgentEnvironment) -> tuple[str, dict[str, Any]]:
    """The name and the settings of OpenCode's one provider."""
    name, library, options = _client(task)
    model = {
        "id": task.model,
        "reasoning": task.reasoning,
        "temperature": task.temperature is not None,
        "attachment": task.images,
        "modalities": {"input": ["text", "image"] if task.images else ["text"], "output": ["text"]},
        "limit": {"context": task.context_window or 0, "output": output_limit(task)},
        "options": options if task.reasoning_effort else {},
    }
    connection = {
        "baseURL": f"{environment.model_url}/v1",
        "apiKey": environment.token,
        "timeout": False,
        "headerTimeout": False,
        "chunkTimeout": False,
    }
    return name, {"npm": library, "options": connection, "models": {"model": model}}


def _client(task: AgentTask) -> tuple[str, str, dict[str, Any]]:
    """The provider's name, its library, and that library's options for the reasoning effort."""
    effort = task.reasoning_effort
    if task.api == "responses":
        return "retinue", "@ai-sdk/openai", {"reasoningEffort": effort}
    if task.api == "messages":
        return "retinue", "@ai-sdk/anthropic", _thinking(task)
    if task.provider == "openrouter":  # only its own library sends `reasoning_details` back
        return "openrouter", "@openrouter/ai-sdk-provider", {"reasoning": {"effort": effort}}
    # This library sends Gemini's thought signatures back only to a provider named `google`.
    name = "google" if "gemini" in task.model.lower() else "retinue"
    return name, "@ai-sdk/openai-compatible", {"reasoningEffort": effort}


def _thinking(task: AgentTask) -> dict[str, Any]:
    """The Messages API's settings, under the library's names."""
    settings = thinking_settings(task.model, task.reasoning_effort)
    thinking = {to_camel(key): value for key, value in settings.get("thinking", {}).items()}
    return {"thinking": thinking, **settings.get("output_config", {})} if thinking else {}
