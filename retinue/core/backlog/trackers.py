"""Reading the issues that trackers export: GitHub, GitLab, Gitea, Jira, Linear, Azure and beads.

One reader serves them all, since they differ mostly in their names for the same fields.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from retinue.core.records.hidden_text import visible
from retinue.core.records.text import fenced

_NUMBER_KEYS = ("number", "iid")
_NAME_KEYS = ("key", "issuekey", "identifier")
# In order of preference. Beside a readable id, `id` is the tracker's internal one.
ID_KEYS = (*_NUMBER_KEYS, *_NAME_KEYS, "issueid", "id", "index")
TITLE_KEYS = ("title", "summary")
BODY_KEYS = ("body", "description")
_SECTIONS = {
    "reprosteps": "Steps to reproduce",
    "design": "Design",
    "acceptancecriteria": "Acceptance criteria",
    "notes": "Notes",
}
_BLOCKER_KEYS = (
    "blockedby",
    "inwardissuelink(blocks)",
    "dependson",
    "depends",
    "dependencies",
    "needs",
)
_BLOCKED_KEYS = ("blocks", "blocking", "outwardissuelink(blocks)")
# In a CSV file, these columns are repeated for each value.
REPEATED_KEYS = ("comment", *_BLOCKER_KEYS, *_BLOCKED_KEYS)
_LIST_KEYS = ("items", "issues", "value", "workItems", "nodes", "data", "repository", "project")
_CLOSED = re.compile(
    r"closed|done|completed?|cancell?ed|resolved|removed|deleted|duplicate|merged|tombstone"
    r"|won.?t(fix|do)"
)
_KEY = re.compile(r"[A-Z][A-Z0-9_]*-\d+")
_ISSUE_URL = re.compile(r"https?://[^/]+/([\w./-]+?)(?:/-)?/(?:issues|work_items)/(\d+)")
_MAX_DEPTH = 6  # of the lists and replies around an issue
_MOST_PIECES = 200_000  # of one rich text. YAML's aliases can repeat a node without end


@dataclass(frozen=True)
class Issue:
    """What an export says of one issue, beside the keys that Retinue has itself."""

    id: object
    reference: str | None  # how a commit names it
    title: object
    texts: list[tuple[str, object]]  # its body, and other sections under their headings
    comments: list[tuple[str, object]]  # under their headings
    outsiders: list[str]  # those whose comments are left out
    skipped: str | None  # why no one should work on it
    blockers: list[object]  # ids of the issues that come first, and are not known to be closed
    blocked: list[object]  # ids of the issues that wait for it
    lacks: list[str]  # what the tracker has, and the export only counts


@lru_cache(maxsize=4096)
def key_of(name: object) -> str:
    """A key or a column heading, without its case and spacing, or Azure's prefix."""
    plain = re.sub(
        r"^(System|Microsoft\.VSTS\.\w+)\.", "", unicodedata.normalize("NFKC", str(name))
    )
    return re.sub(r"[\s_-]", "", plain).casefold()


def fields_of(data: object) -> dict[str, Any]:
    """Jira and Azure keep most fields under `fields`, and GitHub's projects under `content`."""
    if not isinstance(data, Mapping):
        return {}
    parts = (data.get("fields"), data, data.get("content"))
    pairs = (pair for part in parts if isinstance(part, Mapping) for pair in part.items())
    return {key_of(name): value for name, value in pairs if value not in (None, "")}


