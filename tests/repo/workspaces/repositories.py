"""Real repositories for the tests, and a way to compare working trees."""

import os
import subprocess

ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in [("NAME", "Test"), ("EMAIL", "test@example.org")]
    },
}


def sh(folder, script):
    folder.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=ENV, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode().strip()


def repository(folder, script="echo one > file", *, init=""):
    """A repository with one commit, of what `script` makes."""
    sh(folder, f"git init -q -b main {init}\n{script}\ngit add -A; git commit -qm first")
    return folder


def tree(folder):
    """Every file outside a .git: a link's target, or whether it is executable and its bytes."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path)
            if path.is_symlink()
            else (bool(path.stat().st_mode & 0o100), path.read_bytes())
        )
        for path in folder.rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def fingerprint(folder):
    """Changes if anything under `folder` is written, touched or linked to."""
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_nlink) for path in folder.rglob("*")}
