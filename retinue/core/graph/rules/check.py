"""Refuse a check that could never be run, before anything is spent on passing it.

Each library is slow to import, so only a graph with that kind of check loads it.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from retinue.core.graph.errors import JsonPath, Problem, escaped, problem_at, quoted
from retinue.core.graph.models.check import FILES
from retinue.core.graph.rules.cursor import Cursor

# Compiling is done in workflow code, where anything near two seconds counts as a deadlock.
LONGEST_PATTERN = 50_000
MOST_SCHEMA_VALUES = 4000
MOST_PATH_PATTERNS = 1000

_REGEX_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\]){0,999}\]|\{([0-9]{1,99})[0-9,]*\}|.", re.DOTALL)


def check_problems(check: Cursor) -> Iterator[Problem]:
    matches, schema = check.at("matches"), check.at("jsonSchema")
    if matches.text and (flaw := _regex_flaw(matches.text)):
        yield matches.problem(flaw)
    yield from schema_problems(schema)
    yield from _junit_problems(check)
    for paths in map(check.at, ("protect", "protectExisting", "allow", "newTests")):
        if len(paths.items()) > MOST_PATH_PATTERNS:
            yield paths.problem(
                f"is over the limit of {MOST_PATH_PATTERNS:,} patterns; name folders"
            )
            continue
        for pattern in paths.items():
            if pattern.text and (flaw := path_flaw(pattern.text)):
                yield pattern.problem(f"is {quoted(pattern.text)}, {flaw}")


def _junit_problems(check: Cursor) -> Iterator[Problem]:
    projects, may_fail = [check, *check.at("projects").items()], check.at("mayFail")
    for project in projects:
        yield from _project_problems(project)
    for tests in (may_fail, check.at("mustPass")):
        if tests.value and not any(project.at("junit").value for project in projects):
            yield tests.problem("needs `junit`: name the JUnit report that the command writes")
        if len(tests.items()) > MOST_PATH_PATTERNS:
            yield tests.problem(f"is over the limit of {MOST_PATH_PATTERNS:,} patterns; use *")
    if may_fail.value == ["base"]:
        yield may_fail.problem("lists a test named base; write `mayFail: base`, with no brackets")
    if may_fail.value == "base" and check.at("onBase").value == "skip":
        yield may_fail.problem('is "base", which needs the check to run there; remove `onBase`')


def _project_problems(project: Cursor) -> Iterator[Problem]:
    junit, folder, some = map(project.at, ("junit", "folder", "filesCommand"))
    if folder.text.startswith("/") or ".." in folder.text.split("/"):
        yield folder.problem(
            f"is {quoted(folder.text)}; it must be inside the repository, like api"
        )
    if some.text and not junit.value:
        yield some.problem("needs `junit`: name the JUnit report that both commands write")
    elif some.text and not re.search(rf"(?<!\S){re.escape(FILES)}(?![^\s;&|)])", some.text):
        yield some.problem(f"must have {FILES}, with no quotes, where the test files go")
    if junit.text.endswith("/") or "*" in junit.text:
        yield junit.problem(f"is {quoted(junit.text)}; it must name one file, like report.xml")


def schema_problems(schema: Cursor) -> Iterator[Problem]:
    if _values_in(schema.value) > MOST_SCHEMA_VALUES:
        yield schema.problem(f"is over the limit of {MOST_SCHEMA_VALUES:,} values; use a function")
    elif isinstance(schema.value, dict) and (found := _schema_flaw(json.dumps(schema.value))):
        yield problem_at(schema.steps + found[0], found[1])


def _values_in(value: object) -> int:
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + sum(map(_values_in, inner)) if isinstance(inner, list) else 1


def _regex_flaw(pattern: str) -> str | None:
    import regex

    if len(pattern) > LONGEST_PATTERN or _unrolled_length(pattern) > LONGEST_PATTERN:
        return (
            f"is over the limit of {LONGEST_PATTERN:,} characters with its repeats written out; "
            "use a function as the check"
        )
    try:
        regex.compile(pattern)
    except Exception as error:  # its parser raises several kinds beside regex.error
        return f"is not a regular expression: {escaped(str(error), 200)}"
    return None


def _unrolled_length(pattern: str) -> int:
    """`regex` copies what is repeated, so that `a{1000000000}` would use up the host's memory."""
    groups = [[0]]  # the lengths of the pieces in each open group
    for token in _REGEX_TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append([0])
        elif token[0] == ")" and len(groups) > 1:
            length = sum(groups.pop())
            groups[-1].append(length)
        elif token[1] or token[0] == "+":
            groups[-1][-1] *= int(token[1] or 1) + 1
        else:
            groups[-1].append(1)
    return sum(map(sum, groups))


def path_flaw(pattern: str) -> str | None:
    from pathspec import GitIgnoreSpec

    if {".", ".."} & set(pattern.removeprefix("!").split("/")):
        return 'but git matches no path with "." or ".." in it; write it like "/src/" or "**"'
    try:
        usable = pattern.isprintable() and any(
            rule.include is not None for rule in GitIgnoreSpec.from_lines([pattern]).patterns
        )
    except Exception:  # ValueError, or re.error for a bad range
        usable = False
    return None if usable else 'which is not a gitignore pattern; write it like "tests/**"'


@lru_cache(maxsize=16)
def _schema_flaw(text: str) -> tuple[JsonPath, str] | None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = json.loads(text)
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
        ref = _loose_ref(schema)
    except SchemaError as error:
        return tuple(error.path), f"is not valid JSON Schema: {escaped(error.message, 200)}"
    except Exception as error:  # the library assumes a sound $schema, $id and $ref
        return (), f"is not valid JSON Schema: {escaped(str(error), 200)}"
    if ref is not None:
        return (), f"refers to {quoted(ref)}, which is not in the schema; put it under $defs"
    return None


def _loose_ref(schema: dict[str, Any]) -> str | None:
    """The first `$ref` that does not resolve, or that would have to be fetched."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    todo = [(schema, Registry[Any]().resolver_with_root(draft.create_resource(schema)))]
    seen = set()
    while todo:
        part, resolver = todo.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for child in draft.create_resource(part).subresources():
            if isinstance(child.contents, dict):
                todo.append((child.contents, resolver.in_subresource(child)))
        for ref in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            try:
                target = resolver.lookup(ref)
            except Unresolvable:
                return str(ref)
            todo.append((target.contents, target.resolver))
    return None