def issues_in(data: object, warn: Callable[[str], None], depth: int = 0) -> Iterator[object]:
    """The issues in one JSON or YAML value: itself, a list, a list of pages, or an API's reply."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(data, list):
        for each in data:
            yield from issues_in(each, warn, depth + 1)
    elif isinstance(data, Mapping) and (key := _list_key(data)):
        total = data.get("total", data.get("total_count", data.get("totalCount")))
        is_short = isinstance(total, int) and total > len(data[key])
        more = fields_of(data.get("pageInfo")).get("hasnextpage") or data.get("nextPageToken")
        if more or is_short:
            warn("holds one page of a longer list; check that you exported every page")
        yield from issues_in(data[key], warn, depth + 1)
    else:
        yield data


def _list_key(data: Mapping[Any, Any]) -> str | None:
    if fields_of(data).keys() & {"task", *ID_KEYS}:
        return None
    return next((key for key in _LIST_KEYS if isinstance(data.get(key), list | Mapping)), None)


def read_issue(fields: Mapping[str, Any]) -> Issue:
    key = "id" if "task" in fields and "id" in fields else _first_key(fields, ID_KEYS)
    is_azure = "workitemtype" in fields or "rev" in fields
    is_jira = key in ("key", "issuekey")

    def markdown(value: object) -> object:
        if isinstance(value, Mapping) and value.get("type") == "doc":
            return "".join(islice(_from_adf(value, "\n"), _MOST_PIECES))
        if isinstance(value, str) and is_azure and re.match(r"\s*<\w", value):
            # One block of HTML, so that no part of it is taken for Markdown's code.
            return "<div>" + re.sub(r"\n(?=[ \t\r]*\n)", "\n<br>", value) + "</div>"
        return _with_fences(value) if isinstance(value, str) and is_jira else value

    texts = [("", fields.get(_first_key(fields, BODY_KEYS), ""))]
    texts += [(_SECTIONS[k], fields[k]) for k in _SECTIONS if isinstance(fields.get(k), str)]
    written = [] if "task" in fields else list(_comments(fields))  # a task is complete as it is
    comments = [
        (f"Comment by {name}" if name else "Comment", markdown(text))
        for name, text, is_outsider in written
        if not is_outsider
    ]
    outsiders = (name or "a deleted user" for name, _, is_outsider in written if is_outsider)
    links = list(_links(fields))
    counts = {
        "comments": not written and fields.get("comments", fields.get("usernotescount")),
        "blockers": not links
        and fields_of(fields.get("issuedependenciessummary")).get("blockedby"),
    }
    return Issue(
        id=fields.get(key),
        reference=_reference(fields, key, is_azure=is_azure),
        title=fields.get(_first_key(fields, TITLE_KEYS), ""),
        texts=[(heading, markdown(text)) for heading, text in texts],
        comments=comments,
        outsiders=list(dict.fromkeys(outsiders)),
        skipped=_why_skipped(fields),
        blockers=[name for comes_first, name in links if comes_first],
        blocked=[name for comes_first, name in links if not comes_first],
        lacks=[what for what, count in counts.items() if type(count) is int and count],
    )


def _first_key(fields: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return next((key for key in keys if key in fields), "")


def _reference(fields: Mapping[str, Any], key: str, *, is_azure: bool) -> str | None:
    """A plain `id` is the user's own numbering, and says nothing about any tracker's."""
    name = str(fields[key]).strip() if type(fields.get(key)) in (str, int) else ""
    if _KEY.fullmatch(name):
        return None if key == "id" and "task" in fields else name
    if not (number := re.fullmatch(r"#?([0-9]+)", name)):
        return None
    if is_azure:
        return f"AB#{number[1]}"
    urls = (fields.get(each) for each in ("htmlurl", "weburl", "url"))
    for url in map(_string, urls):
        found = _ISSUE_URL.fullmatch(url)
        if found and found[2] == number[1] and "/repos/" not in url:
            return f"{found[1]}#{number[1]}"
    return f"#{number[1]}" if key in _NUMBER_KEYS or name.startswith("#") else None


def _why_skipped(fields: Mapping[str, Any]) -> str | None:
    if fields.get("pullrequest"):
        return "a pull request"
    states = [fields.get(key) for key in ("state", "status", "statuscategory")]
    for state in map(fields_of, states[:2]):
        # A team names its own states. Jira's category and Linear's type say what each means.
        meaning = fields_of(state.get("statuscategory")).get("key") or state.get("type")
        states.append(meaning or state.get("name"))
    names = states[2:3] if isinstance(states[2], str) else states
    ends = (fields.get(key) for key in ("closed", "completed", "canceled", "resolved"))
    closed = any(
        isinstance(each, str) and _CLOSED.fullmatch(key_of(each)) for each in names
    ) or any(
        each is True or (isinstance(each, str) and re.search(r"(?i)^true$|\d\d", each))
        for each in ends
    )
    return "closed" if closed else None


def _listed(value: object) -> list[Any]:
    """A list, which GraphQL keeps under `nodes` and Jira under `comments`."""
    if isinstance(value, Mapping):
        value = value.get("nodes", value.get("comments"))
    return list(value) if isinstance(value, list | tuple) else []


def _comments(fields: Mapping[str, Any]) -> Iterator[tuple[str, object, bool]]:
    """Each one's author, its text, and whether the author is known to be an outsider."""
    for each in (
        one for key in ("comments", "comment", "notes") for one in _listed(fields.get(key))
    ):
        if isinstance(each, str):  # Jira's CSV has "date;account;text"
            yield "", re.sub(r"^[^;\n]*\d:\d\d[^;\n]*;[^;\n]*;", "", each), False
            continue
        comment = fields_of(each)
        if comment.get("isminimized") is True or comment.get("system") is True:
            continue  # a maintainer has hidden it, or it is one of GitLab's events
        name = _author(comment)
        is_known = (
            comment.get("authorassociation", "MEMBER") in ("OWNER", "MEMBER", "COLLABORATOR")
            or comment.get("viewerdidauthor") is True
            or (name and name == _author(fields))
        )
        yield name, comment.get("body", comment.get("text", "")), not is_known


