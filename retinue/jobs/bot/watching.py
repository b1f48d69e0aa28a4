"""Polling a repository until one of its labelled issues has changed."""

import asyncio
import hashlib
import re
from dataclasses import dataclass

from temporalio import activity

from retinue.forges.protocol import Forge, Issue, Pull
from retinue.jobs.bot.context import BRANCHES
from retinue.jobs.bot.reading import has_passed, waiting_out_refusals
from retinue.workflows.bot.activities import WATCH

_THOROUGH_EVERY = 10  # polls, since not every change moves `updated_at`
_ISSUE_BRANCH = re.compile(rf"{BRANCHES}issue-(\d+)(-\d+)?")


@dataclass
class _Known:
    outline: object  # what is read at every poll
    digest: str
    polls_left: int  # until the rest is read again


class Watcher:
    """Gives each labelled issue a digest of all that could change what it does next."""

    def __init__(self, forge: Forge, label: str, interval: float, *, merges: bool) -> None:
        self._forge, self._label, self._interval, self._merges = forge, label, interval, merges
        self._known: dict[int, _Known] = {}
        self._next_poll = 0.0

    @activity.defn(name=WATCH.name)
    async def watch(self, known: dict[int, str]) -> dict[int, str | None]:
        """The digests that differ from `known`. None for an issue that is no longer listed."""
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(max(self._next_poll - loop.time(), 0))
            try:
                with waiting_out_refusals():
                    now = await self.poll()
            finally:
                self._next_poll = loop.time() + self._interval
            numbers = sorted(now.keys() | known.keys())
            if changes := {it: now.get(it) for it in numbers if now.get(it) != known.get(it)}:
                return changes

    async def poll(self) -> dict[int, str]:
        forge = self._forge
        issues = await forge.issues(self._label)
        self._known = {
            it.number: self._known[it.number] for it in issues if it.number in self._known
        }
        if not issues:
            return {}
        tip = await forge.tip((await forge.repository()).default_branch)
        named = ((_ISSUE_BRANCH.fullmatch(pull.branch), pull) for pull in await forge.pulls())
        pulls = {int(found[1]): pull for found, pull in named if found}
        return {it.number: await self._digest(it, pulls.get(it.number), tip) for it in issues}

    async def _digest(self, issue: Issue, pull: Pull | None, tip: str) -> str:
        forge, number, known = self._forge, issue.number, self._known.get(issue.number)
        checks = await forge.checks(pull.head) if pull else []
        outline = (issue, pull, checks, tip)
        same = known is not None and known.outline == outline
        if known and same and known.polls_left:
            known.polls_left -= 1
            return known.digest
        # `updated_at` counts whole seconds, so after a change the next poll reads everything too.
        polls_left = _THOROUGH_EVERY if same else 0
        facts: list[object] = [await forge.labelling(number, self._label)]
        # With the text, since the issue must look again after each change of its status comment.
        # What it showed there, such as an open pull request, may have ended before any poll saw it.
        facts += [(each.id, each.body) for each in await forge.comments(number)]
        pull = pull and await forge.pull(pull.number)
        if pull is None:
            blockers = await forge.blockers(number)
            facts += [blockers]
            polls_left *= not blockers
        else:
            said = (*await forge.comments(pull.number), *await forge.reviews(pull.number))
            facts += [pull.head, pull.merging, checks, [(it.id, it.verdict) for it in said]]
            failed = any(each.state == "failed" for each in checks)
            # A new commit on the default branch alone is no reason to add to an issue's history.
            facts += [tip] if failed or pull.merging in ("conflict", "behind") else []
            facts += [await forge.checks(tip)] if failed else []
            # A forge refuses a merge just after that commit, so try again then, and a poll later.
            if self._merges and pull.merging == "allowed" and has_passed(checks):
                facts += [tip, same]
            polls_left *= pull.merging != "unknown"
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        self._known[number] = _Known(outline, digest, polls_left)
        return digest
