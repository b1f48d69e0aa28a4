"""What a commit's .gitattributes do to its files on their way to a working tree."""

import asyncio
import os
import re
from collections import defaultdict

from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.contents import Contents
from retinue.repo.workspaces.git import quoted

Attributes = dict[bytes, dict[bytes, bytes]]  # by path, then by name


async def read(contents: Contents, prefix: bytes) -> Attributes:
    if not re.search(rb"crlf|ident|encoding|filter", await contents.attribute_files()):
        return {}
    git = contents.git.with_env(GIT_INDEX_FILE=str(contents.git.folder / "attributes.index"))
    await git.run("read-tree", contents.commit)
    paths = await git.run("ls-files", "-z")
    found = await git.run("check-attr", "--cached", "--all", "--stdin", "-z", stdin=paths)
    return await asyncio.to_thread(_parse, found, prefix)


def _parse(found: bytes, prefix: bytes) -> Attributes:
    fields = iter(found.split(b"\0"))
    attributes: Attributes = defaultdict(dict)
    for path, name, value in zip(fields, fields, fields, strict=False):
        attributes[prefix + path][name] = value
    return attributes


def conversions(attributes: Attributes) -> bytes:
    """An attributes file that names each file whose bytes a checkout changes, and says how.

    A patch undoes these conversions and no others, whatever .gitattributes says by then.
    """
    lines = []
    for path, has in attributes.items():
        rules = []
        if has.get(b"eol") == b"crlf" and has.get(b"text") != b"unset":
            rules.append(b"text=auto eol=crlf" if has.get(b"text") == b"auto" else b"text eol=crlf")
        if has.get(b"ident") == b"set":
            rules.append(b"ident")
        if (encoding := has.get(b"working-tree-encoding", b"unset")) not in (b"set", b"unset"):
            rules.append(b"working-tree-encoding=" + encoding)
        if rules:
            pattern = b"/" + re.sub(rb"[\\*?\[]", rb"\\\g<0>", path)
            lines.append(b" ".join([quoted(pattern), *rules]) + b"\n")
    return b"".join(lines)


def warnings(attributes: Attributes) -> list[str]:
    filtered = defaultdict(list)
    for path, has in attributes.items():
        if (name := has.get(b"filter", b"unset")) not in (b"set", b"unset"):
            filtered[os.fsdecode(name)].append(os.fsdecode(path))
    found = []
    if pointers := filtered.pop("lfs", None):
        found.append(
            f"Git LFS content is not fetched, so the workspace has pointers for {some(pointers)}; "
            "if workers need these files, download them in workspace.setup"
        )
    if filtered:
        found.append(
            f"git filters are not run ({some(list(filtered))}), "
            "so their files are in the workspace as git stores them"
        )
    return found
