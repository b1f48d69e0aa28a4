"""Starting or resuming a repository's bot, once its token, label and options are known to work."""

import asyncio
import math
import os
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from retinue.activities.run import deployment_config, notify
from retinue.core.budget.defaults import BATCH_TOKENS, BATCH_USD, TICKET_USD
from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.bot import (
    BOT_QUEUES,
    BOT_WORKFLOW,
    CONFIG_MEMO,
    RUNS_QUEUE,
    BotConfig,
    BotState,
)
from retinue.core.records.ids import check_run_id
from retinue.forges.address import Address, token_in
from retinue.forges.api import BadToken, NoAccess, Refused, Token
from retinue.forges.gitea import Gitea
from retinue.forges.github import GitHub
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.bot.clone import Clone
from retinue.jobs.bot.context import BRANCHES, BotContext
from retinue.jobs.bot.reading import Reader
from retinue.jobs.bot.rounds import Rounds
from retinue.jobs.bot.watching import Watcher
from retinue.jobs.bot.writing import Writer
from retinue.jobs.fix import FixArguments, planner_for
from retinue.jobs.hosting import warn_if_no_host
from retinue.jobs.ticket.graph import Job
from retinue.jobs.ticket.options import TicketOptions, name_of
from retinue.jobs.ticket.plan import PlanObserver, errors_about_options
from retinue.models.connections import new_http_client
from retinue.models.resolution import resolve_model
from retinue.repo.workspaces.remote import using_token
from retinue.runtime.client.bots import BotHandle
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.leases import has_live_owner, hold
from retinue.runtime.options import HostOptions
from retinue.workflows.bot.bot import Bot
from retinue.workflows.bot.ticket import Ticket
from retinue.workflows.common.activity_runner import TASK_TIMEOUT

