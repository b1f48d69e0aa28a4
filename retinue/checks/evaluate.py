"""The checks on a worker's reply: text, a pattern, a schema or a function."""

import asyncio
import inspect
import json
from collections.abc import Iterator
from typing import Any

import structlog

from retinue.core.graph.models.check import ContainsCheck, MatchesCheck, RefCheck, SchemaCheck
from retinue.core.payloads.checks import FUNCTION_TIMEOUT, CheckOutputInput
from retinue.core.records.outcome import Output, Verdict
from retinue.core.records.text import MAX_REASON_BYTES, cut, one_line, unfenced
from retinue.core.redaction import redact
from retinue.host.context import CheckFunction, current_host
from retinue.host.tools.functions import call_function, describe_error

log = structlog.get_logger()
_PATTERN_TIMEOUT = 10  # an agent's reply can make an innocent pattern backtrack for ever


async def evaluate_output(args: CheckOutputInput) -> Verdict:
    host, check = current_host(), args.check
    content = await host.load_text(args.output.whole_content or args.output.content)
    if isinstance(check, RefCheck):
        function = host.registry.check(args.run_id, check.ref)
        verdict = await _call_check_function(
            function, Output(content=content, patch=args.output.patch)
        )
    elif isinstance(check, ContainsCheck):
        missing = f"the reply does not contain {_quoted(check.contains)}"
        verdict = Verdict(True) if check.contains in content else Verdict(False, missing)
    else:
        assert isinstance(check, MatchesCheck | SchemaCheck)
        try:
            problem = await call_function(_reply_problem, check, content)
        except (TimeoutError, RecursionError) as error:
            problem = f"the check could not finish on this reply: {describe_error(error)}"
        verdict = Verdict(problem is None, problem)
    log.info("output checked", valid=verdict.valid)
    return Verdict(
        verdict.valid, verdict.reason and cut(redact(verdict.reason), 4 * MAX_REASON_BYTES)
    )


async def _call_check_function(function: CheckFunction, output: Output) -> Verdict:
    extras = {}
    if "patch" in inspect.signature(function).parameters:
        extras["patch"] = await current_host().blobs.get(output.patch) if output.patch else b""
    limit = asyncio.timeout(FUNCTION_TIMEOUT)
    try:
        async with limit:
            answer = await call_function(function, output, **extras)
    except Exception as error:
        if limit.expired():
            return Verdict(False, f"the check gave no answer within {FUNCTION_TIMEOUT} s")
        log.warning("check raised", exc_info=error)
        return Verdict(False, f"the check raised {describe_error(error)}")
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, bool):
        return Verdict(answer, None if answer else "the check returned False")
    return Verdict(False, f"the check must return a bool or a Verdict, not {type(answer).__name__}")


def _reply_problem(check: MatchesCheck | SchemaCheck, content: str) -> str | None:
    if isinstance(check, SchemaCheck):
        return _schema_problem(check.json_schema, content)
    if _found(check.matches, content):
        return None
    return f"the reply has no match for the pattern {_quoted(check.matches)}"


def _found(pattern: str, text: str) -> bool:
    import regex

    return bool(regex.search(pattern, text, timeout=_PATTERN_TIMEOUT, concurrent=True))


def _schema_problem(schema: dict[str, Any], content: str) -> str | None:
    import jsonschema
    import referencing

    def pattern(
        _: Any, wanted: str, value: object, __: Any
    ) -> Iterator[jsonschema.ValidationError]:
        if isinstance(value, str) and not _found(wanted, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {wanted!r}")

    def not_json(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        value = json.loads(unfenced(content), parse_constant=not_json)
    except ValueError as error:
        return f"the reply is not JSON: {error}"
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    timed = jsonschema.validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]
    # An empty registry, because the default one fetches any `$ref` that it does not know.
    errors = timed(schema, registry=referencing.Registry()).iter_errors(value)
    if worst := jsonschema.exceptions.best_match(errors):
        return f"the reply does not fit the schema at {worst.json_path}: {cut(worst.message, 500)}"
    return None


def _quoted(text: str) -> str:
    return f'"{one_line(text, 200)}"'
