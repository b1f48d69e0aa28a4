"""What can be used of devcontainer.json without building its container."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from retinue.core.json_values import at
from retinue.repo.detection.files import RepoFiles, strings

_LOCATIONS = (
    "/.devcontainer/devcontainer.json",
    "/.devcontainer.json",
    "/.devcontainer/*/devcontainer.json",
)
_LANGUAGES = {
    **{name: name for name in ("python", "node", "rust", "go")},
    "javascript-node": "node",
    "typescript-node": "node",
    "golang": "go",
}
_HOOKS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass(frozen=True)
class Devcontainer:
    """What a repository's devcontainer.json says about its environment."""

    path: str
    versions: dict[str, str]  # by language; empty text where it names no version
    env: dict[str, str]
    commands: list[str]
    builds_image: bool  # from a Dockerfile or a Compose file


def read_devcontainer(files: RepoFiles) -> Devcontainer | None:
    read = RepoFiles(list(files.texts), files.texts)
    path = next((path for place in _LOCATIONS for path in read.find(place)), None)
    if path is None:
        return None
    data = files.parsed(path, _json_with_comments)
    variables = {
        name: at(data, key, name)
        for key in ("containerEnv", "remoteEnv")
        for name in strings(at(data, key))
    }
    return Devcontainer(
        path=path,
        versions=_versions(data),
        env={name: value for name, value in variables.items() if is_portable(name, value)},
        commands=[command for hook in _HOOKS for command in _commands(at(data, hook))],
        builds_image=any(at(data, key) for key in ("build", "dockerFile", "dockerComposeFile")),
    )


def _json_with_comments(text: str) -> Any:
    for dropped in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):  # comments, then trailing commas
        text = re.sub(f"({_STRING})|{dropped}", lambda found: found[1] or "", text, flags=re.DOTALL)
    return json.loads(text)


def _versions(data: Any) -> dict[str, str]:
    versions = {}
    image, _, tag = str(at(data, "image")).rpartition("/")[2].partition(":")
    if language := _LANGUAGES.get(image):
        # A tag may start with the image's own version, as in python:1-3.12-bookworm, or have
        # only that, as in rust:1.0.20-bookworm.
        numbers = re.findall(r"(?:^|-)(\d[\d.]*)(?=-|$)", tag)
        if "devcontainers/" in str(at(data, "image")) and len(numbers) == 1:
            numbers = [] if language == "rust" or numbers[0].count(".") == 2 else numbers
        versions[language] = numbers[-1] if numbers and len(numbers[-1]) > 1 else ""
    for feature in strings(at(data, "features")):
        if language := _LANGUAGES.get(re.split("[:@]", feature.rpartition("/")[2])[0]):
            options = at(data, "features", feature)
            versions[language] = str(at(options, "version") or options)
    return versions


def is_portable(name: str, value: object) -> bool:
    """Substitutions and absolute paths only have a meaning in that container."""
    plain = isinstance(value, str) and "${" not in value and not value.startswith("/")
    return plain and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) is not None


def _commands(hook: Any) -> list[str]:
    """A hook is a shell command, a list of arguments, or a mapping of those."""
    if isinstance(hook, dict):
        return [command for each in hook.values() for command in _commands(each)]
    command = hook if isinstance(hook, str) else shlex.join(strings(hook))
    return [command] if command.strip() else []