_LAST_STEP_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class BotOptions:
    """The options of `retinue bot`, beside those of the ticket graph."""

    url: str
    forge: str | None = None
    label: str = "retinue"
    interval: float = 60
    max_usd_per_day: float | None = None
    max_rounds: int = 10
    merge: bool = False
    remote: bool = False

    def __post_init__(self) -> None:
        for name in ("interval", "max_usd_per_day", "max_rounds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise BadInput(f"--{name.replace('_', '-')} is {value:g}, but must be above 0")
        if not self.label.strip() or "," in self.label:
            raise BadInput("--label must be the name of one label, with no comma")

    @classmethod
    def of(cls, config: BotConfig) -> "BotOptions":
        """Those that a bot last ran with."""
        kept = {"url", "forge", "label", "interval", "max_rounds", "merge", "remote"}
        day_cap = config.day_cap if config.priced else None
        return cls(**config.model_dump(include=kept, by_alias=False), max_usd_per_day=day_cap)


@dataclass(frozen=True)
class HostedBot:
    config: BotConfig
    account: str
    wait: Callable[[], Awaitable[None]]  # returns once the bot was cancelled


async def run_bot(
    url: str,
    *,
    token: Token | None = None,
    forge: str | None = None,
    label: str = "retinue",
    interval: float = 60,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    max_usd_per_day: float | None = None,
    max_rounds: int = 10,
    merge: bool = False,
    **arguments: Unpack[FixArguments],
) -> None:
    """Do what `retinue bot` does, until the bot is cancelled. It takes the arguments of `fix`.

    `token` may be a function, plain or async, which is called before each request. Cancelling this
    call only stops the host, and the next call goes on.
    """
    planner, host = planner_for(arguments, max_usd=max_usd, max_tokens=max_tokens)
    options = BotOptions(
        url=url,
        forge=forge,
        label=label,
        interval=interval,
        max_usd_per_day=max_usd_per_day,
        max_rounds=max_rounds,
        merge=merge,
    )
    async with hosting_bot(planner.settings, options, planner.options, host, token=token) as bot:
        await bot.wait()


@asynccontextmanager
async def hosting_bot(
    settings: Settings,
    options: BotOptions,
    ticket: TicketOptions,
    host: HostOptions,
    *,
    token: Token | None = None,
    needs_key: bool = True,
    resumes: bool = False,
    observer: PlanObserver | None = None,
) -> AsyncIterator[HostedBot]:
    """Host the bot in this process. Leaving leaves it and its issues to be resumed.

    A bot that was cancelled while it had no host ends first. Unless it `resumes`, a new one starts.
    """
    address = Address.of(options.url)
    check_run_id(f"{address.id}/issue-{10**12}")
    if ticket.repo or ticket.include_uncommitted:
        raise BadInput(
            "the bot works on the default branch at its URL; leave out --repo and "
            "--include-uncommitted"
        )
    kind, name = address.kind(options.forge, os.environ), re.sub(r"[^\w.-]", "+", address.id)
    token, queue = token or token_in(os.environ, kind), BOT_QUEUES + name
    if has_live_owner(lease := Home(settings).folder("leases") / queue):
        raise BadInput(
            f"another process of this machine hosts the bot for {address.url}. Stop that process "
            f"first, or end the bot with: retinue cancel {shlex.quote(address.id)}"
        )
    model = ticket.coder_model(settings, needs_key=needs_key, remote=options.remote)
    graph_options = replace(ticket, repo=address.clone_url, model=name_of(model))
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(new_http_client())
        forge = (GitHub if kind == "github" else Gitea)(http, address, token)
        stack.enter_context(using_token(address.clone_url, forge.api.token))
        clone = Clone(Home(settings).folder("clones") / f"{name}.git", address.clone_url)
        me = await _check_access(forge, clone, address, options.label)
        # A queue with a fixed name, so that the next host finds the runs, even with --remote.
        host = replace(host, task_queue=host.task_queue or queue + RUNS_QUEUE)
        if not options.remote:
            settings = settings.model_copy(update={"task_queue": host.task_queue})
        launcher = RunLauncher(host)
        with errors_about_options():
            job, found = await graph_options.new_job("An issue", model)
            caps = await _caps(job, options)
            if not options.remote:
                await launcher.validate(parse_graph(job.graph()))
        (observer or PlanObserver()).found(replace(job, task=""), found.guesses, found.left_out)
        await stack.enter_async_context(launcher)
        config = BotConfig(
            id=address.id,
            url=address.url,
            forge=kind,
            label=options.label.strip(),
            interval=options.interval,
            merge=options.merge,
            max_rounds=options.max_rounds,
            remote=options.remote,
            ticket=asdict(ticket),
            terms=deployment_config(launcher.context),
            **caps,
        )
        bot = BotContext(
            config=config,
            options=graph_options,
            settings=settings,
            codec=host.codec,
            temporal=launcher.temporal,
            blobs=launcher.context.blobs,
            forge=forge,
            clone=clone,
            me=me,
        )
        if not (is_ending := await _is_ending(bot)):
            await _start(bot, queue)
        launcher.lifecycle.in_background(hold(lease, None, lambda: None))
        launcher.lifecycle.poll_own_queue(queue, (Bot, Ticket), _activities(bot))
        if is_ending and not resumes:
            await launcher.lifecycle.while_polling(_ended(bot))
            await _start(bot, queue)
        if options.remote:
            await warn_if_no_host(bot.temporal, settings.task_queue)
        yield HostedBot(config, me, lambda: launcher.lifecycle.while_polling(_ended(bot)))


async def _check_access(forge: GitHub | Gitea, clone: Clone, address: Address, label: str) -> str:
    """Returns the token's account. The error names everything that is missing."""
    try:
        me, repository = await forge.me(), await forge.repository()
    except BadToken as error:
        raise BadInput(str(error)) from None
    except (NoAccess, Refused) as error:
        raise BadInput(
            f"the token cannot read its own account or the repository {address.url}. Check the "
            f"address, --forge, and the token's rights. {error}"
        ) from None
    if repository.name.lower() != f"{address.owner}/{address.name}".lower():
        raise BadInput(f"the repository is now {address.site}/{repository.name}; give that address")
    if repository.archived:
        raise BadInput(f"{address.url} is archived, so nothing can be written to it")
    if (tip := await clone.fetch(repository.default_branch)) is None:
        raise BadInput(f"{address.url} has no commit on its default branch yet")
    missing = await forge.missing_rights()
    try:
        await clone.push(tip, f"{BRANCHES}test-of-rights", dry_run=True)
    except BadInput:
        missing.append("the right to push (write access to the repository's contents)")
    problems = [f"the token of {me} lacks {'; '.join(missing)}"] if missing else []
    with suppress(Refused):  # then a right is missing
        labels = await forge.labels()
        if label.strip().lower() not in map(str.lower, labels):
            problems.append(
                f'{address.url} has no label "{label}"; create it, or name another with --label.'
                f"{nearest(label, labels)}"
            )
    if problems:
        raise BadInput("\n".join(problems))
    return me


async def _caps(job: Job, options: BotOptions) -> dict[str, Any]:
    models = filter(None, (job.model, job.review_model))
    unpriced = [it.default for it in models if (await resolve_model(it, None)).rates is None]
    if not unpriced:
        issue_cap, day_cap = job.budget.get("maxUsd", TICKET_USD), options.max_usd_per_day
        return {"priced": True, "issue_cap": issue_cap, "day_cap": day_cap or BATCH_USD}
    if options.max_usd_per_day:
        raise BadInput(
            f'--max-usd-per-day cannot hold, since "{unpriced[0]}" has no known price. Leave it '
            f"out, and a day may use {BATCH_TOKENS:,} tokens"
        )
    return {"priced": False, "issue_cap": job.budget["maxTokens"], "day_cap": BATCH_TOKENS}


def _activities(bot: BotContext) -> list[Callable[..., Any]]:
    watcher = Watcher(bot.forge, bot.config.label, bot.config.interval, merges=bot.config.merge)
    reader, rounds, writer = Reader(bot), Rounds(bot), Writer(bot)
    return [
        *(watcher.watch, reader.admit, reader.read_issue),
        *(rounds.begin, rounds.wait, rounds.cancel),
        *(writer.publish, writer.show_status, writer.merge, notify),
    ]


async def _is_ending(bot: BotContext) -> bool:
    found = await describe_workflow(bot.config.id, bot.temporal)
    if found is None or found.close_time or found.workflow_type != BOT_WORKFLOW:
        return False
    return found.raw_description.workflow_extended_info.cancel_requested


async def _start(bot: BotContext, queue: str) -> None:
    """Start the bot's workflow, or give the open one this host's options."""
    client, state = bot.temporal.client, BotState(config=bot.config)
    if found := await describe_workflow(state.config.id, bot.temporal):
        if found.workflow_type != BOT_WORKFLOW:
            raise BadInput(f'the bot\'s id "{found.id}" is taken by a run; delete that run')
        if found.status == WorkflowExecutionStatus.COMPLETED:
            earlier = client.get_workflow_handle(found.id, result_type=BotState)
            state.day = (await earlier.result()).day
    await client.start_workflow(
        BOT_WORKFLOW,
        state,
        id=bot.config.id,
        task_queue=queue,
        task_timeout=TASK_TIMEOUT,
        memo={CONFIG_MEMO: bot.config},
        start_signal="configure",
        start_signal_args=[bot.config],
    )


async def _ended(bot: BotContext) -> None:
    client = bot.temporal.client
    await BotHandle(bot.config.id, bot.temporal, bot.blobs, bot.config).outcome()
    # An issue's workflow has one step left after it has told the bot of its end.
    query = f"WorkflowId STARTS_WITH '{bot.config.id}#' AND ExecutionStatus = 'Running'"
    with suppress(TimeoutError, RPCError):
        async with asyncio.timeout(_LAST_STEP_SECONDS):
            async for each in client.list_workflows(query):
                await client.get_workflow_handle(each.id).result()
