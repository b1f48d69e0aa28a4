"""The shell process outside the sandbox that starts its server and cleans up after it.

It needs no host, so a sandbox that reaches its lifetime leaves nothing. A server that dies leaves
the record and the log, which tell later callers that the sandbox is gone and why. If the folder has
the file `keep`, the sandbox's files stay in both cases.
"""

import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from retinue.sandboxes.daemon.subprocesses import HOST_ENV, run_subprocess

# `rm` and `chmod -R` follow no link and go to any depth, which `shutil.rmtree` does not.
_FUNCTIONS = """
remove() { rm -rf -- "$@" 2>/dev/null || { chmod -R u+rwx "$@" 2>/dev/null; rm -rf -- "$@"; }; }
release() {
    [ -e "$folder/cgroups" ] || return 0
    while read -r join; do
        tries=0
        while [ -e "$join" ] && ! rmdir -- "${join%/*}" 2>/dev/null; do
            [ $((tries += 1)) -lt 200 ] || { echo "${join%/*} is in use" >&2; return 1; }
            sleep 0.05
        done
    done < "$folder/cgroups"
}
folder=$1
shift
"""

_KEEP = """
exec 4<&0 </dev/null
(
    [ ! -e "$folder/cgroups" ] || while read -r join; do
        echo 0 > "$join" || exit
    done < "$folder/cgroups"
    [ ! -e "$folder/filter" ] || exec 5< "$folder/filter"
    exec "$@"
) 3< "$folder/image" &
exec 4<&-
echo $! > "$folder/group"
wait $!
status=$?
[ $status = 0 ] || kill -s KILL -- -$! 2>/dev/null
: > "$folder/group"
release || exit
[ ! -e "$folder/keep" ] || exit 0
if [ $status = 0 ]; then remove "$folder/files" "$folder"; else remove "$folder/files"; fi
"""

_DISCARD = 'release && for path; do remove "$path" || exit; done'


def start_supervisor(folder: Path, argv: Sequence[str], listener: socket.socket) -> None:
    """Blocks. `argv` must come to lead a process group, whose death is the sandbox's.

    It gets the folder's `image` on descriptor 3, the listener on 4, and any `filter` on 5.
    """
    os.mkfifo(folder / "alive", 0o600)
    with open(folder / "alive", "r+b", buffering=0) as alive, open(folder / "log", "ab") as log:
        supervisor = subprocess.Popen(
            ["/bin/sh", "-c", _FUNCTIONS + _KEEP, "retinue-sandbox", folder, *argv],
            stdin=listener.fileno(),
            stdout=alive,
            stderr=log,
            cwd="/",
            env=HOST_ENV,
            start_new_session=True,
        )
    threading.Thread(target=supervisor.wait, name=f"reap-{folder.name}", daemon=True).start()


def discard(folder: Path, paths: Sequence[Path]) -> None:
    """Blocks. Remove the control groups of a sandbox that has no supervisor, then these paths."""
    argv = ["/bin/sh", "-c", _FUNCTIONS + _DISCARD, "sh", str(folder), *map(str, paths)]
    run_subprocess(argv, timeout=600)
