"""The models that Retinue suggests or picks. No other source file names a default model."""

import os
from collections.abc import Mapping

from retinue.core.errors import BadInput
from retinue.core.graph.models.model import Model
from retinue.models.endpoints import Endpoint, resolve_endpoint

# One for each built-in provider that needs a key, in order of preference. Each has a listed price,
# so that it works under `maxUsd`.
DEFAULT_MODELS: Mapping[str, str] = {
    "openai": "gpt-6.1-terra",
    "anthropic": "claude-sonnet-5-5",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "tangle-router": "glm-5.3",
}
EXAMPLE_MODEL = f"openai/{DEFAULT_MODELS['openai']}"  # for help texts and errors


def usable_defaults(
    configured: Mapping[str, Endpoint], environ: Mapping[str, str] = os.environ
) -> list[Model]:
    """The default model of each built-in provider whose key is set, in order of preference."""
    models = []
    for provider, name in DEFAULT_MODELS.items():
        try:
            resolve_endpoint(provider, configured, environ)
        except BadInput:
            continue
        models.append(Model(provider=provider, default=name))
    return models
