"""Rules about third-party MCP servers."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

from retinue.core.graph.egress import allows
from retinue.core.graph.errors import Problem, quoted
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import all_nodes

CREDENTIAL = re.compile(
    r"(authorization|token|secret|password|passwd|passphrase|credentials?|cookie"
    r"|(api|access|secret|private|subscription)[_-]?key|(^|[_-])(auth|pat|pass))$",
    re.IGNORECASE,
)
USE_A_REF = "{kind: secret-ref, key: NAME}"


def mcp_problems(graph: Cursor) -> Iterator[Problem]:
    for node in all_nodes(graph):
        on_loop = node.at("profile", "harness").text == LOOP_HARNESS
        for name, server in node.at("profile", "mcp").entries():
            if name == "retinue":
                yield server.problem(
                    "is the name under which host tools are served; choose another"
                )
            if isinstance(server.value, dict) and server.at("enabled").value is not False:
                if on_loop:
                    yield server.problem(
                        f"needs an agent CLI, and {LOOP_HARNESS} has no MCP client; "
                        "change the harness, or use a host tool"
                    )
                yield from _transport_problems(server)
            yield from _url_problems(server.at("url"))
            yield from _value_problems(server)


def blocked_mcp_servers(graph: Graph) -> list[Problem]:
    """The servers that a sandbox could not reach under the graph's egress policy, or with none."""
    policy = graph.sandbox.egress_policy
    problems = []
    for path, node in graph.agents.items():
        for name, server in node.profile.mcp.items():
            if not (server.enabled and server.url):
                continue
            url = urlsplit(server.url)
            host = url.hostname or ""
            if not allows(policy, host, url.port or (443 if url.scheme == "https" else 80)):
                message = (
                    "is on a host that the sandbox may not reach; set sandbox.egressPolicy "
                    f"to mode strict, with {quoted(url.netloc)} in allowDomains"
                )
                problems.append(Problem(f"{path}.profile.mcp.{name}.url", message))
    return problems


def _transport_problems(server: Cursor) -> Iterator[Problem]:
    given = [key for key in ("command", "url") if server.at(key).value is not None]
    if len(given) != 1:
        yield server.problem("must have exactly one of command and url")
        return
    transport, unused = ("http", ["args", "env"]) if given == ["url"] else ("stdio", ["headers"])
    for key in unused:
        if server.at(key).value:
            yield server.at(key).problem(f"is not used by a server with a {given[0]}; remove it")
    if server.at("transport").text not in ("", transport):
        yield server.at("transport").problem(
            f'must be "{transport}" for a server with a {given[0]}'
        )


def _url_problems(cursor: Cursor) -> Iterator[Problem]:
    if not cursor.text:
        return
    try:
        url = urlsplit(cursor.text)
        usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        usable = False
    if not usable or " " in cursor.text:
        yield cursor.problem("must be an http or https URL, such as https://mcp.example.org/mcp")
    elif "@" in url.netloc or any(
        name == "key" or CREDENTIAL.search(name) for name, _ in parse_qsl(url.query)
    ):
        yield cursor.problem(
            f"holds a credential, which history would keep; send it in headers, as {USE_A_REF}"
        )


def _value_problems(server: Cursor) -> Iterator[Problem]:
    for name, value in server.at("env").entries() + server.at("headers").entries():
        if CREDENTIAL.search(name) and value.at("kind").text != "secret-ref":
            yield value.problem(
                f"looks like a credential, which history would keep; write {USE_A_REF}"
            )
    for _, value in server.at("headers").entries():
        if not (value.text or value.at("value").text).isprintable():
            yield value.problem("must be one line of printable text")
