"""What is guessed for one language of a repository."""

import re
import shlex
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Reporting:
    """A form of the test command that also writes a JUnit report, and what it needs for that."""

    command: str
    report: str
    tools: tuple[str, ...] = ()
    run: tuple[str, ...] = ()


@dataclass
class Plan:
    """The first five fields are those of `workspace.install`."""

    tools: list[str] = field(default_factory=list)
    run: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    command: str | None = None  # runs the tests
    reporting: Reporting | None = None
    tests: list[str] = field(default_factory=list)  # gitignore patterns, for existing and new tests
    test_config: list[str] = field(default_factory=list)  # gitignore patterns
    guesses: list[str] = field(default_factory=list)  # for a person: each guess and its source

    def in_folder(self, folder: str) -> "Plan":
        """This plan, for a project that is in `folder` and not at the top."""
        top = "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", folder)

        def command(text: str) -> str:
            return f"(cd {shlex.quote(f'./{folder}')} || exit; {text})"

        def patterns(listed: list[str]) -> list[str]:
            return [f"{top}{each}" if each[0] == "/" else f"{top}/**/{each}" for each in listed]

        reporting = self.reporting and replace(
            self.reporting,
            command=command(self.reporting.command),
            report=f"{folder}/{self.reporting.report}",
        )
        return replace(
            self,
            run=[command(line) for line in self.run],
            inputs=patterns(self.inputs),
            path=[f"{folder}/{each}" for each in self.path],
            command=self.command and command(self.command),
            reporting=reporting,
            tests=patterns(self.tests),
            test_config=patterns(self.test_config),
            guesses=[f"{folder}/: {guess}" for guess in self.guesses],
        )
