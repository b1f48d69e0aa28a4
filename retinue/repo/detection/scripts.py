"""Finding the programs that a command line runs, through the scripts and task runners it calls."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

from retinue.core.json_values import at
from retinue.repo.detection.files import RepoFiles, ini, strings

_WORD = re.compile(
    r"""(?:>&|\$\{\{.*?\}\}|\\.|'[^']*'|"(?:[^"\\]|\\.)*"|[^\s;&|'"\\])+|&&|\|\||[;&|\n]"""
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = ("if", "then", "else", "do", "!", "time", "exec", "env", "cross-env")
# Programs that only find another program and run it.
_LAUNCHER = re.compile(
    r"(uv|poetry|pdm|pipenv|pipx|rye) run|uv tool run|uvx|\S*python[\d.}]* -\w*m"
    r"|npx|bunx|(npm|pnpm|yarn) (exec|dlx)"
)
_TAKES_A_VALUE = re.compile(r"-p|--(with|from|spec|python|package|extra|(only-|no-)?group)")
_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_DEEPEST = 6
_MOST_CALLS = 200  # of one command line


@dataclass(frozen=True)
class Call:
    """One program with its arguments. The words keep their quotes."""

    words: tuple[str, ...]
    folder: str = "."
    source: str = ""  # the file that it was first found in
    variables: tuple[str, ...] = ()  # the NAME=VALUE words before it
    needs: tuple[str, ...] = ()  # what its task runner would install for it, as pip's arguments
    launcher: tuple[str, ...] = ()  # the words that find its program, if PATH does not
    before: str = ""  # shell commands that prepare for it

    @property
    def program(self) -> str:
        return posixpath.basename(unquoted(self.words[0])).partition("@")[0]

    @property
    def line(self) -> str:
        return " ".join((*self.variables, *self.launcher, *self.words))


def quoted(folder: str) -> str:
    """For `cd`, which would read a leading dash as an option."""
    return shlex.quote(f"./{folder}" if folder.startswith("-") else folder)


def unquoted(word: str) -> str:
    return re.sub(r"""["']""", "", word)


def commands_in(text: str) -> list[list[str]]:
    """The words of each simple command of a shell script."""
    text = re.sub(r"(^|\s)#.*", r"\1", text.replace("\\\n", " "))
    commands: list[list[str]] = [[]]
    for word in _WORD.findall(text):
        if word in ("&&", "||", ";", "&", "|", "\n"):
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words]


def calls_in(files: RepoFiles, text: str, folder: str = ".", source: str = "") -> list[Call]:
    """What `text` runs in the end, when it starts in `folder`."""
    return list(islice(_calls(files, text, Call((), folder, source), _DEEPEST), _MOST_CALLS))


def _calls(files: RepoFiles, text: str, outer: Call, depth: int) -> Iterator[Call]:
    for words in commands_in(_with_variables(text)) if depth else ():
        variables = []
        while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
            variables += [word for word in [words.pop(0)] if word not in _KEYWORDS]
        words = _without_launcher(words)
        if words[:1] == ["cd"] and len(words) == 2:
            outer = replace(
                outer, folder=posixpath.normpath(f"{outer.folder}/{unquoted(words[1])}")
            )
        elif words:
            call = replace(outer, words=tuple(words), variables=(*outer.variables, *variables))
            scripts = _scripts_of(files.under(call.folder), call)
            if not scripts:
                yield call
            for script, needs in scripts:
                inner = replace(call, needs=(*call.needs, *needs))
                yield from _calls(files, script, inner, depth - 1)


def _with_variables(text: str) -> str:
    """`text` with the first plain value that it gives a variable in place of each use."""
    assignment = r"""^[ \t]*(?:export )?(\w+)[ \t]*[:?]?=[ \t]*("[^"$\n]*"|'[^'\n]*'|[\w./ -]*)$"""
    values = dict(reversed(re.findall(assignment, text, re.MULTILINE)))

    def value(use: re.Match[str]) -> str:
        name = use[1] or use[2]
        return unquoted(values[name]) if name in values else use[0]

    return re.sub(r"\$(?:[{(](\w+)[})]|(\w+))", value, text) if values else text


def _without_launcher(words: list[str]) -> list[str]:
    for length in (3, 2, 1):
        if _LAUNCHER.fullmatch(" ".join(words[:length])):
            rest = words[length:]
            while rest and rest[0].startswith("-"):
                rest = rest[2:] if _TAKES_A_VALUE.fullmatch(rest[0]) else rest[1:]
            return _without_launcher(rest)
    return words


