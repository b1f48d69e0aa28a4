"""The git repositories that jobs work on."""

import subprocess
from collections.abc import Mapping
from pathlib import Path


def commit_files(folder: Path, files: Mapping[str, str]) -> Path:
    """Make a repository with one commit."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--no-gpg-sign", "--message=Add the files")
    return folder


def git(folder: Path, *args: str) -> None:
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=b@example.org", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *args], cwd=folder, check=True)
