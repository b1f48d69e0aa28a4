"""The rounds of an issue: one run of the ticket graph, and then its retries and rebases."""

from collections import Counter
from dataclasses import replace

from temporalio import activity

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.bot import Problem, Result, Round, RoundEnd, TicketState
from retinue.core.payloads.origin import RunOrigin
from retinue.core.records.hidden_text import visible
from retinue.core.records.ids import rebase_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.text import cut
from retinue.core.records.ticket import Ticket
from retinue.core.redaction import redact
from retinue.host.config.home import Home
from retinue.jobs.batch_changes import Caps
from retinue.jobs.bot.context import BotContext
from retinue.jobs.hosting import RunWork
from retinue.jobs.retry import Branch, pin_at, plan_rebase, plan_retry
from retinue.jobs.ticket.plan import Planner, errors_about_options
from retinue.runtime.client import run_handle
from retinue.workflows.bot.activities import BEGIN_ROUND, CANCEL_ROUND, WAIT_FOR_ROUND

_MAX_DETAIL = 6_000  # bytes
_PLANNING_ATTEMPTS = 5
_ON_THE_BRANCH = "\n\nA pull request for this is open. The workspace has its changes. Keep them."


class Rounds:
    """The activities that start a round and wait for it. The runs' own hosts do the work."""

    def __init__(self, bot: BotContext) -> None:
        self._bot = bot
        self._failures: Counter[str] = Counter()  # of planning, in a row, by run

    @activity.defn(name=BEGIN_ROUND.name)
    async def begin(self, asked: Round) -> str:
        """Returns the first Temporal run id of the round."""
        bot, run_id, request = self._bot, asked.state.run_id, await self._request(asked)
        if begun := await self._begun(asked, request):
            return begun
        caps = Caps(max_usd=asked.cap, max_tokens=bot.options.max_tokens)
        caps = caps if bot.config.priced else Caps(max_tokens=max(int(asked.cap), 1))
        plan = self._next if asked.state.execution else self._first
        try:
            with errors_about_options():
                work = await plan(asked, request, caps)
        except Unavailable as error:
            await bot.clone.tip(await bot.default_branch())  # an outage of the forge is waited out
            self._failures[run_id] += 1
            if self._failures[run_id] < _PLANNING_ATTEMPTS:
                raise
            del self._failures[run_id]
            raise BadInput(str(error)) from None
        self._failures.pop(run_id, None)
        queue = bot.settings.task_queue
        await run_handle.start_run(run_id, work.graph, queue, bot.temporal, work.origin)
        if begun := await self._begun(asked, request):
            return begun
        raise Unavailable(f'the run "{run_id}" has not begun')

    @activity.defn(name=WAIT_FOR_ROUND.name)
    async def wait(self, state: TicketState) -> RoundEnd:
        run = self._bot.run(state.run_id)
        try:
            outcome = await run.outcome()
        except Unavailable as error:
            if await run.is_open():
                raise
            raise BadInput(str(error)) from None  # it has failed, so waiting would not help
        await run_handle.children_closed(run.id, run.temporal)
        return round_end(state, outcome)

    @activity.defn(name=CANCEL_ROUND.name)
    async def cancel(self, run_id: str) -> None:
        await self._bot.run(run_id).cancel()

    async def _request(self, asked: Round) -> str:
        """The words for the agent. The same round always gives the same words."""
        state, blobs = asked.state, self._bot.blobs
        parts = [(await blobs.get(each.text)).decode() for each in asked.feedback]
        if parts and state.pull and not state.unfinished:  # the task repeats every earlier request
            parts.insert(0, "All that was asked before is done and pushed. This is new:")
        if asked.head != state.head:
            lost = " Your last changes were not kept, so make them again." * state.unfinished
            parts.append(
                f"People have pushed to the pull request, up to {(asked.head or '')[:12]}. The "
                f"workspace now holds the branch as they left it. Keep their changes.{lost}"
            )
        request = "\n\n".join(parts).strip()
        while (shown := visible(request).text.strip()) != request:  # as a retry will store it
            request = shown
        return request or ("Go on with the ticket." if state.execution else "")

    async def _begun(self, asked: Round, request: str) -> str | None:
        """The round, if an earlier attempt has begun it. A person may have retried the run too."""
        state, temporal = asked.state, self._bot.temporal
        found = await run_handle.describe_run(state.run_id, temporal)
        if found is None:
            return None
        if (execution := found.raw_info.first_run_id or found.run_id) == state.execution:
            return None
        redo = (await run_handle.input_of(state.run_id, temporal))[1].redo
        if redo is None or (redo.merge if asked.onto else redo.request == request):
            return execution
        if found.close_time is None:
            raise Unavailable(f'the run "{state.run_id}" is busy with a person\'s request')
        return None

    async def _first(self, asked: Round, comments: str, caps: Caps) -> RunWork:
        """A new run. If an earlier one is gone, it has that one's spend and branch."""
        bot, state = self._bot, asked.state
        text = (await bot.blobs.get(state.text)).decode()
        text += _ON_THE_BRANCH if asked.head else ""
        text += comments and f"\n\n## Comments on the issue\n\n{comments}"
        options = replace(bot.options, **{name: cap for name, cap in vars(caps).items() if cap})
        planner = Planner(
            settings=bot.settings, options=options, host=None, codec=bot.codec, needs_key=False
        )
        plan = await planner.for_run(text)
        ticket = Ticket(text=text, title=state.title, issue=f"#{state.number}")
        graph, spent = parse_graph(plan.graph), state.spent.model_copy(update={"iterations": 0})
        origin = plan.origin or RunOrigin()
        if asked.head:
            branch = await self._branch(state.branch, asked.head)
            base = await pin_at(graph, branch.base, Home(bot.settings), bot.blobs)
            origin = RunOrigin(base=base, patch=branch.patch)
        origin = origin.model_copy(update={"ticket": ticket, "spent": spent})
        return RunWork(graph, state.run_id, origin=origin)

    async def _next(self, asked: Round, request: str, caps: Caps) -> RunWork:
        bot, run_id, branch = self._bot, asked.state.run_id, None
        if asked.head and (asked.onto or asked.head != asked.state.head):
            branch = await self._branch(asked.state.branch, asked.head)
        if asked.onto:
            plan = await plan_rebase(bot.settings, run_id, asked.onto, caps, bot.codec, branch)
        else:
            plan = await plan_retry(bot.settings, run_id, request, caps, bot.codec, branch)
        if not (isinstance(plan.work, RunWork) and plan.work.origin):
            raise BadInput(f'the run "{run_id}" has already done what this round asks')
        return plan.work

    async def _branch(self, name: str, head: str) -> Branch:
        """People may have added commits to it, or merged the default branch into it."""
        clone, default = self._bot.clone, await self._bot.default_branch()
        await clone.fetch(name)
        base = await clone.merge_base(head, await clone.fetch(default) or default)
        diff = await clone.diff(base, head)
        return Branch(base, await self._bot.blobs.put(diff) if diff else None)


def round_end(state: TicketState, outcome: Outcome) -> RoundEnd:
    result, spent = outcome.result, outcome.result.spent_total
    if isinstance(result, Winner):
        if result.out.patch is None:
            problem = Problem(stage="failed", detail="The agent changed no file.")
            return RoundEnd(spent=spent, problem=problem)
        approval = None
        if any(each.kind == "automation" for each in outcome.waivers):
            approval = "The change touches CI workflows, git hooks or instructions for agents."
        elif state.by_stranger:
            approval = "The issue's author cannot write to the repository."
        if result.worker_id == rebase_id(state.run_id):  # a clean merge of what is already pushed
            approval = None
        return RoundEnd(spent=spent, result=Result(patch=result.out.patch, approval=approval))
    if result.reason == "budget-exhausted":
        return RoundEnd(spent=spent, out_of_budget=True)
    if result.reason == "needs-input":
        problem = Problem(stage="needs-input", detail=cut(result.detail, _MAX_DETAIL))
    else:
        why = result.failure.reason if result.failure else result.detail
        problem = Problem(stage="failed", detail=cut(redact(why), _MAX_DETAIL))
    return RoundEnd(spent=spent, problem=problem)
