"""The calls and the shapes of replies that Gitea has in common with GitHub."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from retinue.core.errors import Unavailable
from retinue.forges.api import Api, Refused
from retinue.forges.protocol import Check, Comment, Issue, Pull, Repository

Json = Mapping[str, Any]

_STATUSES: dict[str, Literal["passed", "failed", "running", "skipped"]] = {
    "success": "passed",
    "warning": "passed",
    "skipped": "skipped",
    "failure": "failed",
    "error": "failed",
}


class CommonForge:
    """The base of both clients. The paths of `api` follow that of the repository."""

    PAGE: ClassVar[dict[str, int]]  # the query for the longest page

    def __init__(self, api: Api) -> None:
        self.api = api

    async def repository(self) -> Repository:
        found = await self.api.get("")
        return Repository(
            name=found["full_name"],
            default_branch=found["default_branch"],
            archived=found["archived"],
        )

    async def labels(self) -> list[str]:
        return [each["name"] for each in await self._all("/labels")]

    async def issues(self, label: str) -> list[Issue]:
        """Gitea answers with every issue if it does not know the label."""
        listed = await self._all("/issues", state="open", labels=label)
        issues = (_issue(each) for each in listed if not each.get("pull_request"))
        return [each for each in issues if label.lower() in each.labels]

    async def issue(self, number: int) -> Issue | None:
        found = await self.api.find(f"/issues/{number}")
        return _issue(found) if found and found["number"] == number else None

    async def comments(self, number: int) -> list[Comment]:
        return [comment_of(each) for each in await self._all(f"/issues/{number}/comments")]

    async def pulls(self) -> list[Pull]:
        listed = await self._all("/pulls", state="open")
        return [self._pull(each) for each in listed if is_from_own_branch(each)]

    async def pull(self, number: int) -> Pull | None:
        found = await self.api.find(f"/pulls/{number}")
        return self._pull(found) if found else None

    async def comment(self, number: int, body: str, thread: int | None = None) -> None:
        path = f"/pulls/{number}/comments/{thread}/replies"
        await self.api.write(
            "POST", path if thread else f"/issues/{number}/comments", {"body": body}
        )

    async def edit_comment(self, comment_id: int, body: str) -> None:
        await self.api.write("PATCH", f"/issues/comments/{comment_id}", {"body": body})

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        asked = {"head": branch, "base": base, "title": title, "body": body}
        return self._pull(await self.api.write("POST", "/pulls", asked))

    async def edit_pull(self, number: int, body: str) -> None:
        await self.api.write("PATCH", f"/pulls/{number}", {"body": body})

    async def _all(self, path: str, key: str | None = None, **query: Any) -> list[Any]:
        return await self.api.all(path, key, **self.PAGE, **query)

    async def _forbids(self, method: str, path: str) -> bool:
        """`path` names number 0, which never exists, so a token that may write gets 404."""
        try:
            await self.api.write(method, path, {"body": "A test of the token's rights"})
        except Refused as error:
            return error.status == 403
        except Unavailable:  # some versions of Gitea answer 500
            return False
        return False

    def _merging(self, pull: Json) -> str:
        raise NotImplementedError

    def _pull(self, found: Json) -> Pull:
        return Pull.model_validate(
            {
                "number": found["number"],
                "url": found["html_url"],
                "author": login_of(found),
                "state": "merged" if found.get("merged_at") else found["state"],
                "branch": found["head"]["ref"],
                "head": found["head"]["sha"],
                "updated_at": found["updated_at"],
                "merging": self._merging(found),
            }
        )


async def open_numbers(dependencies: Awaitable[Sequence[Json]]) -> list[int]:
    """Not every repository has dependencies between issues."""
    try:
        return [each["number"] for each in await dependencies if each["state"] == "open"]
    except Refused as error:
        if error.status in (404, 410):
            return []
        raise


def login_of(found: Json, key: str = "user") -> str:
    """Empty for a deleted account, and for text that Gitea imported under someone else's."""
    return "" if found.get("original_author") else str((found.get(key) or {}).get("login", ""))


def is_from_own_branch(pull: Json) -> bool:
    return bool((pull["head"].get("repo") or {}).get("id") == pull["base"]["repo"]["id"])


def comment_of(found: Json, **more: Any) -> Comment:
    common = {
        "kind": "comment",
        "id": found["id"],
        "author": login_of(found),
        "body": found.get("body") or "",
        "at": found.get("submitted_at") or found["created_at"],
        "url": found["html_url"],
    }
    return Comment.model_validate(common | more)


def check_of(status: Json, state: str, log: str | None = None) -> Check:
    summary = "\n".join(filter(None, [status.get("description"), status.get("target_url")]))
    return Check(
        name=status["context"], state=_STATUSES.get(state, "running"), summary=summary, log=log
    )


def _issue(found: Json) -> Issue:
    return Issue(
        number=found["number"],
        title=found["title"],
        body=found.get("body") or "",
        author=login_of(found),
        labels=tuple(each["name"].lower() for each in found["labels"] or ()),
        is_open=found["state"] == "open",
        updated_at=found["updated_at"],
    )
