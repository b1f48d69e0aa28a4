"""Text that Retinue puts on a forge, changed so that the forge does not act on it."""

import re

from retinue.core.records.hidden_text import without_invisible

_KEYWORD = r"(?i:clos|fix|resolv|complet|implement|reopen)(?i:e?[sd]?|ing):?\s+(?i:issues?\s+)?"
_KEY = r"\b(?!(?:UTF|UCS|SHA|AES|ISO|IEEE|RFC|PEP|CVE|CWE|GHSA)-)[A-Z][A-Z0-9_]+-\d+\b"
_RULES = [
    (re.compile(pattern, re.MULTILINE), new)
    for pattern, new in (
        # A reference to an issue, which a word such as "fixes" before it would close.
        (
            r"https?://([\w.:/-]{1,200}?)(?:/-)?/(?:issues|pulls?|merge_requests|work_items)/(\d+)",
            r"issue \2 of \1",
        ),
        (r"https?://[\w.:/-]{1,200}?/(?:browse|issue)/([A-Z][A-Z0-9_]+)-(\d+)[\w/-]*", r"\1 \2"),
        (r"(?i)\b(issues?|tickets?|bugs?|PRs?|MRs?|requests?)(\s+)[#!](?=\d)", r"\1\2"),
        (r"(?<![\w./-])([\w./-]*\w)#(\d+)\b", r"issue \2 of \1"),
        (r"(?i)(?:(?<![&#])#+|\bGH-)(?=\d+\b)", "issue "),
        (r"(?<![\w!])!(?=\d+\b)", "merge request "),
        # Jira acts on a command such as #close after a key.
        (rf"({_KEY}[^\n#]{{0,200}})#(?=[a-z])", r"\1"),
        (r"(?<![\w@/])@+(?=\w)", ""),  # a mention
        (r"(?i)^([ \t]*[\w-]+-by):", r"\1"),  # a trailer such as Co-authored-by
        (r"(?i)\[((?:skip|no) (?:ci|actions)|(?:ci|actions) skip)\]", r"(\1)"),
        (r"^/(?=[a-z_]+(?:\s|$))", " /"),  # GitLab runs a line such as /close
    )
]
_CLOSED_KEYS = re.compile(rf"\b{_KEYWORD}(?:{_KEY}(?:[\s,]|and)*)+")


def inert(text: str) -> str:
    """`text` with nothing that closes or links an issue, notifies a person, or skips CI.

    Code is changed too, since a commit message is not Markdown.
    """
    text = without_invisible(text)
    for pattern, new in _RULES:
        text = pattern.sub(new, text)
    return _CLOSED_KEYS.sub(lambda found: found[0].replace("-", " "), text)
