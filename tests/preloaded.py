"""Importing this does the start-up work of every `retinue` command, for tests/forked.py."""

import gc
import importlib
import pkgutil

import retinue.cli
import retinue.jobs
from retinue.core.records.record import Record
from retinue.runtime.pollers import build_schemas

# Commands import these only once they need them.
for name in ("genai_prices.data", "httpcore", "jsonschema", "pathspec", "retinue.sandboxes.local"):
    importlib.import_module(name)
for package in (retinue.cli, retinue.jobs):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
build_schemas(Record)
gc.freeze()
