"""GitHub, and GitHub Enterprise Server."""

import re
from datetime import datetime
from typing import Any, ClassVar, Literal
from urllib.parse import quote

import httpx

from retinue.core.errors import Unavailable
from retinue.forges.address import Address
from retinue.forges.api import Api, Refused, Token
from retinue.forges.common import CommonForge, Json, check_of, comment_of, login_of, open_numbers
from retinue.forges.protocol import Check, Comment, Issue, Labelling, Pull

BETWEEN_WRITES = 1.0  # seconds, as GitHub asks

# Every supported Enterprise Server has this version.
_HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
_EDITED = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""
_VERDICTS = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes-requested",
    "DISMISSED": "dismissed",
}
_MERGING = {
    **dict.fromkeys(("clean", "has_hooks", "unstable"), "allowed"),
    **dict.fromkeys(("blocked", "draft"), "blocked"),
    "behind": "behind",
    "dirty": "conflict",
}
_CONCLUSIONS: dict[str | None, Literal["passed", "failed", "running", "skipped"]] = {
    None: "running",
    "success": "passed",
    "neutral": "skipped",
    "skipped": "skipped",
    "failure": "failed",
    "timed_out": "failed",
    "startup_failure": "failed",
}


class GitHub(CommonForge):
    """A `Forge` on GitHub's REST API. Two facts are only in its GraphQL API."""

    PAGE: ClassVar = {"per_page": 100}

    def __init__(self, http: httpx.AsyncClient, address: Address, token: Token) -> None:
        host = httpx.URL(address.site).host
        rest, self._graphql = f"{address.site}/api/v3", f"{address.site}/api/graphql"
        if host == "github.com" or host.endswith(".ghe.com"):
            rest, self._graphql = f"https://api.{host}", f"https://api.{host}/graphql"
        base = f"{rest}/repos/{address.owner}/{address.name}"
        super().__init__(Api(http, base, token, headers=_HEADERS, between_writes=BETWEEN_WRITES))
        self._address = address
        self._reads_check_runs = True

    async def me(self) -> str:
        """REST has no answer for an App's token."""
        return str((await self._query("query { viewer { login } }"))["viewer"]["login"])

    async def missing_rights(self) -> list[str]:
        missing = []
        if await self._forbids("PATCH", "/issues/comments/0"):
            missing.append("Issues (write)")
        if await self._forbids("PATCH", "/pulls/0"):
            missing.append("Pull requests (write)")
        try:
            await self.checks(await self.tip((await self.repository()).default_branch))
        except Refused:
            missing.append("Contents, Commit statuses and Actions (read)")
        return missing

    async def can_write(self, user: str) -> bool:
        path = f"/collaborators/{quote(user, safe='')}/permission"
        found: Any = await self.api.find(path) if user else None
        return bool(found) and found["permission"] in ("admin", "write")

    async def tip(self, branch: str) -> str:
        return str((await self.api.get(f"/git/ref/heads/{quote(branch)}"))["object"]["sha"])

    async def labelling(self, number: int, label: str) -> Labelling | None:
        for each in reversed(await self._all(f"/issues/{number}/events")):
            if each["event"] == "labeled" and each["label"]["name"].lower() == label.lower():
                return Labelling(id=each["id"], by=login_of(each, "actor"), at=each["created_at"])
        return None

    async def edited_since(self, issue: Issue, labelling: Labelling, *, trusted: bool) -> bool:
        owner, name = self._address.owner, self._address.name
        found = await self._query(_EDITED, owner=owner, name=name, number=issue.number)
        edited = found["repository"]["issue"]["lastEditedAt"]
        events = await self._all(f"/issues/{issue.number}/events")
        renamed = any(it["event"] == "renamed" and it["id"] > labelling.id for it in events)
        return renamed or bool(edited and datetime.fromisoformat(edited) >= labelling.at)

    async def blockers(self, number: int) -> list[int]:
        return await open_numbers(self._all(f"/issues/{number}/dependencies/blocked_by"))

    async def reviews(self, number: int) -> list[Comment]:
        reviews = {
            each["id"]: comment_of(each, kind="review", verdict=_VERDICTS.get(each["state"]))
            for each in await self._all(f"/pulls/{number}/reviews")
            if each["state"] != "PENDING"
        }
        lines = [
            comment_of(
                each,
                kind="line",
                path=each["path"],
                line=each.get("line") or each.get("original_line"),
                thread=each.get("in_reply_to_id") or each["id"],
            )
            for each in await self._all(f"/pulls/{number}/comments")
            if each["pull_request_review_id"] in (None, *reviews)
        ]
        return [*reviews.values(), *lines]

    async def pull_of(self, branch: str, base: str) -> Pull | None:
        listed = await self._all("/pulls", state="all", head=f"{self._address.owner}:{branch}")
        return self._pull(listed[0]) if listed else None

    async def checks(self, commit: str) -> list[Check]:
        statuses = await self._all(f"/commits/{commit}/status", "statuses")
        return [*(check_of(it, it["state"]) for it in statuses), *await self._check_runs(commit)]

    async def log(self, check: Check) -> str:
        """The steps that clean up come after the error, and say nothing of it."""
        text = await self.api.end_of(f"/actions/jobs/{check.log}/logs") if check.log else ""
        if (error := text.rfind("##[error]")) >= 0:
            text = text[:error] + text[error:].partition("\n")[0]
        return re.sub(r"(?m)^\ufeff?\d{4}-\S+Z ", "", text)

    async def merge(self, number: int, head: str, message: str) -> None:
        allowed = await self.api.get("")
        options = {"merge": "allow_merge_commit", "squash": "allow_squash_merge"}
        method = next((name for name, key in options.items() if allowed.get(key, True)), "rebase")
        asked = {"sha": head, "merge_method": method, "commit_message": message}
        await self.api.write("PUT", f"/pulls/{number}/merge", asked)

    async def _check_runs(self, commit: str) -> list[Check]:
        """A fine-grained token cannot read check runs, but it can read the jobs of Actions."""
        if self._reads_check_runs:
            try:
                runs = await self._all(f"/commits/{commit}/check-runs", "check_runs")
            except Refused as error:
                if error.status != 403:
                    raise
                self._reads_check_runs = False
            else:
                return [
                    _check(it, (it["app"] or {}).get("slug") == "github-actions") for it in runs
                ]
        found = []
        for run in await self._all("/actions/runs", "workflow_runs", head_sha=commit):
            jobs = await self._all(f"/actions/runs/{run['id']}/jobs", "jobs")
            found += [_check(job, has_log=True) for job in jobs] or [_check(run, has_log=False)]
        return found

    async def _query(self, query: str, **variables: Any) -> Any:
        answer = await self.api.ask(self._graphql, {"query": query, "variables": variables})
        if errors := answer.get("errors"):
            raise Unavailable(f"GitHub's GraphQL API answered: {errors[0].get('message')}")
        return answer["data"]

    def _merging(self, pull: Json) -> str:
        return _MERGING.get(pull.get("mergeable_state", ""), "unknown")


def _check(run: Json, has_log: bool) -> Check:
    output = run.get("output") or {}
    return Check(
        name=run.get("name") or "",
        state=_CONCLUSIONS.get(run["conclusion"], "waiting"),
        summary="\n".join(filter(None, map(output.get, ("title", "summary", "text")))),
        log=str(run["id"]) if has_log else None,
    )
