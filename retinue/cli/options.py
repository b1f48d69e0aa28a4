"""What all commands share: their common options, and the code that runs each one."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

Work = Callable[..., Coroutine[Any, Any, int | None]]
W = TypeVar("W", bound=Work)
F = TypeVar("F", bound=Callable[..., Any])

GraphFile = Annotated[Path, typer.Argument(metavar="FILE", help="A graph, as YAML or JSON.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
App = Annotated[
    str | None,
    typer.Option(metavar="FILE_OR_MODULE", help="Register its @tool and @check functions."),
]
Backend = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Where workers run: local, docker, sbx, process, tangle, daytona, vercel, sprites,"
        " cloudflare.",
    ),
]
DriverBackend = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where a lead on an agent CLI runs.")
]
Param = Annotated[
    list[str] | None,
    typer.Option(
        "--param", metavar="NAME=VALUE", help="Set one of the graph's params. Repeatable."
    ),
]
From = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="RUN[:WORKER]", help="Continue an ended run's patch and conversation."
    ),
]
Script = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Answer every model call from this script; needs no key."),
]

Repo = Annotated[str | None, typer.Option(metavar="PATH_OR_URL", help="Overrides workspace.repo.")]

IncludeUncommitted = Annotated[
    bool, typer.Option("--include-uncommitted", help="Start from the working tree as it is.")
]

NewRunId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="The same id again resumes the run.")
]

Remote = Annotated[bool, typer.Option("--remote", help="Let a `retinue worker` host it.")]

Detach = Annotated[
    bool, typer.Option("--detach", help="Host it in the background, and return once it has begun.")
]

ModelOption = Annotated[
    str | None, typer.Option(metavar="PROVIDER/NAME", help="Use this model for every node.")
]

Patch = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the result here, as one patch.")
]
NewMaxUsd = Annotated[
    float | None, typer.Option(metavar="X", help="A new cap, which counts earlier spend too.")
]
NewMaxTokens = Annotated[int | None, typer.Option(min=1, metavar="N", help="A new cap in tokens.")]
MaxUsd = Annotated[
    float | None,
    typer.Option(
        metavar="X", help="A cap in dollars for all of the work. [default: fix 5, batch 50]"
    ),
]
MaxTokens = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="A cap in tokens for all of the work. It needs no known price."
    ),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
RunOrFile = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or an exported file.")]
Worker = Annotated[str | None, typer.Argument(metavar="[WORKER]", help="s0, lead or a full id.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here.")]
JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def command(app: typer.Typer, name: str | None = None) -> Callable[[W], W]:
    """Add an async function as a command. It gets the settings first, and may return the status.

    A command that has the parameter `detach` goes on if its terminal closes.
    """

    def add(work: W) -> W:
        def run(**values: Any) -> None:
            _run(work, values)

        _, *parameters = parameters_of(work)
        app.command(name)(with_parameters(run, work, parameters))
        return work

    return add


def parameters_of(work: Work) -> list[inspect.Parameter]:
    # Only a type checker imports `Settings`, so that help is quick.
    signature = inspect.signature(work, eval_str=True, locals={"Settings": object})
    return list(signature.parameters.values())


def with_parameters(wrapper: F, work: Work, parameters: list[inspect.Parameter]) -> F:
    """Give `wrapper` the name and help of `work`, and these parameters, for Typer to read."""
    functools.update_wrapper(wrapper, work)
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _run(work: Work, values: dict[str, Any]) -> None:
    import asyncio

    from retinue.cli.stdout import reserving_stdout
    from retinue.runtime.exits import exit_statuses

    with exit_statuses():
        from retinue.host.config.logs import configure_logs
        from retinue.host.config.settings import load_settings, warn_of_unknown_variables

        settings = load_settings()
        configure_logs(settings, own_process=True)
        warn_of_unknown_variables()
        if "detach" in values:
            from retinue.cli import background
            from retinue.host.config.home import Home

            background.prepare(Home(settings).folder("logs"), detach=values["detach"])
        # Only results go to stdout, whatever a user's module or tool prints.
        with reserving_stdout():
            status = asyncio.run(work(settings, **values))
    raise typer.Exit(status or 0)
