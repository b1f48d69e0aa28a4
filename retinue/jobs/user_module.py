"""`--app`: the tools and checks of a user's module."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from retinue.checks.decorator import is_check, name_of
from retinue.core.errors import BadInput
from retinue.core.graph.rules import Known
from retinue.harnesses.registry import harness_names
from retinue.host.config.settings import Settings
from retinue.host.tools.decorator import Tool
from retinue.host.tools.functions import describe_error
from retinue.models.endpoints import BUILT_IN


def is_file(app: str) -> bool:
    return app.endswith(".py") or os.sep in app


def load_app(
    app: str | None, folder: Path
) -> tuple[list[Tool[..., Any]], list[Callable[..., Any]]]:
    """`folder` is where a relative file or a module is looked for."""
    if app is None:
        return [], []
    try:
        module = _from_file(folder / app) if is_file(app) else _from_name(app, folder)
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)[2:]
            if "importlib" not in f.filename
        ]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise BadInput(f"--app {app} cannot be loaded{where}: {describe_error(error)}") from None
    values = list({id(value): value for value in vars(module).values()}.values())
    tools = [value for value in values if isinstance(value, Tool)]
    checks = [value for value in values if is_check(value)]
    if not tools and not checks:
        raise BadInput(f"--app {app} has no top-level function marked with @tool or @check")
    return tools, checks


def known_with(
    tools: Iterable[Tool[..., Any]], checks: Iterable[Callable[..., Any]], settings: Settings
) -> Known:
    return Known(
        tools=[tool.schema.name for tool in tools],
        checks=[name_of(check) for check in checks],
        harnesses=harness_names(),
        providers=[*BUILT_IN, *settings.providers],
    )


def _from_name(name: str, folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    return importlib.import_module(name)


def _from_file(file: Path) -> ModuleType:
    # Import it under its own name if that is free, so that sibling modules get the same module.
    name = f"retinue_app_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise BadInput(f"--app {file} is not a Python file")
    sys.path.insert(0, str(file.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
