"""Rules about a run's budget, egress policy and workspace."""

import re
from collections.abc import Iterator

from retinue.core.graph.egress import check_pattern
from retinue.core.graph.errors import Problem, escaped, quoted
from retinue.core.graph.models.service import SERVERS
from retinue.core.graph.rules.check import MOST_PATH_PATTERNS, path_flaw
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.mcp import CREDENTIAL, USE_A_REF
from retinue.core.graph.values import is_remote

# Over HTTP a token often stands where the user's name does, so any name there is refused.
_CREDENTIALS = re.compile(
    r"https?://[^/]*@|://[^/:@]*:[^/]*@|://.*[?&]\w*(token|password|key)=", re.IGNORECASE
)


def install_problems(install: Cursor) -> Iterator[Problem]:
    has_steps = install.at("run").value or install.at("tools").value
    if install.value == [] or (isinstance(install.value, dict) and not has_steps):
        yield install.problem("installs nothing; give it run or tools, or remove it")
    inputs = install.at("inputs")
    if len(inputs.items()) > MOST_PATH_PATTERNS:
        yield inputs.problem(f"is over the limit of {MOST_PATH_PATTERNS:,} patterns; name folders")
    for pattern in inputs.items()[:MOST_PATH_PATTERNS]:
        if pattern.text and (flaw := path_flaw(pattern.text)):
            yield pattern.problem(f"is {quoted(pattern.text)}, {flaw}")
    for name, value in install.at("env").entries():
        if name == "PATH":
            yield value.problem("would hide the installed tools; use workspace.install.path")
        elif CREDENTIAL.search(name) and value.text:
            yield value.problem(
                f"looks like a credential, which history would keep; write {USE_A_REF}"
            )


def option_problems(graph: Cursor) -> Iterator[Problem]:
    yield from _budget_problems(graph.at("budget"), graph.at("perWorker"))
    yield from _egress_problems(graph.at("sandbox", "egressPolicy"))
    yield from _workspace_problems(graph.at("workspace"))
    yield from _egress_problems(graph.at("workspace", "install", "egressPolicy"))
    yield from install_problems(graph.at("workspace", "install"))
    yield from _service_problems(graph.at("workspace", "services"))


def _service_problems(services: Cursor) -> Iterator[Problem]:
    ports = set()
    for service in services.items():
        server = SERVERS.get(service.text or service.at("name").text)
        if server and not service.at("run").value:
            port = str(service.at("port").value or server.port)
            if port in ports:
                yield service.problem("has the port of an earlier service; give it another `port`")
            ports.add(port)
        if service.at("env", "PATH").value:
            yield service.at("env", "PATH").problem("cannot be set; use workspace.install.path")


def _budget_problems(pool: Cursor, per_worker: Cursor) -> Iterator[Problem]:
    for key in ("maxIterations", "maxTokens", "maxUsd", "deadlineMs"):
        whole, share = pool.at(key).value, per_worker.at(key).value
        if {type(whole), type(share)} <= {int, float} and share > whole > 0:
            yield per_worker.at(key).problem(
                f"is {share:,.16g}, above the {whole:,.16g} of budget.{key}; "
                "lower it, or raise the budget"
            )


def _egress_problems(policy: Cursor) -> Iterator[Problem]:
    mode, domains = policy.at("mode").text, policy.at("allowDomains")
    if domains.value and mode == "blocked":
        yield domains.problem(f'is not used in mode {quoted(mode)}; use "strict", or remove it')
    for domain in domains.items():
        if isinstance(domain.value, str) and (flaw := check_pattern(domain.value)):
            yield domain.problem(escaped(flaw, 400))


def _workspace_problems(workspace: Cursor) -> Iterator[Problem]:
    repo, ref = workspace.at("repo"), workspace.at("ref")
    if _CREDENTIALS.search(repo.text[:4096]):
        yield repo.problem(
            "holds a user name, password or token, which history would keep; take it out of the "
            "URL and give it to one of git's credential helpers (see `git help credentials`)"
        )
    if repo.value is None and ref.text not in ("", "HEAD"):
        yield ref.problem("needs a repository; set workspace.repo, or pass --repo")
    uncommitted = workspace.at("includeUncommitted")
    if uncommitted.value is True and (repo.value is None or is_remote(repo.text)):
        yield uncommitted.problem("needs a local repository; make workspace.repo a path")
