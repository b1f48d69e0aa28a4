"""`retinue bot`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    DriverBackend,
    Remote,
    Script,
    command,
)
from retinue.cli.ticket_options import Ticket, with_ticket_options

if TYPE_CHECKING:
    from retinue.cli.signals import Signals
    from retinue.core.payloads.bot import BotConfig
    from retinue.host.config.settings import Settings
    from retinue.jobs.bot.hosting import BotOptions
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.ticket.options import TicketOptions

app = typer.Typer()


@command(app)
@with_ticket_options
async def bot(
    settings: Settings,
    url: Annotated[str, typer.Argument(metavar="URL", help="The repository's web address.")],
    ticket: Ticket,
    forge: Annotated[
        str | None, typer.Option(metavar="github|gitea", help="[default: by the address and token]")
    ] = None,
    label: Annotated[
        str, typer.Option(metavar="NAME", help="Work on the issues that have this label.")
    ] = "retinue",
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="Between polls.")] = 60,
    max_usd: Annotated[
        float | None, typer.Option(metavar="X", help="A cap for each issue. [default: 5]")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="A cap in tokens for each issue.")
    ] = None,
    max_usd_per_day: Annotated[
        float | None, typer.Option(metavar="X", help="A cap for all issues. [default: 50]")
    ] = None,
    max_rounds: Annotated[
        int, typer.Option(metavar="N", help="Rounds of feedback before it waits for a person.")
    ] = 10,
    merge: Annotated[
        bool, typer.Option("--merge", help="Merge when CI has passed and the forge allows it.")
    ] = False,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
    detach: Detach = False,
) -> int:
    """Turn a repository's labelled issues into pull requests. Answer their CI and reviews.

    It needs GITHUB_TOKEN, GH_TOKEN or GITEA_TOKEN. Ctrl-C stops only this process, and the same
    command goes on from there.
    """
    from retinue.jobs.bot.hosting import BotOptions
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.ticket.options import TicketOptions

    options = BotOptions(
        url=url,
        forge=forge,
        label=label,
        interval=interval,
        max_usd_per_day=max_usd_per_day,
        max_rounds=max_rounds,
        merge=merge,
        remote=remote,
    )
    graph = TicketOptions.of(**ticket, max_usd=max_usd, max_tokens=max_tokens)
    saved = SavedOptions.of(app, backend, driver_backend, script, None)
    return await serve_bot(settings, options, graph, saved)


async def resume_bot(
    settings: Settings, config: BotConfig, given: SavedOptions, signals: Signals, *, has_caps: bool
) -> int:
    from retinue.core.errors import BadInput
    from retinue.host.config.home import Home
    from retinue.jobs.bot.hosting import BotOptions
    from retinue.jobs.saved_options import SavedOptionsStore
    from retinue.jobs.ticket.options import TicketOptions

    if has_caps:
        raise BadInput(f"to change a bot's caps, give them to `retinue bot {config.url}`")
    saved = given.over(SavedOptionsStore(Home(settings)).of(config.id))
    ticket = TicketOptions.of(**config.ticket)
    return await serve_bot(settings, BotOptions.of(config), ticket, saved, signals)


async def serve_bot(
    settings: Settings,
    options: BotOptions,
    ticket: TicketOptions,
    saved: SavedOptions,
    resuming: Signals | None = None,
) -> int:
    """Host the bot until a signal comes, or it is cancelled. `resume` may host other work too."""
    import os
    import shlex

    from retinue.cli import background
    from retinue.cli.render.fix import PlanPrinter
    from retinue.cli.render.output import print_lines
    from retinue.cli.signals import Signals
    from retinue.host.config.home import Home
    from retinue.jobs.bot.hosting import hosting_bot
    from retinue.jobs.saved_options import SavedOptionsStore

    if options.remote:
        saved.refuse_for_remote()
    printer, needs_key = PlanPrinter(to_stderr=False), not saved.script
    signals, resumes = resuming or Signals(), resuming is not None
    async with (
        saved.options(settings) as host,
        hosting_bot(
            settings, options, ticket, host, needs_key=needs_key, resumes=resumes, observer=printer
        ) as bot,
    ):
        config, name = bot.config, shlex.quote(bot.config.id)
        SavedOptionsStore(Home(settings)).keep(saved.model_copy(update={"run_id": config.id}))
        signals.listen()
        print_lines(
            f"{'Spending caps':14}{config.in_words(config.issue_cap)} an issue, "
            f"{config.in_words(config.day_cap)} a day",
            "",
            f'Watching {config.url} for the label "{config.label}", as {bot.account}.',
            f"To see its issues: retinue show {name}",
            f"To end it: retinue cancel {name}",
        )
        if background.must_detach():
            file = background.log_file()
            print_lines(f"It goes on in the background (process {os.getpid()}, log {file}).")
            signals.any_detached = True
        signals.count_start()
        if await signals.until_any(bot.wait()):
            print_lines("The bot was cancelled.")
        else:
            print_lines(f"Its issues are left as they are. To go on: retinue resume {name}")
    return 0
