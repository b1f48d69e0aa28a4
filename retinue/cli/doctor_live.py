"""`retinue doctor --live`: one real tool call for each model in use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retinue.activities.preflight import apis_of
from retinue.cli.graph_files import load_to_inspect
from retinue.cli.render import output
from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.records.spend import Api
from retinue.host.config.settings import Settings
from retinue.models.connections import new_http_client
from retinue.models.defaults import usable_defaults
from retinue.models.endpoints import resolve_endpoint
from retinue.models.resolution import resolve_model
from retinue.models.trial import try_model
from retinue.models.turn import ModelError


class CheckFailed(Exception):
    """A finding that is only a warning: some runs will still work."""


@dataclass
class ModelInUse:
    """A model, the APIs that its harness speaks, and the nodes that use it that way."""

    model: Model
    apis: Sequence[Api]
    nodes: list[str] = field(default_factory=list)


def models_in_use(settings: Settings, file: Path | None) -> list[ModelInUse]:
    """Those of a graph, or else the default model of each provider that has a key."""
    if file is None:
        if not (defaults := usable_defaults(settings.providers)):
            raise BadInput("no model to call: set a built-in provider's key, or name a graph")
        return [ModelInUse(model, apis_of(LOOP_HARNESS)) for model in defaults]
    found: dict[object, ModelInUse] = {}
    graph, _ = load_to_inspect(settings, file, None, None)
    for node in graph.agents.values():
        model, apis = node.profile.model, apis_of(node.profile.harness)
        found.setdefault((model, apis), ModelInUse(model, apis)).nodes.append(node.id)
    return list(found.values())


async def call_model(settings: Settings, use: ModelInUse) -> str:
    """What the call showed. Raises if a run could not use the model."""
    endpoint = resolve_endpoint(use.model.provider, settings.providers)
    model = await resolve_model(use.model, endpoint, use.apis)
    name = f"{model.provider}/{model.name}" + (f" ({', '.join(use.nodes)})" if use.nodes else "")
    if model.api not in set(use.apis) & set(endpoint.apis):
        if model.provider == "tangle-router" and not use.model.api:
            raise CheckFailed(
                f"{name} was not called: its harness works only on the tangle backend"
            )
        raise BadInput(f'{name}: its harness and its provider do not both speak "{model.api}"')
    try:
        async with new_http_client() as http:
            trial = await try_model(http, endpoint, model)
    except ModelError as error:
        is_setting = error.failure.status and not error.failure.retryable
        raise (BadInput if is_setting else Unavailable)(f"{name}: {error.failure}") from None
    cached = trial.cached_share
    caching = f"{cached:.0%} of the second request was cached" if cached else "nothing was cached"
    spend = trial.spend.model_copy(update={"cached_input": 0})  # `caching` says it
    said = (
        f"{name} called a tool through the {model.api} API; {caching}; "
        f"{output.spend_in_words(spend)}"
    )
    if not cached and model.rates and model.rates.cache_read is not None:
        raise CheckFailed(f"{said}. Without caching, a long run costs several times as much")
    return said
