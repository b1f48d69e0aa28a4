"""What `retinue show` prints of a bot, or of one of its issues."""

import shlex

from retinue.cli.render import output
from retinue.core.records.text import one_line, printable
from retinue.host.config.home import Home
from retinue.journal.reports.issues import IssueReport
from retinue.journal.reports.text import cost
from retinue.runtime.client.bots import BotHandle
from retinue.runtime.client.waiting import waiting_of


async def print_bot(bot: BotHandle, home: Home, as_json: bool) -> None:
    config, issues, is_open = bot.config, await bot.issues(), await bot.is_open()
    waiting = await waiting_of(bot.id, home, bot.temporal)
    if as_json:
        listed = [each.model_dump(mode="json") for each in issues]
        output.print_json({"id": bot.id, "open": is_open, "issues": listed})
        return
    if bot.id != config.id:
        output.print_lines(*(line for each in issues for line in _in_full(each)))
    else:
        state = f'watches {config.url} for the label "{config.label}"' if is_open else "has ended"
        header = ("issue", "title", "cost", "state")
        rows = [(it.id, one_line(it.title, 40), cost(it.spent), it.sentence) for it in issues]
        output.print_lines(f"The bot {state}.", *(output.columns([header, *rows]) if rows else ()))
    if waiting:
        output.print_lines(output.plain(waiting.message, "yellow"))


def _in_full(issue: IssueReport) -> list[str]:
    lines = [one_line(issue.title, 200), issue.url, issue.sentence, printable(issue.detail)]
    if issue.run_id:
        lines += [
            f"Spent: {cost(issue.spent)}",
            f"Its run: retinue show {shlex.quote(issue.run_id)}",
        ]
    return list(filter(None, lines))
