"""List the names that users depend on. To store the list for a release, run on its commit:

python -m tests.compatibility.surface VERSION
"""

import inspect
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Unpack, get_args, get_origin
from unittest import mock

import typer
from temporalio import activity, workflow

import retinue
from retinue import Endpoint, Outcome, harnesses, sandboxes, testing
from retinue.cli.app import app
from retinue.core.graph.schema import graph_schema
from retinue.host.config.settings import Settings
from retinue.runtime.monitor import Monitor
from retinue.runtime.pollers import WORKFLOWS
from retinue.runtime.registered import ACTIVITIES
from retinue.sandboxes.registry import provider_named
from retinue.storage.programs.cache import cache_folder

RELEASES = Path(__file__).with_name("releases")
_SPECIAL_METHODS = {"__aenter__", "__aexit__", "__aiter__", "__await__", "__call__"}


def current_surface():
    """Each name, with its parameters if it can be called, or else None.

    A parameter is `"NAME KIND required"` or `"NAME KIND optional"`.
    """
    surface = dict(python_names()) | dict(commands(typer.main.get_command(app), "retinue"))
    graph, outcome = graph_schema(), Outcome.model_json_schema(mode="serialization")
    names = [
        *settings(),
        *(f"graph {path}" for path in key_paths(graph, graph)),
        *(f"outcome {path}" for path in key_paths(outcome, outcome)),
        *temporal_names(),
        *monitor_routes(),
        *entry_point_groups(),
    ]
    return dict(sorted((surface | dict.fromkeys(names)).items()))


def python_names():
    for module in (retinue, harnesses, sandboxes, testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"python {module.__name__}.{name}"
            yield path, parameters_of(value)
            if inspect.isclass(value):
                for member in members_of(value):
                    method = inspect.getattr_static(value, member, None)
                    is_method = inspect.isroutine(method)
                    yield (
                        f"{path}.{member}",
                        parameters_of(getattr(value, member)) if is_method else None,
                    )


def members_of(cls):
    """Public methods, fields and instance attributes, without those of other packages' classes."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] == "retinue":
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(re.findall(r"\bself\.(\w+)(?=(?:, self\.\w+)*(?::.+)? = )", source(base)))
    public = {name for name in names if not name.startswith(("_", "model_config"))}
    return public - pydantic_hooks(cls) | names & _SPECIAL_METHODS


def source(cls):
    return inspect.getsource(cls) if "__init__" in vars(cls) else ""


def pydantic_hooks(cls):
    """Validators and serializers, which only pydantic calls."""
    hooks = getattr(cls, "__pydantic_decorators__", None)
    kinds = ("field_validators", "model_validators", "field_serializers", "model_serializers")
    return {"model_post_init"} | {name for kind in kinds for name in getattr(hooks, kind, ())}


def parameters_of(value):
    if hasattr(value, "model_rebuild"):
        value.model_rebuild()  # a model has no signature until it is built
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):  # a constant, or an exception with the built-in constructor
        return None
    described = []
    for each in parameters:
        if get_origin(each.annotation) is Unpack:
            (keywords,) = get_args(each.annotation)
            for name in keywords.__annotations__:
                described.append(describe(name, "KEYWORD_ONLY", name in keywords.__required_keys__))
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            name = "*" if each.kind is each.VAR_POSITIONAL else "**"
            described.append(describe(name, each.kind.name, False))
        elif each.name != "self":
            described.append(describe(each.name, each.kind.name, each.default is each.empty))
    return described


def describe(name, kind, required):
    return f"{name} {kind} {'required' if required else 'optional'}"


def commands(command, path):
    parameters = []
    for each in command.params:
        if each.param_type_name == "argument":
            parameters.append(describe(each.name, "POSITIONAL_ONLY", each.required))
        else:
            kind = "FLAG" if each.is_flag else "OPTION"
            spellings = (*each.opts, *each.secondary_opts)
            parameters += [describe(name, kind, each.required) for name in spellings]
    yield f"command {path}", parameters
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{path} {name}")


def settings():
    prefix = Settings.model_config["env_prefix"]
    for name in Settings.model_fields:
        yield f"setting {name}"
        yield f"variable {prefix}{name.upper()}"
    for name in inspect.get_annotations(Endpoint):
        if name != "model_config":
            yield f"setting providers.*.{name}"
    with mock.patch.dict(os.environ, RETINUE_CACHE="/example"):
        if cache_folder() == Path("/example"):
            yield "variable RETINUE_CACHE"


def key_paths(schema, root, path="", parents=()):
    """The path of every key that a JSON Schema allows, and of every value of an enumeration."""
    if not isinstance(schema, dict):
        return
    if (reference := schema.get("$ref")) and reference not in parents:
        target = root["$defs"][reference.rpartition("/")[2]]
        yield from key_paths(target, root, path, (*parents, reference))
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    children = [(path, each) for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    children.append((f"{path}[]", schema.get("items")))
    values = (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values())
    children += [(f"{path}.*", each) for each in values]
    for key, child in schema.get("properties", {}).items():
        yield (child_path := f"{path}.{key}".removeprefix("."))
        children.append((child_path, child))
    for child_path, child in children:
        yield from key_paths(child, root, child_path, parents)


def temporal_names():
    """The SDK has no public way to read the names that its decorators register."""
    for function in ACTIVITIES:
        yield f"activity {activity._Definition.must_from_callable(function).name}"
    for cls in WORKFLOWS:
        found = workflow._Definition.must_from_class(cls)
        yield f"workflow {found.name}"
        handlers = {"signal": found.signals, "query": found.queries, "update": found.updates}
        for kind, names in handlers.items():
            yield from (f"workflow {found.name} {kind} {name}" for name in names)


def monitor_routes():
    for path in re.findall(r'Route\(\s*"([^"]+)"', inspect.getsource(inspect.getmodule(Monitor))):
        yield f"monitor route {path}"


def entry_point_groups():
    """Publish a backend as another package would, and see whether it is found."""
    group = "retinue.sandboxes"
    with tempfile.TemporaryDirectory() as folder:
        (package := Path(folder, "example-1.dist-info")).mkdir()
        (package / "METADATA").write_text("Name: example\nVersion: 1\n")
        (package / "entry_points.txt").write_text(
            f"[{group}]\nexample = retinue.sandboxes:TangleProvider\n"
        )
        with mock.patch.object(sys, "path", [folder, *sys.path]):
            try:
                provider_named("example", root=Path(folder))
            except retinue.BadInput as error:
                if "there is no backend" in str(error):
                    return
    yield f"entry-point group {group}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    lines = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in current_surface().items()]
    with (RELEASES / f"{sys.argv[1]}.json").open("x") as file:  # a stored list is never replaced
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
