"""What `retinue doctor` looks at, and how to fix each problem."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rich.text import Text
from temporalio.envconfig import ClientConfig

from retinue.activities.preflight import apis_of
from retinue.cli.render import output
from retinue.core.errors import BadInput, RetinueError, Unavailable
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.records.record import Record
from retinue.core.records.spend import Api
from retinue.core.redaction import redact
from retinue.host.config.home import Home
from retinue.host.config.logs import configure_logs
from retinue.host.config.settings import Settings, load_settings, warn_of_unknown_variables
from retinue.jobs.graph_files import load_to_inspect
from retinue.journal.reports.text import spend_in_words
from retinue.models.connections import new_http_client
from retinue.models.defaults import usable_defaults
from retinue.models.endpoints import BUILT_IN, resolve_endpoint
from retinue.models.resolution import resolve_model
from retinue.models.trial import try_model
from retinue.models.turn import ModelError
from retinue.runtime.client.connection import connect, is_embedded
from retinue.runtime.client.embedded_server import EmbeddedServer, why_not_hidden
from retinue.runtime.wiring import close_providers, provider_of
from retinue.sandboxes.daemon.disk import reserve_on
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.registry import default_backend
from retinue.storage.programs.cache import cache_folder

_ROOM = 1 << 30
_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


class Finding(Record):
    """The result of one `retinue doctor` check."""

    name: str
    state: Literal["ok", "warning", "fault"]
    detail: str  # for a problem, with its fix


class _Findings:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.status = 0

    async def look_at(self, name: str, check: Awaitable[str]) -> None:
        try:
            self.findings.append(Finding(name=name, state="ok", detail=await check))
        except CheckFailed as lack:
            self.findings.append(Finding(name=name, state="warning", detail=str(lack)))
        except (RetinueError, OSError) as error:
            self.fault(name, error)

    def fault(self, name: str, error: Exception) -> None:
        self.findings.append(Finding(name=name, state="fault", detail=redact(str(error))))
        self.status = self.status or (2 if isinstance(error, BadInput) else 3)


async def examine(
    backend: str | None, as_json: bool, *, live: bool = False, graph: Path | None = None
) -> int:
    results = _Findings()
    try:
        home = Home(load_settings())
    except BadInput as error:
        results.fault("settings", error)
    else:
        configure_logs(home.settings, own_process=True)
        warn_of_unknown_variables()
        await results.look_at("settings", _home(home))
        await results.look_at("disk", _disk(home))
        await results.look_at("temporal", _temporal(home))
        await results.look_at("blobs", _blobs(home))
        await results.look_at("sandboxes", _sandboxes(home, backend))
        if live:
            await _call_models(results, home, graph)
        else:
            await results.look_at("models", _models(home))
    await results.look_at("cache", _cache())
    await results.look_at("git", _git())
    if as_json:
        output.print_json({"ok": results.status == 0, "findings": results.findings})
    else:
        for each in results.findings:
            state, detail = (f"{each.state:<9}", _STYLES[each.state]), each.detail
            detail = output.indented(detail, 20).lstrip()
            output.print_lines(Text.assemble(state, f"{each.name:<11}", detail))
    return results.status


async def _home(home: Home) -> str:
    return f"valid; RETINUE_HOME is {home.path}"


async def _disk(home: Home) -> str:
    free = shutil.disk_usage(home.path).free
    reserve = reserve_on(home.path, home.settings.disk_reserve_gb * 1e9)
    state = f"{output.size(free)} is free on the disk that holds {home.path}"
    if free < reserve:
        raise Unavailable(
            f"only {state}, less than the reserve of {output.size(reserve)} "
            "(RETINUE_DISK_RESERVE_GB), so workers may be stopped; free space, or try `retinue gc`"
        )
    if free < reserve + _ROOM:
        raise CheckFailed(f"only {state}; try `retinue gc`")
    return state


async def _temporal(home: Home) -> str:
    with suppress(RuntimeError, OSError, ValueError):  # `connect` says what is wrong with them
        configured = ClientConfig.load_client_connect_config().get("target_host")
        if not configured and not EmbeddedServer(home).running():
            if problem := await why_not_hidden():
                raise CheckFailed(f"it is not running, and {_exposed(problem)}")
            return "the embedded server is not running; it starts when it is needed"
    temporal = await connect(home)
    address = temporal.client.service_client.config.target_host
    said = f"answers at {address}, namespace {temporal.client.namespace}"
    if not is_embedded(home, address):
        return f"{said}. {temporal.expiry_note}" if temporal.expiry_note else said
    if reason := (await EmbeddedServer(home).start()).exposed_because:
        raise CheckFailed(f"{said}, but {_exposed(reason)}")
    return f"{said}, for this user only"


def _exposed(reason: str) -> str:
    return (
        f"the embedded server cannot be hidden here: {reason}. Hosts serve only the runs that "
        "Retinue started with this home's secret. But other users of this machine can still reach "
        "the server's own ports, and there read every run's task, code and results, and cancel, "
        "repeat, steer or alter a run. On Linux, allow user namespaces and run `retinue server "
        "stop`. Otherwise, on a shared machine, set TEMPORAL_ADDRESS to a server that authenticates"
    )


async def _blobs(home: Home) -> str:
    store = home.blobs()
    await store.get(await store.put(b"retinue doctor"))
    return f"{home.settings.blobs or home.path / 'blobs'} can be written and read"


async def _sandboxes(home: Home, backend: str | None) -> str:
    name = backend or home.settings.backend
    name = name or await default_backend(home.folder("sandboxes") / "local")
    provider = provider_of(name, home)
    try:
        await provider.check(SandboxSpec(key="doctor"))
    finally:
        await close_providers({name: provider})
    if name == "process":
        raise CheckFailed(
            'the "process" backend isolates nothing; use local or docker for real agents'
        )
    return f'the "{name}" backend can make them'


async def _models(home: Home) -> str:
    configured, keyed = home.settings.providers, []
    for name in dict.fromkeys([*configured, *BUILT_IN]):
        try:
            if resolve_endpoint(name, configured).api_key or name in configured:
                keyed.append(name)
        except BadInput:
            if name in configured:
                raise
    if not keyed:
        raise CheckFailed(
            "no provider has a key. Set OPENAI_API_KEY, ANTHROPIC_API_KEY, OPENROUTER_API_KEY or "
            "TANGLE_API_KEY; --script and ollama need none"
        )
    return f"set up, but not called: {', '.join(keyed)}. --live calls them"


async def _call_models(results: _Findings, home: Home, graph: Path | None) -> None:
    try:
        uses = models_in_use(home.settings, graph)
    except BadInput as error:
        return results.fault("models", error)
    for call in [asyncio.create_task(call_model(home.settings, use)) for use in uses]:
        await results.look_at("model", call)
    return None


async def _cache() -> str:
    folder = cache_folder()
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise Unavailable(
            f"nothing can be installed in {folder} ({error.strerror}); set RETINUE_CACHE"
        ) from None
    return f"programs are installed in {folder} when they are first needed"


async def _git() -> str:
    if path := shutil.which("git"):
        return path
    raise CheckFailed("git is not on PATH; install it to give workers a repository")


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
    said = f"{name} called a tool through the {model.api} API; {caching}; {spend_in_words(spend)}"
    if not cached and model.rates and model.rates.cache_read is not None:
        raise CheckFailed(f"{said}. Without caching, a long run costs several times as much")
    return said
