"""A run as one screen: the lead and its workers, calls that wait for a person, and the budget."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from rich.text import Text

from retinue.cli.render.output import indented, plain
from retinue.core.payloads.status import Approval
from retinue.core.records.text import one_line
from retinue.journal.reports import steps
from retinue.journal.reports.attempts import status_of
from retinue.journal.reports.text import duration
from retinue.journal.view import Agent, View

_BAR = 20
_APPROVALS = 2  # on one screen; `retinue show` has them all
# By status, in the order in which workers get room on a full screen.
_MARKS = {
    "waiting": ("?", "yellow"),
    "asked": ("?", "yellow"),
    "passed": ("✓", "green"),
    "approved": ("✓", "green"),
    "done": ("✓", "green"),
    "running": ("●", "cyan"),
    "down": ("!", "red"),
    "rejected": ("✗", "red"),
    "gave up": ("✗", "red"),
    "failed": ("✗", "red"),
    "cancelled": ("-", "dim"),
}


def draw(view: View, width: int, height: int, *, approvals: bool = True) -> list[Text]:
    """At most `height` lines. Only the commands are longer than `width`, so they can be copied."""
    seconds = view.seconds(datetime.now(UTC))
    state = "cancelling" if view.cancelling and not view.ended else view.state
    graph = view.started.graph if view.started else ""
    head = Text.assemble((one_line(view.run_id, 200), "bold"), f"  {graph}  ", (state, "cyan"))
    asks = [*_approvals(view, width), *_gates(view)] if approvals else []
    others = [*map(_base_check, view.base_checks.values()), *shared_sandboxes(view)]
    bars = [*others, Text(), *_bars(view, seconds)]
    wrapped = sum(line.cell_len // width for line in asks)
    agents = _agents(view, max(height - len(asks) - wrapped - len(bars) - 2, 1))
    for line in (head, *agents, *bars):
        line.truncate(width, overflow="ellipsis")
    return [head, *agents, *bars, *asks]


def _agents(view: View, room: int) -> list[Text]:
    waiting = {approval.worker_id: approval for approval in view.approvals}
    workers = list(view.workers.values())
    states = {each.worker_id: status_of(each, view)[0] for each in workers}
    shown, rest = workers, ""
    if len(workers) > room:
        urgency = list(_MARKS)
        ranked = sorted(workers, key=lambda each: urgency.index(states[each.worker_id]))
        left_out = Counter(states[each.worker_id] for each in ranked[room - 1 :])
        kept = {each.worker_id for each in ranked[: room - 1]}
        shown = [each for each in workers if each.worker_id in kept]
        counts = ", ".join(f"{count} {state}" for state, count in left_out.items())
        rest = f"└─ and {left_out.total()} more: {counts}"
    names = [f"{view.short(each.worker_id)} {_name(each)}" for each in shown]
    pad = max(map(len, names), default=0)
    lead = f"{'flow' if view.is_flow else one_line(view.lead.node, 16):<{pad + 5}}"
    tokens = " " * 13 if view.is_flow else _tokens(view.lead)
    lines = [Text.assemble((lead, "bold"), tokens, _lead_doing(view, waiting))]
    for worker, name in zip(shown, names, strict=True):
        state = states[worker.worker_id]
        mark, style = _MARKS[state]
        branch = "└─ " if worker is shown[-1] and not rest else "├─ "
        doing = _doing(worker, state, waiting.get(worker.worker_id))
        doing_style = "" if state == "running" else style
        parts = (branch, "dim"), (mark, style), f" {name:<{pad}}", _tokens(worker)
        lines.append(Text.assemble(*parts, (doing, doing_style)))
    return [*lines, Text(rest, "dim")] if rest else lines


def _name(worker: Agent) -> str:
    index = worker.row.map.index if worker.row and worker.row.map else None
    return one_line(worker.node, 16) + ("" if index is None else f"[{index}]")


def _base_check(check: Agent) -> Text:
    settled, doing = check.settled, check.doing
    if settled and settled.valid:
        doing = "passes"
    elif settled:
        doing = f"{'fails' if settled.status == 'done' else settled.status}: {settled.reason}"
    return Text(f"check on the base: {one_line(doing, 300)}", "dim")


def shared_sandboxes(view: View) -> Iterator[Text]:
    for name, owner in {each.node: each for each in view.shared_sandboxes.values()}.items():
        agents = (view.lead, *view.workers.values())
        users = ", ".join(view.short(it.worker_id) for it in agents if it.shared_sandbox == name)
        log = f"its log: {view.short(owner.worker_id)}"
        yield Text(one_line(f"shared sandbox {name} ({log}): {users}", 300), "dim")


def _doing(agent: Agent, state: str, approval: Approval | None) -> str:
    if approval:
        return f"waits for approval of {one_line(approval.tool)}"
    if state == "running":
        return one_line(agent.doing, 300)
    if state == "done" and agent.settled and agent.settled.output:
        return f"done: {one_line(agent.settled.output.content, 300)}"  # it may have had no check
    reason = agent.settled and agent.settled.reason
    return f"{state}: {one_line(reason, 300)}" if reason else state


def _lead_doing(view: View, waiting: dict[str, Approval]) -> str:
    if view.ended:
        return ""
    if view.gates:
        return f"waits for a decision at {', '.join(gate.gate for gate in view.gates)}"
    if (count := len(view.at_work)) and view.lead.worker_id not in waiting:
        return f"waits for {count} worker{'s' * (count > 1)}"
    return _doing(view.lead, "running", waiting.get(view.lead.worker_id))


def _tokens(agent: Agent) -> tuple[str, str]:
    count = agent.spent.tokens.total
    amount = f"{count / 1e6:.1f}M" if count >= 999_950 else f"{count / 1e3:.1f}k"
    return f" {amount if count >= 1000 else count:>6} tok  ", "dim"


def _bars(view: View, seconds: float) -> Iterator[Text]:
    if view.started is None:
        return
    budget, spent = view.started.budget, view.spent
    limit = budget.deadline_ms and budget.deadline_ms / 1000
    gauges: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        ("tokens", spent.tokens.total, budget.max_tokens, "{:,}".format),
        ("cost", spent.usd, budget.max_usd, "${:,.4f}".format),
        ("spawns", spent.iterations, budget.max_iterations, str),
        ("time", seconds, limit, duration),
    ]
    for name, used, cap, words in gauges:
        if used is not None and cap:
            full = min(round(_BAR * used / cap), _BAR)
            bar = ("█" * full, "red" if used >= 0.9 * cap else "cyan"), ("░" * (_BAR - full), "dim")
            yield Text.assemble(f"{name:<7}", *bar, f" {words(used)} of {words(cap)}")
        elif used:
            yield Text(f"{name:<7}{words(used)}")


def _gates(view: View) -> Iterator[Text]:
    for gate in view.gates[:_APPROVALS]:
        yield Text()
        yield plain(f"The gate {gate.gate} asks: {one_line(gate.question, 200)}", "bold yellow")
        yield from map(plain, indented(gate.changes.text(3)).split("\n"))
        commands = [step.command for step in steps.decide(view.run_id, gate)]
        commands = commands if len(commands) <= 3 else [steps.any_choice(view.run_id, gate)]
        yield from (plain(f"  {it}") for it in (steps.command("show", view.run_id), *commands))


def _approvals(view: View, width: int) -> Iterator[Text]:
    pending = view.approvals
    if pending:
        show = steps.command("show", view.run_id)
        yield Text()
        yield Text(f"{len(pending)} waiting for approval. Read in full: {show}", "bold yellow")
    for approval in pending[:_APPROVALS]:
        arguments = approval.arguments
        shown = arguments if isinstance(arguments, str) else f"({arguments.size:,} bytes)"
        asked = one_line(f"{view.short(approval.worker_id)}: {approval.tool} {shown}", width)
        line = Text(asked, "yellow")
        line.truncate(width, overflow="ellipsis")
        yield line
        yield from (Text(f"  {it.command}") for it in steps.approve_or_deny(view.run_id, approval))