_Script = tuple[str, Sequence[str]]  # its text, and the packages that it needs


def _scripts_of(files: RepoFiles, call: Call) -> list[_Script]:
    """The scripts that `call` stands for. None, if it is an ordinary program."""
    words = [unquoted(word) for word in call.words]
    names = [word for word in words[1:] if not word.startswith("-")]
    if call.program in _MANAGERS:
        return _package_script(files, call)
    if call.program in ("npm-run-all", "run-s", "run-p"):
        known = package_scripts(files)
        return [(known[each], ()) for name in names for each in known if fnmatchcase(each, name)]
    if call.program == "make":
        return [(recipe, ()) for name in names if (recipe := _recipe(files, name))]
    if call.program == "tox":
        chosen = re.findall(r" -[ef] ?([\w,.-]+)", " ".join(words))
        return [_tox(files, name) for each in chosen for name in each.split(",")]
    if call.program == "hatch" and names[:1] == ["run"] and names[1:]:
        return [_hatch(files, names[1], call.words[words.index(names[1]) + 1 :])]
    if call.program in ("sh", "bash") and words[1:2] == ["-c"] and words[2:]:
        return [(call.words[2][1:-1], ())]
    file = names[0] if call.program in ("sh", "bash") and names else words[0]
    script = files.text(posixpath.normpath(file))
    is_shell = file.endswith(".sh") or re.match(r"#!.*sh\b", script)
    return [(script, ())] if script and is_shell else []


def package_scripts(files: RepoFiles) -> dict[str, str]:
    scripts = at(files.parsed("package.json", json.loads), "scripts")
    return {name: scripts[name] for name in strings(scripts) if isinstance(at(scripts, name), str)}


def _package_script(files: RepoFiles, call: Call) -> list[_Script]:
    words = [word for word in call.words[1:] if word not in ("-s", "--silent", "--if-present")]
    explicit = words[:1] in (["run"], ["run-script"])
    name, *arguments = words[explicit:] or [""]
    if name.startswith("-") or any(re.match("--(workspace|filter)|-ws?$", a) for a in arguments):
        return []
    scripts, after = package_scripts(files), [word for word in arguments if word != "--"]
    if name in scripts and (explicit or call.program != "bun" or name != "test"):
        steps = (scripts.get(f"pre{name}"), " ".join([scripts[name], *after]))
        return [(step, ()) for step in (*steps, scripts.get(f"post{name}")) if step]
    package = files.parsed("package.json", json.loads)
    if call.program != "npm" and (name == "tsc" or name in strings(at(package, "devDependencies"))):
        return [(" ".join([name, *arguments]), ())]
    return []


def _recipe(files: RepoFiles, target: str) -> str:
    text = _with_variables(files.text("Makefile"))
    rule = re.search(
        rf"^{re.escape(target)} *:(?!=)([^#\n]*).*\n((?:\t.*\n?)*)", text, re.MULTILINE
    )
    if not rule:
        return ""
    return f"make {rule[1]}\n" * bool(rule[1].strip()) + re.sub(r"(?m)^\t[@-]*", "", rule[2])


def _tox(files: RepoFiles, name: str) -> _Script:
    config = files.parsed("tox.toml") or at(files.parsed("pyproject.toml"), "tool", "tox")
    if isinstance(commands := at(config, "env", name, "commands"), list):
        text = "\n".join(" ".join(strings(words)) for words in commands)
        return text, strings(at(config, "env", name, "deps"))
    section = at(files.parsed("tox.ini", ini), f"testenv:{name}")
    return at(section, "commands") or "", plain_lines(at(section, "deps") or "")


def plain_lines(text: str) -> list[str]:
    """The requirements of a tox.ini value, without its conditional lines."""
    lines = map(str.strip, text.splitlines())
    return [line for line in lines if re.fullmatch(r"(-r ?)?\w[^:{#]*", line)]


def _hatch(files: RepoFiles, name: str, arguments: Sequence[str]) -> _Script:
    environment, _, script = name.rpartition(":")
    environments = files.parsed("hatch.toml") or at(files.parsed("pyproject.toml"), "tool", "hatch")
    config = at(environments, "envs", environment or "default")
    found = at(config, "scripts", script) or " ".join([script, *arguments])
    needs = strings(at(config, "dependencies")) + strings(at(config, "extra-dependencies"))
    return found if isinstance(found, str) else "\n".join(strings(found)), needs
