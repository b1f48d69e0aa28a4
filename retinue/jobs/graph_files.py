"""Load a graph file, with defaults from this host's settings."""

from pathlib import Path
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph, quoted
from retinue.core.graph.loading import load_graph, read_graph
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.overrides import placeholders
from retinue.core.graph.rules import Known
from retinue.host.config.settings import Settings
from retinue.models.defaults import EXAMPLE_MODEL


def load_under(settings: Settings, file: Path, known: Known | None = None, **changes: Any) -> Graph:
    """The setting `driver_backend` serves a lead that needs one and was given none."""
    try:
        return load_graph(file, known, **changes)
    except InvalidGraph as error:
        lacks_one = any(problem.path == "driverBackend" for problem in error.problems)
        if not lacks_one or not settings.driver_backend or changes.get("driver_backend"):
            raise
    changes["driver_backend"] = settings.driver_backend
    return load_graph(file, known, **changes)


def params_of(options: list[str] | None) -> dict[str, str]:
    """The values of `--param NAME=VALUE` options."""
    params = {}
    for option in options or ():
        name, equals, value = option.partition("=")
        if not (name and equals):
            raise BadInput(f"--param takes NAME=VALUE, but got {quoted(option)}")
        if name in params:
            raise BadInput(f"--param {quoted(name)} is given twice; keep one")
        params[name] = value
    return params


def load_to_inspect(
    settings: Settings,
    file: Path,
    options: list[str] | None,
    driver_backend: str | None,
    known: Known | None = None,
) -> tuple[Graph, list[str]]:
    """A graph that will not be run, and the names of its parameters that have only a stand-in."""
    given, missing = params_of(options), placeholders(read_graph(file))
    graph = load_under(settings, file, known, driver_backend=driver_backend, params=missing | given)
    return graph, [name for name in missing if name not in given]


def model_of(option: str | None, flag: str = "--model") -> tuple[str, str] | None:
    if option is None:
        return None
    provider, _, name = option.partition("/")
    if not provider or not name:
        raise BadInput(f'{flag} is "{option}", but must be PROVIDER/NAME, such as {EXAMPLE_MODEL}')
    return provider, name
