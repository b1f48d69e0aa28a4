"""The checks that decide whether a worker's output is valid."""

import asyncio
import inspect
import json
from collections.abc import Iterator
from typing import Any

import structlog
from temporalio import activity

from retinue import workspaces
from retinue.activities import services
from retinue.activities.messages import CheckCommand, Checked, CheckOutput
from retinue.activities.sandboxes import egress_for
from retinue.activities.services import CheckFunction
from retinue.bridge.functions import call_function, describe_error
from retinue.graph.outcome import Output, Verdict
from retinue.graph.shape import ContainsCheck, MatchesCheck, RefCheck, SchemaCheck
from retinue.graph.text import REASON, cut, one_line
from retinue.redaction import redact
from retinue.sandboxes.protocol import Command

FUNCTION_TIMEOUT = 600
_PATTERN_TIMEOUT = 10  # an agent's reply can make an innocent pattern backtrack for ever
_OUTPUT_END = 6_000

log = structlog.get_logger()


@activity.defn
async def check_output(step: CheckOutput) -> Verdict:
    host, check = services.current(), step.check
    content = await host.recall(step.output.whole_content or step.output.content)
    if isinstance(check, RefCheck):
        function = host.equipment.check(step.run_id, check.ref)
        verdict = await _ask(function, Output(content=content, patch=step.output.patch))
    elif isinstance(check, ContainsCheck):
        missing = f"the reply does not contain {_quoted(check.contains)}"
        verdict = Verdict(True) if check.contains in content else Verdict(False, missing)
    else:
        assert isinstance(check, MatchesCheck | SchemaCheck)
        try:
            fault = await call_function(_fault, check, content)
        except (TimeoutError, RecursionError) as error:
            fault = f"the check could not finish on this reply: {describe_error(error)}"
        verdict = Verdict(fault is None, fault)
    log.info("output checked", valid=verdict.valid)
    return Verdict(verdict.valid, verdict.reason and cut(redact(verdict.reason), 4 * REASON))


@activity.defn
async def check_command(step: CheckCommand) -> Checked:
    host, check = services.current(), step.check
    sandbox = host.sandbox(step.box)
    if fault := await _apply(step):
        log.info("output checked", valid=False)
        return Checked(verdict=Verdict(False, cut(redact(fault), REASON)))
    async with egress_for(step.box) as egress:
        command = Command(
            argv=("sh", "-c", f"exec 2>&1\n{check.command}"),
            env=egress.env,
            timeout=check.timeout_ms / 1000,
        )
        done = await sandbox.run(command, name="check", keep=_OUTPUT_END)
    valid = done.exit_code == 0 and not done.timed_out
    log.info("output checked", valid=valid)
    if valid:
        return Checked(verdict=Verdict(True), warnings=egress.warnings)
    how = f"exited with status {done.exit_code}"
    if done.timed_out:
        how = f"was killed at its timeout of {check.timeout_ms / 1000:g} s"
    end = redact((done.stdout + done.stderr).decode(errors="replace")).strip()
    egress.read(end)
    reason = f"the check's command {how}" + (f". The end of its output:\n{end}" if end else "")
    return Checked(verdict=Verdict(False, reason), warnings=egress.warnings)


async def _apply(step: CheckCommand) -> str | None:
    """Put the worker's patch in place, and say why it cannot win, if that is so."""
    host, check = services.current(), step.check
    if step.patch is None:
        return None
    try:
        changed = await workspaces.apply(host.sandbox(step.box), step.patch, host.blobs)
    except workspaces.WorkspaceError as error:
        return str(error)
    return await asyncio.to_thread(workspaces.forbidden, changed, check.protect, check.allow)


async def _ask(function: CheckFunction, output: Output) -> Verdict:
    extras = {}
    if "patch" in inspect.signature(function).parameters:
        extras["patch"] = await services.current().blobs.get(output.patch) if output.patch else b""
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


def _fault(check: MatchesCheck | SchemaCheck, content: str) -> str | None:
    if isinstance(check, SchemaCheck):
        return _schema_fault(check.json_schema, content)
    if _found(check.matches, content):
        return None
    return f"the reply has no match for the pattern {_quoted(check.matches)}"


def _found(pattern: str, text: str) -> bool:
    import regex

    return bool(regex.search(pattern, text, timeout=_PATTERN_TIMEOUT, concurrent=True))


def _schema_fault(schema: dict[str, Any], content: str) -> str | None:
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
        value = json.loads(_unfenced(content), parse_constant=not_json)
    except ValueError as error:
        return f"the reply is not JSON: {error}"
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    timed = jsonschema.validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]
    # An empty registry, because the default one fetches any `$ref` that it does not know.
    errors = timed(schema, registry=referencing.Registry()).iter_errors(value)
    if worst := jsonschema.exceptions.best_match(errors):
        return f"the reply does not fit the schema at {worst.json_path}: {cut(worst.message, 500)}"
    return None


def _unfenced(content: str) -> str:
    """Models like to put JSON in a Markdown code fence."""
    text = content.strip()
    if text.startswith("```") and text.endswith("```"):
        return text.partition("\n")[2].removesuffix("```")
    return text


def _quoted(text: str) -> str:
    return f'"{one_line(text, 200)}"'