def _author(fields: Mapping[str, Any]) -> str:
    author = fields.get(_first_key(fields, ("author", "user", "createdby")))
    names = fields_of(author)
    name = names.get(_first_key(names, ("login", "username", "displayname", "name")), author)
    return _string(name)


def _links(fields: Mapping[str, Any]) -> Iterator[tuple[bool, object]]:
    """Each dependency: whether the other issue comes first, and its id."""
    links: list[tuple[bool, object]] = []
    for key in (*_BLOCKER_KEYS, *_BLOCKED_KEYS):
        value = fields.get(key)
        for each in [value] if type(value) in (str, int) else _listed(value):
            other = fields_of(each)  # beads lists every kind of relation as a dependency
            if other.get("dependencytype", other.get("type", "blocks")) == "blocks":
                links.append((key in _BLOCKER_KEYS, other.get("dependsonid", each)))
    for link in map(fields_of, _listed(fields.get("issuelinks"))):  # Jira
        kind = fields_of(link.get("type"))
        if kind.get("name") == "Blocks" or kind.get("inward") == "is blocked by":
            links.append(("inwardissue" in link, link.get("inwardissue", link.get("outwardissue"))))
    for link in map(fields_of, _listed(fields.get("inverserelations"))):  # Linear
        links += [(True, link.get("issue"))] if link.get("type") == "blocks" else []
    for link in map(fields_of, _listed(fields.get("relations"))):  # Linear and Azure
        links += [(False, link.get("relatedissue"))] if link.get("type") == "blocks" else []
        if link.get("rel") == "System.LinkTypes.Dependency-Reverse":
            links.append((True, _string(link.get("url")).rpartition("/")[2]))
    for comes_first, issue in links:
        if isinstance(issue, str):
            yield from ((comes_first, name) for name in split_ids(issue))
        elif not (named := fields_of(issue)):
            yield comes_first, issue
        elif not _why_skipped(named):
            yield comes_first, named.get(_first_key(named, ID_KEYS))


def split_ids(text: str) -> list[str]:
    return re.findall(r"""[^\s,;\[\]"']+""", text)


def _with_fences(text: str) -> str:
    """Jira's wiki markup, with its code blocks as Markdown has them."""
    block = r"(?s)\{(code|noformat)(?::[^}\n]*)?\}(.*?)(?:\{\1\}|\Z)"
    return re.sub(block, lambda found: f"\n{fenced(found[2].strip(chr(10)))}\n", text)


def _from_adf(data: object, newline: str) -> Iterator[str]:
    """Atlassian's document format as Markdown. `newline` has the indentation of the list item."""
    node = data if isinstance(data, Mapping) else {}
    kind, attrs, children = node.get("type"), fields_of(node.get("attrs")), node.get("content")
    attrs = {name: each for name, each in attrs.items() if type(each) in (str, int)}
    children = _listed(children)
    match kind:
        case "text":
            yield _adf_text(node)
        case "hardBreak":
            yield newline
        case "mention" | "status" | "emoji" | "inlineCard" | "blockCard" | "embedCard":
            yield str(attrs.get(_first_key(attrs, ("text", "url", "shortname")), ""))
        case "media" | "mediaInline":
            yield "(an attachment)"
        case "codeBlock":
            code = "".join(_string(fields_of(each).get("text")) for each in children)
            yield fenced(code, str(attrs.get("language", ""))).replace("\n", newline)
        case "bulletList" | "orderedList" | "taskList" | "decisionList":
            for number, child in enumerate(children, 1):
                mark = f"{number}. " if kind == "orderedList" else "- "
                yield newline * (number > 1) + mark
                yield from _from_adf(child, newline + " " * len(mark))
        case _:
            inline = kind in ("paragraph", "heading", "taskItem", "decisionItem")
            between = {"tableRow": " / ", "table": newline}.get(_string(kind), "\n" + newline)
            yield "### " if kind == "heading" else ""
            yield f"{attrs['title']}\n{newline}" if "title" in attrs else ""
            for index, child in enumerate(children):
                yield between if index and not inline else ""
                yield from _from_adf(child, newline)


def _adf_text(node: Mapping[str, Any]) -> str:
    text = _string(node.get("text"))
    marks = {_string(each.get("type")): each for each in map(fields_of, _listed(node.get("marks")))}
    if "code" in marks:
        return f"`` {text} ``" if "`" in text else f"`{text}`"
    if visible(text).removed:  # Jira shows it as it is, so it must not be read as Markdown
        text = re.sub(r"[<\[]", r"\\\g<0>", text)
    if address := _string(fields_of(marks.get("link", {}).get("attrs")).get("href")):
        text = text if address == text else f"[{text}]({address})"
    return f"~~{text}~~" if "strike" in marks else text


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""
