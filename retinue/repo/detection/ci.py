"""The jobs of a repository's CI, on GitHub, Gitea, Forgejo or GitLab."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from packaging.version import Version

from retinue.core.errors import BadInput
from retinue.core.json_values import at, items
from retinue.repo.detection.files import WORKFLOWS, RepoFiles, strings, texts, yaml_data

_CHECKS_A_CHANGE = {"push", "pull_request", "merge_group", "workflow_call"}
_PIN = re.compile(r"(\w[\w.-]*)([=~]=)\$\{\{\s*matrix\.([\w-]+)\s*\}\}(\.[0*]|)")
_RELEASES = re.compile(r"release|publish|deploy|autofix")


@dataclass(frozen=True)
class Step:
    """A script or an action."""

    run: str = ""
    folder: str = "."
    uses: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Container:
    """A service of a CI job or of a Compose file."""

    label: str  # also its host name
    image: str
    env: dict[str, str] = field(default_factory=dict)
    ports: list[str] = field(default_factory=list)  # such as "5433:5432"
    command: str = ""


@dataclass(frozen=True)
class Job:
    """A job, with the first value of its matrix in place of each reference to that."""

    source: str
    name: str
    steps: list[Step]
    env: dict[str, str]
    services: list[Container]
    pins: dict[str, str] = field(default_factory=dict)  # by package: its newest in the matrix


def read_jobs(files: RepoFiles, left_out: list[str]) -> list[Job]:
    """The jobs that check a change. A file that cannot be read is added to `left_out`."""
    jobs: list[Job] = []
    for path in files.find(*WORKFLOWS):
        if path in files.texts and not _RELEASES.search(path):
            try:
                data = files.parsed(path, yaml_data)
                jobs += (_gitlab if path == ".gitlab-ci.yml" else _actions)(path, data)
            except BadInput as error:
                left_out.append(f"the linters and services of one CI file: {error}")
    return jobs


def _actions(path: str, data: Any) -> Iterator[Job]:
    events = at(data, "on")
    if events and _CHECKS_A_CHANGE.isdisjoint([events] if type(events) is str else strings(events)):
        return
    for name in strings(at(data, "jobs")):
        if not _RELEASES.search(name):
            yield _actions_job(path, name, data)


def _actions_job(path: str, name: str, data: Any) -> Job:
    job = at(data, "jobs", name)
    matrix = at(job, "strategy", "matrix")
    first = {key: values[0] for key in strings(matrix) if (values := items(at(matrix, key)))}
    known = {"matrix": texts(first.get("include")) | texts(first)}
    known["env"] = texts(at(data, "env")) | texts(at(job, "env"))

    def filled(value: Any) -> str:
        def known_value(use: re.Match[str]) -> str:
            return known[use[1]].get(use[2], use[0])

        text = texts({"": value}).get("", "")
        for _ in known:  # a variable's value may refer to the matrix
            text = re.sub(r"\$\{\{\s*(matrix|env)\.([\w-]+)\s*\}\}", known_value, text)
        return text

    def mapping(value: Any) -> dict[str, str]:
        return {key: filled(text) for key, text in texts(value).items()}

    keys = ("defaults", "run", "working-directory")
    folder = at(job, *keys) or at(data, *keys) or "."
    steps = [
        Step(
            run=filled(at(step, "run")),
            folder=filled(at(step, "working-directory") or folder),
            uses=filled(at(step, "uses")),
            inputs=mapping(at(step, "with")),
            env=mapping(at(step, "env")),
        )
        for step in items(at(job, "steps"))
    ]
    services = [
        Container(
            label,
            image=filled(at(service, "image") or service),
            env=mapping(at(service, "env")),
            ports=list(map(filled, items(at(service, "ports")))),
        )
        for label in strings(at(job, "services"))
        if (service := at(job, "services", label))
    ]
    return Job(path, name, steps, mapping(known["env"]), services, _pins(job))


def _pins(job: Any) -> dict[str, str]:
    matrix, pins = at(job, "strategy", "matrix"), {}
    scripts = (texts(step).get("run", "") for step in items(at(job, "steps")))
    for line in re.findall("pip install .*", "\n".join(scripts)):
        for package, operator, key, end in _PIN.findall(line):
            values = [*items(at(matrix, key)), *(at(e, key) for e in items(at(matrix, "include")))]
            numbers = [str(each) for each in values if type(each) in (str, int)]
            if versions := [each for each in numbers if re.fullmatch(r"\d{1,9}(\.\d{1,9})*", each)]:
                pins[package] = f"{package}{operator}{max(versions, key=Version)}{end}"
    return pins


def _gitlab(path: str, data: Any) -> Iterator[Job]:
    for name in strings(data):
        job = at(data, name)
        if not (script := at(job, "script")) or _RELEASES.search(name):
            continue
        env = texts(at(data, "variables")) | texts(at(job, "variables"))
        listed = at(job, "services") or at(data, "default", "services") or at(data, "services")
        services = []
        for service in items(listed):
            image = str(at(service, "name") or service)
            label = at(service, "alias") or image.partition(":")[0].replace("/", "-")
            services.append(Container(str(label), image, env | texts(at(service, "variables"))))
        run = script if isinstance(script, str) else "\n".join(strings(script))
        yield Job(path, name, [Step(run=run)], env, services)
