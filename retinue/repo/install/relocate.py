"""Runs inside a sandbox whose folders are not where the install's were, as on `process`.

Virtual environments and editable installs hold absolute paths. Left as they are, they would point
at a deleted sandbox. The arguments are OLD_WORKSPACE WORKSPACE OLD_HOME HOME.

A worker's copy in a shared sandbox adds TRACKED, a file that lists the paths to leave alone. Its
old folder may be as short as /workspace, which other text can hold by chance.
"""

import os
import re
import stat
import sys

_WHOLE_PATH = rb"(?:(?<=file://)|(?<![\w./~*})-]))(?:%b)(?![\w.-])"
# Files that were not made here, and so cannot name this sandbox's folders.
_DOWNLOADED = re.compile(
    rb"/(node_modules/[^./][^/]*|site-packages/[^/]*(?<!\.dist-info)|\.git"
    rb"|pkg/mod|\.cargo/registry|\.cache/uv|pnpm/store)/"
)


def main(
    old_workspace: bytes, workspace: bytes, old_home: bytes, home: bytes, tracked: bytes = b""
) -> None:
    moved = {old_workspace: workspace, old_home: home}
    names = b"|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
    old, kept = re.compile(_WHOLE_PATH % names if tracked else names), set()
    if tracked:
        with open(tracked, "rb") as file:
            kept = {os.path.join(workspace, path) for path in file.read().split(b"\0")}
    for top in (workspace, home):
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith(b".retinue-")]
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                downloaded = tracked and _DOWNLOADED.search(path, len(top))
                if path not in kept and (not downloaded or os.path.islink(path)):
                    relocate(path, old, moved)


def relocate(path: bytes, old: "re.Pattern[bytes]", moved: "dict[bytes, bytes]") -> None:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        if old.match(target := os.readlink(path)):
            os.unlink(path)
            os.symlink(old.sub(lambda found: moved[found[0]], target), path)
    elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            before = file.read()
        if not any(name in before for name in moved):  # much faster than the pattern
            return
        after = old.sub(lambda found: moved[found[0]], before)
        # A binary file is damaged by a path of another length.
        if after != before and (len(after) == len(before) or b"\0" not in before):
            os.chmod(path, status.st_mode | stat.S_IWUSR)
            with open(path, "wb") as output:
                output.write(after)
            os.chmod(path, status.st_mode)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


if __name__ == "__main__":
    main(*map(os.fsencode, sys.argv[1:]))
