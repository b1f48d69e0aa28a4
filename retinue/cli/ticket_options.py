"""The options of the ticket graph, for every command that runs or writes it."""

import inspect
from typing import Annotated, Any

import typer

from retinue.cli.options import IncludeUncommitted, Work, parameters_of, with_parameters

Ticket = dict[str, Any]  # the arguments of `TicketOptions.of`


def _parameters(
    *,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="The repository to work on.")
    ] = None,
    include_uncommitted: IncludeUncommitted = False,
    check: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Must pass on the patch. [default: the project's tests]"),
    ] = None,
    install: Annotated[
        str | None, typer.Option(metavar="CMD", help="In place of the detected install commands.")
    ] = None,
    setup: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help="Runs first in each sandbox. Repeatable."),
    ] = None,
    services: Annotated[
        list[str] | None,
        typer.Option("--service", metavar="NAME", help="Start postgres or redis. Repeatable."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER/NAME", help="[default: by the keys that are set]"),
    ] = None,
    harness: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="opencode, codex, claude-code or grok-build. [default: cli-base]"
        ),
    ] = None,
    attempts: Annotated[
        int | None,
        typer.Option(metavar="N", help="Tries to be accepted. [default: 3]", min=1, max=32),
    ] = None,
    review: Annotated[
        bool | None,
        typer.Option("--review/--no-review", help="A second agent must approve. [default: review]"),
    ] = None,
    review_model: Annotated[
        str | None, typer.Option(metavar="PROVIDER/NAME", help="[default: the coder's model]")
    ] = None,
    waive: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Accept a concern, such as no-proof. Repeatable."),
    ] = None,
) -> None:
    """Only its signature is used."""


def with_ticket_options(work: Work) -> Work:
    """Put the options in place of the command's parameter `ticket`, which gets their values."""
    added, parameters = inspect.signature(_parameters).parameters, list[inspect.Parameter]()
    for each in parameters_of(work):
        is_ticket = each.name == "ticket"
        parameters += added.values() if is_ticket else [each.replace(kind=each.KEYWORD_ONLY)]

    async def wrapper(settings: object, **values: Any) -> int | None:
        ticket = {name: values.pop(name) for name in added}
        return await work(settings, ticket=ticket, **values)

    return with_parameters(wrapper, work, parameters)


def flags_in(ticket: Ticket, *, but: tuple[str, ...] = ()) -> list[str]:
    """The options that were given, as they are typed."""
    flags = {"services": "--service", "review": "--review" if ticket["review"] else "--no-review"}
    return [
        flags.get(name, "--" + name.replace("_", "-"))
        for name, value in ticket.items()
        if name not in but and (value or (name, value) == ("review", False))
    ]
