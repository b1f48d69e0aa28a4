"""A batch as a table of its items."""

from collections import Counter

from rich.text import Text

from retinue.cli.render.output import columns, indented, plain, spend_in_words
from retinue.core.budget.account import in_words
from retinue.core.records.text import cut, one_line
from retinue.journal.batch_view import BatchView, ItemView

_STYLES = {
    "landed": "green",
    "passed": "green",
    "failed": "red",
    "blocked": "yellow",
    "skipped": "yellow",
    "waiting": "dim",
}
_FIRST = ("running", "queued", "merged", "failed")  # when the screen has no room for all


def headline(view: BatchView, items: list[ItemView]) -> Text:
    counts = Counter[str](each.state.stage for each in items)
    good = "landed" if view.progress.merge else "passed"
    others = "".join(f", {count} {stage}" for stage, count in counts.items() if stage != good)
    style = "" if not view.ended else "green" if counts[good] == len(items) else "red"
    return plain(f"{counts[good]} of {len(items)} {good}{others}", f"bold {style}".strip())


def table(items: list[ItemView], *, reasons: bool) -> list[Text]:
    cells = [
        (
            each.item.id,
            each.state.stage,
            str(len(each.state.run_ids) or "-"),
            spend_in_words(each.state.spent) if each.state.spent.tokens.total else "-",
            one_line(each.item.task.partition("\n")[0], 60),
        )
        for each in items
    ]
    header, *rows = columns([("item", "status", "runs", "spent", "task"), *cells])
    lines = [plain(f"  {header}", "dim")]
    for each, row in zip(items, rows, strict=True):
        lines.append(plain(f"  {row}", _STYLES.get(each.state.stage, "")))
        if reasons and each.state.reason:
            lines.append(plain(indented(cut(each.state.reason, 600), 4), "dim"))
    return lines


def spend_line(view: BatchView) -> str:
    caps = " and ".join(in_words(channel, cap) for channel, cap in view.progress.caps.items())
    return f"Spent: {spend_in_words(view.progress.spent)}" + (f", of at most {caps}" * bool(caps))


def screen(view: BatchView, width: int, height: int) -> list[Text]:
    """The live view."""
    items, room = view.items(), max(height - 4, 1)
    shown = items
    if len(items) > room:
        urgent = sorted(items, key=lambda each: each.state.stage not in _FIRST)[:room]
        shown = sorted(urgent, key=lambda each: each.state.index)
    more = [plain(f"  and {len(items) - room} more", "dim")] if len(items) > room else []
    lines = [headline(view, items), *table(shown, reasons=False), *more, plain(spend_line(view))]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines
