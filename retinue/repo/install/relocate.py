"""Runs inside a sandbox whose folders are not where the install's were, as on `process`.

Virtual environments and editable installs hold absolute paths. Left as they are, they would point
at a deleted sandbox. The arguments are OLD_WORKSPACE WORKSPACE OLD_HOME HOME.
"""

import os
import re
import stat
import sys


def main(old_workspace: bytes, workspace: bytes, old_home: bytes, home: bytes) -> None:
    moved = {old_workspace: workspace, old_home: home}
    old = re.compile(b"|".join(map(re.escape, sorted(moved, key=len, reverse=True))))
    for top in (workspace, home):
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith(b".retinue-")]
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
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
