"""A graph's `params`: checking their values, and putting them in place of `${params.NAME}`.

The result has no `params` key, so it is never interpolated a second time, and a value that looks
like a reference stays text. Commands get each value from `sandbox.env`, as `PARAM_NAME`.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_args

from pydantic import ValidationError

from retinue.core.graph.casing import parts
from retinue.core.graph.errors import JsonPath, Problem, listed, nearest, problem_at, quoted
from retinue.core.graph.models.param import Params

MAX_VALUE_BYTES = 100_000  # Linux refuses an environment variable of 128 KiB

_REFERENCE = re.compile(r"\$(\$?)\{params\.([^{}]{0,200})\}")
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}
_IN_WORDS = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}
_SERVICE_COMMANDS = (["services", "run"], ["services", "ready"])
_JSON_KEYS = {"jsonSchema", "output", "equals", "in", "tools"}


def escape(text: str) -> str:
    """`text` in a form that interpolation turns back into exactly that text."""
    return _REFERENCE.sub(lambda found: "$" + found[0], text)


def type_of(param: Mapping[str, Any]) -> str:
    """The stated type, or else the default's."""
    kinds = (kind for kind, types in _TYPES.items() if type(param.get("default")) in types)
    return param.get("type") or next(kinds, "string")


def unknown_params(declared: object, given: Mapping[str, Any]) -> list[Problem]:
    names = [str(name) for name in declared] if isinstance(declared, Mapping) else []
    hint = f" It has {listed(names)}." if names else " It has none, or they already have values."
    return [
        Problem("params", f"has no {quoted(str(name))}.{nearest(str(name), names) or hint}")
        for name in given
        if name not in names
    ]


def interpolate(data: dict[str, Any]) -> tuple[dict[str, Any], list[Problem]]:
    """`data` with its parameters' values in place. It must be normalized."""
    data = dict(data)
    declared = data.pop("params", None)
    if not declared:
        return data, []
    try:
        Params.validate_python(declared)
    except ValidationError as error:
        return data, [_declaration_problem(each["loc"]) for each in error.errors()]
    interpolator = _Interpolator({name: param or {} for name, param in declared.items()})
    data = interpolator.copy(data, ())
    sandbox = data.setdefault("sandbox", {})
    if isinstance(sandbox, dict) and isinstance(env := sandbox.setdefault("env", {}), dict):
        for name, value in interpolator.values.items():
            if (variable := variable_of(name)) in env:
                message = f"would be ${variable}, which is already set; rename one"
                interpolator.problems.append(problem_at(("params", name), message))
            env[variable] = _as_text(value)
    return data, interpolator.problems


def variable_of(name: str) -> str:
    return "PARAM_" + name.upper().replace("-", "_")


def _declaration_problem(loc: JsonPath) -> Problem:
    messages = {
        "[key]": 'is a bad name; use letters, digits, "_" and "-", and start with a letter',
        "type": 'must be "string", "integer", "number" or "boolean"',
        "default": "must be text, a number, true or false",
        "description": "must be text",
    }
    if len(loc) < 2:
        shape = "{type: string}" if loc else "{NAME: {type: string}}"
        return problem_at(("params", *loc), f"must be a mapping, like {shape}")
    unknown = 'is not a known key. The keys here are "default", "description", "type".'
    steps = loc[:1] if loc[1] == "[key]" else loc[:2]
    return problem_at(("params", *steps), messages.get(str(loc[1]), unknown))


class _Interpolator:
    def __init__(self, params: Mapping[str, Mapping[str, Any]]) -> None:
        self.problems: list[Problem] = []
        self.values = {name: self._value(name, param) for name, param in params.items()}
        self._added = 0

    def _value(self, name: str, param: Mapping[str, Any]) -> Any:
        kind, value = type_of(param), param.get("default")
        if isinstance(value, str) and kind != "string":  # as the command line gives it
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_constant=str)
        if kind == "integer" and isinstance(value, float) and value.is_integer():
            value = int(value)
        if param.get("default") is None:
            problem = f"has no value; pass --param {name}=VALUE, or give it a default"
        elif kind == "string":
            if len((value := _as_text(value)).encode()) <= MAX_VALUE_BYTES:
                return value
            problem = f"is over the limit of {MAX_VALUE_BYTES:,} bytes; put it in the workspace"
        elif type(value) in _TYPES[kind]:
            return value
        else:
            problem = f"is {quoted(param['default'])} but must be {_IN_WORDS[kind]}"
        self.problems.append(problem_at(("params", name), problem))
        return placeholder(name, kind)

    def copy(self, value: Any, steps: JsonPath) -> Any:
        if isinstance(value, dict):
            return {key: self.copy(item, (*steps, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.copy(item, (*steps, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        whole = _REFERENCE.fullmatch(value)
        if whole and not whole[1] and whole[2] in self.values and _takes_a_number(steps):
            return self.values[whole[2]] if steps[-1] != "pattern" else self._text(whole, steps)
        return _REFERENCE.sub(lambda found: self._text(found, steps), value)

    def _text(self, found: re.Match[str], steps: JsonPath) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if name not in self.values:
            hint = nearest(name, self.values) or f" It has {listed(self.values)}."
            problem = f"uses the parameter {quoted(name)}, which is not under params.{hint}"
        elif _is_command(steps):
            problem = (
                f"has {found[0]} in a command, where its value could run as code; "
                f'write "${variable_of(name)}", which every command has in its environment'
            )
        elif self._added > 10 * MAX_VALUE_BYTES:
            problem = "is over the limit of 1 MiB with its parameters filled in; use fewer"
        else:
            text = _as_text(self.values[name])
            self._added += len(text)
            return re.escape(text) if _is_pattern(steps) else text
        self.problems.append(problem_at(steps, problem))
        return found[0]


def placeholder(name: str, kind: str) -> Any:
    """A value of the right type, so that the rest of a graph can be checked without a real one."""
    return {"integer": 1, "number": 1, "boolean": False}.get(kind, name)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_command(steps: JsonPath) -> bool:
    keys = [step for step in steps if isinstance(step, str)]
    if keys[0] == "workspace":
        return keys[1:] in (["setup"], ["install"], ["install", "run"], *_SERVICE_COMMANDS)
    is_text = {"task", "env", "prompts", *_JSON_KEYS} & set(keys)
    return keys[-1] in ("command", "filesCommand", "lint") and not is_text


def _is_pattern(steps: JsonPath) -> bool:
    in_schema = "jsonSchema" in steps or "output" in steps
    return steps[-2:] == ("check", "matches") or (in_schema and steps[-1] == "pattern")


def _takes_a_number(steps: JsonPath) -> bool:
    """Whether a value that is exactly one reference keeps its type here, or becomes text."""
    if _JSON_KEYS.intersection(steps) and "install" not in steps:
        return True
    return "env" not in steps and steps[-1] in _number_keys()


@cache
def _number_keys() -> set[str]:
    def is_number(kind: Any) -> bool:
        return kind in (int, float, bool) or any(map(is_number, get_args(kind)))

    fields = (each for part in parts() for each in part.model_fields.items())
    return {field.alias or name for name, field in fields if is_number(field.annotation)}
