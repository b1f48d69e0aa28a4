"""Importing this does the start-up work of every `retinue` command, for tests/forked.py."""

import gc
import importlib
import pkgutil

import genai_prices.data  # noqa: F401

import retinue.cli
import retinue.jobs
from retinue.core.records.record import Record
from retinue.runtime.pollers import build_schemas

for package in (retinue.cli, retinue.jobs):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
build_schemas(Record)
gc.freeze()
