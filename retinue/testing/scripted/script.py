"""A script written as data: agents, each known by its requests, and their turns."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from retinue.core.errors import BadInput
from retinue.core.records.record import Record
from retinue.core.user_files import BadFile, decode, read_bytes
from retinue.testing.scripted.exchange import Call, Refusal, Reply, Request
from retinue.testing.scripted.tool_names import offered_name

SIDE_REPLY = Reply("Scripted session")

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_][\w.-]*)\s*\}\}")
_KNOWN = re.compile(r"task|command|results?(\.[\w-]+)*")
_MAX_BYTES = 16 << 20


class _Part(Record):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _When(_Part):
    system: str = ""
    task: str = ""
    tool: str | None = None
    model: str | None = None

    def holds(self, request: Request) -> bool:
        return (
            self.system in request.system
            and self.task in request.task
            and self.model in (None, request.model)
            and (self.tool is None or offered_name(self.tool, request.tools) is not None)
        )


class _Call(_Part):
    tool: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)


class _Turn(_Part):
    say: str = ""
    call: _Call | None = None
    calls: tuple[_Call, ...] = ()

    @property
    def all_calls(self) -> tuple[_Call, ...]:
        return (self.call, *self.calls) if self.call else self.calls


class _Agent(_Part):
    when: _When = Field(default_factory=_When)
    turns: list[_Turn] = Field(min_length=1)


class Script:
    """Checks a script when it is made, and answers requests from it when called."""

    def __init__(self, source: object) -> None:
        self._name = "the script"
        if isinstance(source, str | os.PathLike):
            self._name = f"the script {os.fspath(source)}"
            source = self._load(Path(source))
        if not isinstance(source, list | tuple) or not source:
            raise BadInput(f'{self._name} must be a list of agents, each with "when" and "turns"')
        try:
            self._agents = TypeAdapter(list[_Agent]).validate_python(source)
        except ValidationError as error:
            problems = [f"{_path(problem['loc'])}: {_rule(problem)}" for problem in error.errors()]
        else:
            problems = [
                f"[{a}].turns[{t}]: {problem}"
                for a, agent in enumerate(self._agents)
                for t, turn in enumerate(agent.turns)
                for problem in _problems(turn)
            ]
        if problems:
            raise BadInput("\n  ".join([f"{self._name} is not valid:", *problems[:20]]))

    def __call__(self, request: Request) -> Reply:
        agent = next((agent for agent in self._agents if agent.when.holds(request)), None)
        turn = agent.turns[request.turn] if agent and request.turn < len(agent.turns) else None
        if not request.tools and (agent is None or (turn and turn.all_calls)):
            return SIDE_REPLY  # every agent has tools, so a CLI is asking for something of its own
        if agent is None:
            raise Refusal(
                f'no "when" in {self._name} matches the agent with the task '
                f"{request.task[:200]!r} and the tools {', '.join(request.tools)}"
            )
        if turn is None:
            raise Refusal(
                f"{self._name} has run out: agent [{self._agents.index(agent)}] was asked for turn "
                f"{request.turn + 1} and has {len(agent.turns)}; add a turn"
            )

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: _value(found[1], request), text)

        calls = [Call(call.tool, _map_text(call.arguments, fill)) for call in turn.all_calls]
        return Reply(fill(turn.say), calls)

    def _load(self, path: Path) -> Any:
        from retinue.core.yaml_files import read_yaml

        try:
            return read_yaml(decode(read_bytes(path, _MAX_BYTES)), _MAX_BYTES)
        except OSError as error:
            raise BadInput(f"cannot read {self._name}: {error.strerror}") from None
        except BadFile as problem:
            raise BadInput(f"{self._name} {problem}") from None


def _problems(turn: _Turn) -> list[str]:
    if not (turn.say or turn.all_calls):
        return ['a turn needs "say", "call" or "calls"']
    return [
        f"{{{{{name}}}}} is unknown; use task, command, result, results or result.FIELD"
        for name in _PLACEHOLDER.findall(json.dumps(turn.model_dump()))
        if not _KNOWN.fullmatch(name)
    ]


def _path(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)


def _rule(problem: Any) -> str:
    if problem["type"] == "extra_forbidden":
        parts: tuple[type[_Part], ...] = (_Agent, _When, _Turn, _Call)
        keys = "; ".join(f"{p.__name__[1:].lower()}: {', '.join(p.model_fields)}" for p in parts)
        return f"this key is unknown here (the keys of {keys})"
    if problem["type"] == "model_type":
        return "this must be a mapping"
    return str(problem["msg"])


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _value(placeholder: str, request: Request) -> str:
    name, *steps = placeholder.split(".")
    if name == "task":
        return request.task
    if name == "command":
        return _command(request.task)
    if name == "results" and not steps:
        return "\n".join(request.results)
    try:
        value: Any = request.results if name == "results" else request.results[-1]
        for step in steps:
            value = json.loads(value) if isinstance(value, str) else value
            value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError, ValueError):
        raise Refusal(
            f"the script uses {{{{{placeholder}}}}}, which is not in the last turn's results: "
            f"{str(request.results)[:400]}"
        ) from None
    return value if isinstance(value, str) else json.dumps(value)


def _command(task: str) -> str:
    found = re.search(r"\b[Rr]un:?\s+`([^`]+)`", task) or re.search(r"`([^`]+)`", task)
    if not found:
        raise Refusal("the script uses {{command}}, but the task has no command in backticks")
    return found[1]
