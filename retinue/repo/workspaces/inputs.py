"""The files that the result of `workspace.install` depends on."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from retinue.repo.workspaces.rules import matching

# Without `install.inputs`, a patch that changes one of these is installed again for its check.
MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "**/requirements/*.txt"),
    *("constraints*.txt", "uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Pipfile"),
    *("Pipfile.lock", "environment.yml", "package.json", "package-lock.json", "yarn.lock"),
    *("npm-shrinkwrap.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", "bun.lock", "bun.lockb"),
    *("Cargo.toml", "Cargo.lock", "go.mod", "go.sum", "go.work", "Gemfile", "Gemfile.lock"),
    *("composer.json", "composer.lock", "pom.xml", "build.gradle", "build.gradle.kts"),
)

_FILE = re.compile(rb"\0(\d+) (?:blob|commit) (\w+)\t([^\0]+)")


def files_in(listings: Mapping[bytes, bytes]) -> dict[str, bytes]:
    """Each file's mode and object id, by path. `listings` are from ls-tree, by prefix."""
    return {
        (prefix + path).decode(errors="backslashreplace"): mode + content
        for prefix, listing in listings.items()
        for mode, content, path in _FILE.findall(listing)
    }


def digest_inputs(
    listings: Mapping[bytes, bytes], patterns: Sequence[str]
) -> tuple[str | None, list[str]]:
    """A digest of the files that match, and warnings.

    If a pattern matches nothing the digest is None, so that a typo cannot keep a stale install.
    """
    files = files_in(listings)
    found = sorted(matching(files, patterns))
    warnings = [
        f"workspace.install.inputs: {pattern!r} matches no file of the base, so each commit is "
        "installed again"
        for pattern in patterns
        if not pattern.startswith("!") and not matching(found, [pattern])
    ]
    if warnings or (patterns and not found):
        return None, warnings[:5]
    entries = repr([(path, files[path]) for path in found]).encode()
    return hashlib.sha256(entries).hexdigest(), warnings[:5]
