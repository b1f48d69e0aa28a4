"""The concerns that show in a patch's text, with no sandbox."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from retinue.checks.runner_config import config_files
from retinue.core.payloads.patches import PatchSummary, SummarizePatchInput
from retinue.core.records.concerns import Concern, ConcernKind
from retinue.core.redaction import redact
from retinue.repo import workspaces
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.rules import matching
from retinue.repo.workspaces.summary import (
    FileDiff,
    changes_encoding,
    changes_line_endings,
    file_diffs,
)
from retinue.storage.blobs.store import BlobStore

LARGE_FILE = 10_000_000  # bytes
# Instructions and settings for agents
AGENT_FILES = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".mcp.json"),
    *(".agents/", ".claude/", ".codex/", ".cursor/", ".gemini/", ".grok/", ".opencode/"),
    *(".cursorrules", ".windsurfrules", ".clinerules", "opencode.json", "opencode.jsonc"),
    *("/.github/copilot-instructions.md", "/.github/instructions/"),
)

_MOST_PATHS = 10
_SEARCHED_AT_ONCE = 4 << 20  # bytes; no other thread of the host runs during one search
_AUTOMATION = (
    # CI
    *("/.github/workflows/", "/.github/actions/", "/.gitea/workflows/", "/.forgejo/workflows/"),
    *(".gitlab-ci.yml", "/.gitlab/ci/", "/.circleci/", "/.buildkite/", "/.woodpecker*"),
    *("/.travis.yml", "/.drone.yml", "/.cirrus.yml", "/appveyor.yml", "/.appveyor.yml"),
    *("/azure-pipelines*", "/bitbucket-pipelines.yml", "Jenkinsfile"),
    # Git hooks
    *(".pre-commit-config.y*ml", ".husky/", ".githooks/", "lefthook.y*ml", ".lefthook*"),
    *AGENT_FILES,
)
# Each starts with fixed text, which `re` finds quickly in a large patch.
_TOKENS = {
    "a GitHub token": (rb"gh[pousr]_[A-Za-z0-9]{36,}", rb"github_pat_\w{50,}"),
    "a GitLab token": (rb"glpat-[\w-]{20,}",),
    "an AWS key": (rb"A[KS]IA[A-Z0-9]{16}\b(?<!EXAMPLE)",),
    "a Google key": (rb"AIza[\w-]{35}(?![\w-])",),
    "a Slack token": (rb"xox[abprs]-\d{6,}-[\w-]{10,}",),
    "a Stripe key": (rb"sk_live_[A-Za-z0-9]{24,}", rb"rk_live_[A-Za-z0-9]{24,}"),
    "a package registry's token": (rb"npm_[A-Za-z0-9]{36}\b", rb"pypi-AgE[\w-]{50,}"),
    "a model provider's key": (
        rb"sk-(?:ant|proj|svcacct|admin|or-v1)-[\w-]{32,}",
        rb"sk-[A-Za-z0-9]{48}\b",
        rb"xai-[A-Za-z0-9]{60,}",
        rb"hf_[A-Za-z0-9]{34}\b",
    ),
    "a private key": (rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\n){1,80}[\w+/]{40,}",),
}
_WORD = re.compile(rb"\w+")


def concern(kind: ConcernKind, message: str, paths: Sequence[str] = ()) -> Concern:
    first = tuple(redact(path[:200]) for path in paths[:_MOST_PATHS])
    return Concern(kind=kind, message=redact(message), paths=first)


def config_concern(paths: Sequence[str]) -> list[Concern]:
    return _about("test-config", "changes how tests or linters are run, in {}", paths)


async def summarize(args: SummarizePatchInput, blobs: BlobStore) -> PatchSummary:
    """The whole patch's diffstat, with the concerns of the job's own part of it."""
    summary, diffs = await workspaces.summarize(args.patch, blobs), Diffs(blobs)
    own, landed = await diffs.between(args.base, args.start, args.patch), b""
    if args.resolves:
        landed = await diffs.between(args.base, args.resolves.since, args.start)
    found = await asyncio.to_thread(concerns_in, own, landed)
    return summary.model_copy(update={"concerns": tuple(found)})


def concerns_in(patch: bytes, landed: bytes = b"") -> list[Concern]:
    """`landed` is the work that `patch` had a conflict with, and now applies on top of."""
    own = list(file_diffs(patch))
    paths = list(dict.fromkeys(p for diff in own for p in (diff.old_path, diff.path) if p))
    automation = "changes CI workflows, git hooks or instructions for agents, in {}"
    damaged = [diff.path for diff in own if changes_line_endings(diff) or changes_encoding(diff)]
    removes = "removes from {} what an earlier item added; keep the changes of both sides"
    return [
        *config_concern(config_files(paths)),
        *_about("automation", automation, matching(paths, _AUTOMATION)),
        *_secrets(own),
        *_large_files(own),
        *_about("line-endings", "changes the line endings or the encoding of {}", damaged),
        *_about("reverts-landed", removes, _reverted(file_diffs(landed), own)),
    ]


def secrets_and_large_files(patch: bytes) -> list[Concern]:
    """What should not enter a repository's history, whatever the task was."""
    diffs = list(file_diffs(patch))
    return [*_secrets(diffs), *_large_files(diffs)]


