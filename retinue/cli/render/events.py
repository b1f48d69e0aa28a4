"""A journal's entries as lines of a log."""

from retinue.core.records.ids import is_base_id, is_shared_id, lead_id
from retinue.core.records.outcome import Winner
from retinue.core.records.text import gist, one_line
from retinue.journal import entries as e
from retinue.journal.reports.steps import any_choice, command

LogFields = dict[str, object]

_CHECKED = {"patch": "output checked", "base": "base checked", "new-tests": "new tests checked"}


def event_of(entry: e.Entry, run_id: str) -> tuple[str, LogFields] | None:
    """An event's name and details. None for an entry that other entries already cover."""
    match entry:
        case e.Started():
            return "run started", {"graph": entry.graph}
        case e.Spawned() if is_base_id(entry.worker_id):
            return "checking the base", {}
        case e.Checked() if is_base_id(entry.worker_id):
            return None
        case e.Settled() if is_base_id(entry.worker_id):
            return "base checked", {
                "status": entry.status,
                "passes": entry.valid,
                "reason": entry.reason,
            }
        case e.Spawned() if is_shared_id(entry.worker_id):
            return "shared sandbox wanted", {"name": entry.node}
        case e.Settled() if is_shared_id(entry.worker_id):
            return "shared sandbox ended", {"reason": entry.reason}
        case e.Spawned():
            edge, sandbox = entry.row and entry.row.edge, entry.shared_sandbox
            return "worker spawned", {
                "node": entry.node,
                "edge": edge,
                "sandbox": sandbox,
                "task": entry.task,
            }
        case e.Routed(row=row) if row.decision:
            return "gate decided", {"gate": row.to, **dict(row.decision)}
        case e.Routed(row=row):
            event = "edge followed" if row.outcome == "delivered" else "edge not followed"
            return event, {"edge": row.edge, "reason": row.reason}
        case e.GateOpened(gate=gate):
            return "decision wanted", {
                "gate": gate.gate,
                "question": gate.question,
                "changes": gate.changes.text(5),
                "choices": ", ".join(gate.choices),
                "decide": any_choice(run_id, gate),
            }
        case e.Refused():
            return "spawn refused", {"node": entry.row.to, "reason": entry.row.reason}
        case e.Step() | e.Progress() if entry.doing:
            return "working", {"doing": entry.doing}
        case e.Turn():
            calls, tokens = " ".join(call.tool for call in entry.calls), entry.spend.tokens.total
            facts: LogFields = {"turn": entry.number, "calls": calls, "tokens": tokens}
            return "model turn", facts | {"error": entry.error}
        case e.Compacted():
            sizes: LogFields = {"before": entry.tokens_before, "after": entry.tokens_after}
            return "conversation compacted", sizes | {"summarized": entry.summary is not None}
        case e.Call():
            return "tool call", {"tool": entry.tool, "arguments": gist(entry.arguments)}
        case e.Result():
            event = "host tool called" if entry.on_host else "tool result"
            return event, {"tool": entry.tool, "call": entry.call_id, "failed": entry.is_error}
        case e.Waiting(approval=approval):
            arguments = approval.arguments
            return "approval wanted", {
                "tool": approval.tool,
                "call": approval.call_id,
                "arguments": arguments if isinstance(arguments, str) else gist(arguments),
                "approve": command("approve", run_id, approval.call_id),
            }
        case e.Ruled():
            event = "call approved" if entry.approved else "call denied"
            return event, {"call": entry.call_id, "by": entry.by, "reason": entry.reason}
        case e.Steered():
            if entry.worker_id == lead_id(run_id):
                return "lead steered", {"text": entry.text}
            return "worker steered", {"by": entry.by, "text": entry.text}
        case e.Checked():
            tests = entry.evidence and entry.evidence.tests
            facts = {"valid": entry.valid, "tests": tests and tests.headline()}
            return _CHECKED[entry.stage], facts
        case e.Settled():
            facts = {"status": entry.status, "valid": entry.valid, "reason": entry.reason}
            return "worker settled", facts | {"tokens": entry.spent and entry.spent.tokens.total}
        case e.Cancelling():
            return "cancel requested", {}
        case e.Ended(outcome=outcome):
            result = outcome and outcome.result
            word = result and ("winner" if isinstance(result, Winner) else result.reason)
            return "run ended", {"state": entry.state, "result": word, "detail": entry.detail}
    return None


def tidy(facts: LogFields) -> LogFields:
    """Drop empty values, and keep each remaining value on one line."""
    return {
        name: one_line(value, 400) if isinstance(value, str) else value
        for name, value in facts.items()
        if value not in (None, "")
    }


def line_of(entry: e.Entry, run_id: str) -> str | None:
    if (told := event_of(entry, run_id)) is None:
        return None
    facts = (f"{name}={value}" for name, value in tidy(told[1]).items())
    return " ".join([f"{entry.at.astimezone():%H:%M:%S}", f"[{entry.worker_id}]", told[0], *facts])
