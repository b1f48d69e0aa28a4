"""Gitea."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import ClassVar
from urllib.parse import quote

import httpx

from retinue.forges.address import Address
from retinue.forges.api import Api, Refused, Token
from retinue.forges.common import (
    CommonForge,
    Json,
    check_of,
    comment_of,
    is_from_own_branch,
    login_of,
    open_numbers,
)
from retinue.forges.protocol import Check, Comment, Issue, Labelling, Pull

_VERDICTS = {"APPROVED": "approved", "REQUEST_CHANGES": "changes-requested"}


class Gitea(CommonForge):
    """A `Forge` on Gitea's API, which has no conditional requests and no replies in threads."""

    PAGE: ClassVar = {"limit": 50}

    def __init__(self, http: httpx.AsyncClient, address: Address, token: Token) -> None:
        self._address, self._root = address, f"{address.site}/api/v1"
        super().__init__(Api(http, f"{self._root}/repos/{address.owner}/{address.name}", token))

    async def me(self) -> str:
        return str((await self.api.get(f"{self._root}/user"))["login"])

    async def missing_rights(self) -> list[str]:
        missing = []
        if await self._forbids("PATCH", "/issues/comments/0"):
            missing.append("the scope write:issue")
        if await self._forbids("PATCH", "/pulls/0"):
            missing.append("the scope write:repository")
        if not await self._is_admin() and await self._has_teams():
            missing.append("admin access, to ask who can write to an organization's repository")
        return missing

    async def labels(self) -> list[str]:
        found = await self._numbered_pages("/labels")
        with suppress(Refused):  # its owner is a person
            found += await self._numbered_pages(f"{self._root}/orgs/{self._address.owner}/labels")
        return [each["name"] for each in found]

    async def can_write(self, user: str) -> bool:
        """Only an admin may ask. The assignees are the writers, unless teams can read too."""
        if user and await self._is_admin():
            found = await self.api.find(f"/collaborators/{quote(user, safe='')}/permission")
            return bool(found) and found["permission"] in ("owner", "admin", "write")
        assignees = (each["login"] for each in await self.api.get("/assignees"))
        return user in assignees and not await self._has_teams()

    async def tip(self, branch: str) -> str:
        return str((await self.api.get(f"/branches/{quote(branch)}"))["commit"]["id"])

    async def labelling(self, number: int, label: str) -> Labelling | None:
        for each in reversed(await self._timeline(number)):
            added = each["type"] == "label" and each["body"] == "1"
            if added and (each["label"] or {}).get("name", "").lower() == label.lower():
                return Labelling(id=each["id"], by=login_of(each), at=each["created_at"])
        return None

    async def edited_since(self, issue: Issue, labelling: Labelling, *, trusted: bool) -> bool:
        """An edit of the body shows only in `updated_at`, where a later comment would hide it."""
        later = [it for it in await self._timeline(issue.number) if it["id"] >= labelling.id]
        if any(each["type"] == "change_title" for each in later):
            return True
        if not trusted:
            return issue.updated_at > labelling.at
        explained = max(datetime.fromisoformat(each["updated_at"]) for each in later)
        return issue.updated_at > explained + timedelta(seconds=1)

    async def blockers(self, number: int) -> list[int]:
        return await open_numbers(self._numbered_pages(f"/issues/{number}/dependencies"))

    async def reviews(self, number: int) -> list[Comment]:
        found = []
        for review in await self._numbered_pages(f"/pulls/{number}/reviews"):
            if review["state"] in ("PENDING", "REQUEST_REVIEW"):
                continue
            verdict = _VERDICTS.get(review["state"])
            # A reviewer's next review dismisses this one too, so its text still counts.
            if review["dismissed"] and verdict == "changes-requested":
                verdict = None
            found.append(comment_of(review, kind="review", verdict=verdict))
            if review["comments_count"]:
                for each in await self.api.get(f"/pulls/{number}/reviews/{review['id']}/comments"):
                    line = each["position"] or each["original_position"] or None
                    found.append(comment_of(each, kind="line", path=each["path"], line=line))
        return found

    async def pull_of(self, branch: str, base: str) -> Pull | None:
        found = await self.api.find(f"/pulls/{quote(base, safe='')}/{quote(branch)}")
        return self._pull(found) if found and is_from_own_branch(found) else None

    async def checks(self, commit: str) -> list[Check]:
        newest: dict[str, Json] = {}
        listed = await self._numbered_pages(f"/commits/{commit}/statuses")
        for each in sorted(listed, key=lambda status: status["id"]):
            newest[each["context"]] = each
        return [check_of(it, it["status"], self._job(it)) for it in newest.values()]

    async def log(self, check: Check) -> str:
        return await self.api.end_of(f"{self._address.url}/{check.log}/logs") if check.log else ""

    async def merge(self, number: int, head: str, message: str) -> None:
        style = (await self.api.get(""))["default_merge_style"]
        asked = {"Do": style, "head_commit_id": head, "MergeMessageField": message}
        await self.api.write("POST", f"/pulls/{number}/merge", asked)

    def _job(self, status: Json) -> str | None:
        """The page of a job of Gitea Actions. No other address in a status is ever fetched."""
        found = re.search(r"/(actions/runs/\d+/jobs/\d+)$", status.get("target_url") or "")
        return found[1] if found else None

    async def _is_admin(self) -> bool:
        return bool((await self.api.get(""))["permissions"]["admin"])

    async def _has_teams(self) -> bool:
        try:
            await self.api.get("/teams")
        except Refused as error:
            return error.status != 405  # its owner is a person
        return True

    async def _timeline(self, number: int) -> list[Json]:
        return await self._numbered_pages(f"/issues/{number}/timeline")

    async def _numbered_pages(self, path: str) -> list[Json]:
        """These lists have pages but no `Link` header, and a server may shorten their pages."""
        found: list[Json] = []
        number = 1
        while (page := await self.api.get(path, page=number, **self.PAGE)) and page[
            -1
        ] not in found:
            found, number = found + page, number + 1
        return found

    def _merging(self, pull: Json) -> str:
        """Gitea applies its rules only when it is asked to merge."""
        return "allowed" if pull["mergeable"] else "conflict"
