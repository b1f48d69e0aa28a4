"""What a person can do next. A report prints each step's command, and the web page has a button."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from typing import Literal

from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.status import Approval

Action = Literal[
    "decide",
    "approve",
    "deny",
    "answer",
    "retry",
    "retry-all",
    "drop",
    "add",
    "rebase",
    "apply",
    "cancel",
    "resume",
    "read",  # it changes nothing
]


@dataclass(frozen=True)
class Step:
    """`state` is what the step was offered for. Once that changes, the step has another `key`."""

    action: Action
    name: str  # of a run, a batch or an item
    command: str
    about: str
    state: object = None
    choice: str = ""  # of a gate

    @property
    def key(self) -> str:
        parts = repr((self.action, self.name, self.state, self.choice))
        return hashlib.sha256(parts.encode()).hexdigest()[:32]


def command(verb: str, *arguments: str, then: str = "") -> str:
    """`verb` may have options. `then` holds options or a placeholder, and is not quoted."""
    quoted = shlex.join(arguments)
    if not any(word.startswith("-") for word in arguments):
        return f"retinue {verb} {quoted} {then}".strip()
    options, rest = (f" {then}", "") if then.startswith("--") else ("", then)
    return f"retinue {verb}{options} -- {quoted} {rest}".strip()


def read(verb: str, about: str, *arguments: str) -> Step:
    return Step("read", arguments[0], command(verb, *arguments), about)


def decide(run_id: str, gate: WaitingGate) -> list[Step]:
    return [
        Step("decide", run_id, command("decide", run_id, gate.gate, choice), "", gate, choice)
        for choice in gate.choices
    ]


def any_choice(run_id: str, gate: WaitingGate) -> str:
    return command("decide", run_id, gate.gate, "CHOICE")


def approve_or_deny(run_id: str, approval: Approval) -> list[Step]:
    call = approval.call_id
    return [
        Step("approve", run_id, command("approve", run_id, call), "", call),
        Step("deny", run_id, command("deny --reason TEXT", run_id, call), "", call),
    ]


def answer(name: str, state: object) -> Step:
    return Step("answer", name, command("retry", name, then='"ANSWER"'), "answer it", state)


def retry(name: str, state: object, *, passed: bool = False) -> Step:
    word, about = ("REQUEST", "ask its author for a change") if passed else ("HINT", "try again")
    return Step("retry", name, command("retry", name, then=f'"{word}"'), about, state)


def cancel(name: str, state: object) -> Step:
    return Step("cancel", name, command("cancel", name), "stop it", state)


def rebase(name: str, state: object) -> Step:
    return Step("rebase", name, command("rebase", name), "move it to the newest commit", state)


def apply(name: str, source: str, state: object) -> Step:
    """`source` is the id again, or an exported file."""
    line = command("apply", source, then=f"--branch {branch_for(name)}")
    return Step("apply", name, line, "commit it on a branch; your files stay as they are", state)


def branch_for(name: str) -> str:
    return "retinue/" + (re.sub(r"\W+", "-", name).strip("-") or "result")
