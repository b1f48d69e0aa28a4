"""A gate that waits, as a person reads it."""

import shlex

from rich.text import Text

from retinue.cli.render.output import indented, plain
from retinue.core.payloads.gates import WaitingGate
from retinue.core.records.text import one_line


def decide_command(run_id: str, gate: WaitingGate, choice: str | None = None) -> str:
    words = [run_id, gate.gate, choice or "CHOICE"]
    dashes = ["--"] if any(word.startswith("-") for word in words) else []
    return shlex.join(["retinue", "decide", *dashes, *words])


def gate_lines(run_id: str, gate: WaitingGate, *, in_full: bool) -> list[Text]:
    """Without `in_full` it is short enough for the live tree."""
    question = gate.question if in_full else one_line(gate.question, 200)
    lines = [plain(f"The gate {gate.gate} asks: {indented(question).lstrip()}", "bold yellow")]
    lines += map(plain, indented(gate.changes.text(50 if in_full else 3)).split("\n"))
    if conflicts := gate.changes.unresolved_reason():
        lines.append(plain(indented(conflicts), "red"))
    for node, reply in gate.evidence.items() if in_full else ():
        lines += [plain(f"  {node} reported:", "dim"), plain(indented(reply, 4))]
    if gate.worker_id:
        patch = ["retinue", "patch", run_id, gate.worker_id.rpartition(":")[2]]
        lines.append(plain(f"  {shlex.join(patch)}"))
    if in_full or len(gate.choices) <= 3:
        return [*lines, *(plain(f"  {decide_command(run_id, gate, c)}") for c in gate.choices)]
    return [*lines, plain(f"  {decide_command(run_id, gate)}")]