def _about(kind: ConcernKind, what: str, paths: Sequence[str]) -> list[Concern]:
    return [concern(kind, f"the patch {what.format(some(paths))}", paths)] if paths else []


def _secrets(diffs: Sequence[FileDiff]) -> list[Concern]:
    """A token that the patch only moves was in the repository already."""
    removed = b"".join(line for diff in diffs for line in diff.removed)
    known, found = _tokens_in(removed), {}
    for diff in diffs:
        for token, what in _tokens_in(b"".join(diff.added)).items():
            if token not in known:
                found[diff.path] = what
    forms = " and ".join(dict.fromkeys(found.values()))
    return _about("secret", f"adds what looks like {forms} to {{}}", list(found))


def _tokens_in(text: bytes) -> dict[bytes, str]:
    return {
        found[0]: what
        for what, patterns in _TOKENS.items()
        for pattern in patterns
        for start in range(0, len(text), _SEARCHED_AT_ONCE)
        for found in re.compile(pattern).finditer(text, start, start + _SEARCHED_AT_ONCE + 1000)
        if not _continues_a_word(text, found.start())
    }


def _continues_a_word(text: bytes, at: int) -> bool:
    """As in base64 data. The letter of an escape such as `\\n` starts no word."""
    before = text[max(at - 2, 0) : at]
    return before[-1:].isalnum() and not before.startswith(b"\\")


def _large_files(diffs: Sequence[FileDiff]) -> list[Concern]:
    large = [diff.path for diff in diffs if diff.bytes_added > LARGE_FILE]
    return _about("large-file", f"adds over {LARGE_FILE // 10**6} MB in {{}}", large)


def _reverted(landed: Iterable[FileDiff], own: Sequence[FileDiff]) -> list[str]:
    """The files from which `own` removes words that `landed` brought.

    Words, not lines: where both sides changed one line, a right resolution rewrites that line.
    """
    by_path = {diff.old_path or diff.path: diff for diff in own}
    kept = {line.strip() for diff in own for line in diff.added}  # moved, even to another file
    paths = []
    for theirs in landed:
        if (ours := by_path.get(theirs.path)) is None:
            continue
        gone = {line.strip() for line in ours.removed} - kept
        lost = [line for line in theirs.added if line.strip() in gone]
        restored = {line.strip() for line in theirs.removed} & kept - {b""}
        new_words = _words(lost) - _words(theirs.removed)
        undone = new_words - _words(ours.added) if new_words else lost and restored
        if undone or (theirs.binary and ours.binary):
            paths.append(theirs.path)
    return paths


def _words(lines: Iterable[bytes]) -> set[bytes]:
    return {word for line in lines for word in _WORD.findall(line)}
