"""The services that a repository's tests need, from its CI and its Compose files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.errors import listed, nearest, quoted
from retinue.core.graph.models.service import SERVERS
from retinue.core.json_values import at, items
from retinue.repo.detection.ci import Container, Job, Step
from retinue.repo.detection.devcontainer import is_portable
from retinue.repo.detection.files import COMPOSE, RepoFiles, strings, texts, yaml_data

_IMAGES = {
    "postgres": re.compile(r"(postgres(ql)?|postgis|pgvector|timescaledb)(-(ssl|ha|alpine))?"),
    "redis": re.compile(r"(redis|valkey)(-stack(-server)?)?"),
}
_EXTENSIONS = ("postgis", "pgvector")  # images whose conda-forge packages have the same names
_OLDEST = {"postgres": 13, "redis": 7}  # older builds do not install beside a current Python
_OTHER_SERVERS = re.compile(
    "mysql|mariadb|mongo|rabbitmq|kafka|elasticsearch|opensearch|memcached|mssql|minio|localstack"
    "|clickhouse|cassandra|nats|(postgres(?!t)|redis)(?!.*(exporter|commander|insight))"
)
_RELATED = {
    "postgres": re.compile(r"^PG|POSTGRES|DATABASE|(^|_)DB(_|=)|=postgres", re.IGNORECASE),
    "redis": re.compile(r"REDIS|VALKEY", re.IGNORECASE),
}
_ONLY_FOR_CI = re.compile(r"(CI|PATH|HOME|PGDATA)$|(UV|PIP|TOX|CARGO|COVERAGE|PYTHON)|.*COLOR")
_CLIENTS = {
    "postgres": re.compile(r"""(?m)(^|["'])(psycopg2?(-binary)?|asyncpg)\b|"(pg|postgres)":"""),
    "redis": re.compile(r"""(?m)(^|["'])(io)?redis($|["'<>=~!\[ ])"""),
}
_STARTED = re.compile(
    r"(?:systemctl start|service) +(postgresql|redis)|^\s*(redis)-server\b", re.MULTILINE
)


@dataclass
class Services:
    """`services` is as in a graph file."""

    services: list[Any] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def find_services(files: RepoFiles, jobs: Sequence[Job], asked: Sequence[str]) -> Services:
    """One of each kind, from the first job that has it. `asked` are added if none was found."""
    for name in asked:
        if name not in SERVERS:
            raise BadInput(
                f"--service is {quoted(name)}, but must be one of {listed(SERVERS)}. Another "
                f"service needs a command, in a graph's workspace.services.{nearest(name, SERVERS)}"
            )
    found, kinds, named = Services(), set[str](), set[str]()
    tests_first = sorted(
        jobs,
        key=lambda job: ("test" not in job.source + job.name, "valkey" in job.source + job.name),
    )
    for job in (*tests_first, *_compose_files(files, found.left_out)):
        for container in (*job.services, *filter(None, map(_started_by, job.steps))):
            image = container.image.lower().rpartition("/")[2].partition("@")[0].partition(":")[0]
            kind = next((kind for kind in _IMAGES if _IMAGES[kind].fullmatch(image)), None)
            if kind and kind not in kinds:
                kinds.add(kind)
                _add(found, kind, image, container, job)
            elif not kind and image not in named and (job.steps or _OTHER_SERVERS.search(image)):
                named.add(image)
                found.left_out.append(
                    f"the service {container.label} ({container.image}) of {job.source}; if tests "
                    "need it, add {name, run, ready} to the graph's workspace.services"
                )
    added = [name for name in dict.fromkeys(asked) if name not in kinds]
    found.services += added
    found.guesses += [f"the service {name}, from --service" for name in added]
    manifests = files.find("pyproject.toml", "setup.py", "*requirements*.txt", "package.json")
    for kind in sorted(_CLIENTS.keys() - kinds - set(asked)):
        if user := next((p for p in manifests if _CLIENTS[kind].search(files.text(p))), None):
            found.left_out.append(
                f"a {kind} server: {user} names its client, but no CI or Compose file starts one; "
                f"if tests need it, add --service {kind}"
            )
    return found


def _add(found: Services, kind: str, image: str, container: Container, job: Job) -> None:
    usual = SERVERS[kind].port
    mapped = (re.search(rf"(\d+):{usual}(/tcp)?$", each) for each in container.ports)
    port = next((int(each[1]) for each in mapped if each and 1024 <= int(each[1]) < 65536), usual)
    service: dict[str, Any] = {"name": kind}
    tag = re.search(r":(?:.*pg)?(\d{1,2})(?!\d)", container.image)
    if tag and int(tag[1]) >= _OLDEST[kind] and image != "valkey":
        service["version"] = int(tag[1])
    if port != usual:
        service["port"] = port
    keys = {"password": "PASS(WORD)?"}
    if kind == "postgres":
        keys = {"user": "USER(NAME)?", **keys, "database": "DB|DATABASE"}
    elif required := re.search(r"--requirepass[ =]+[\"']?([^\s\"'$]+)", container.command):
        service["password"] = required[1]
    for key, ending in keys.items():
        for name, value in container.env.items():
            plain = value.isprintable() and 0 < len(value) < 100 and not re.search(r"[$\s]", value)
            if plain and re.fullmatch(rf"((POSTGRES(QL)?|REDIS)_)?({ending})", name):
                service[key] = value
    env, unknown = _variables(kind, container, job, port)
    # Never empty, or tests would get a URL that the project's own CI does not give them.
    service["env"] = env or {"PGHOST" if kind == "postgres" else "REDIS_HOST": "127.0.0.1"}
    found.services.append(service)
    found.tools += [image] if image in _EXTENSIONS else []
    with_variables = f", with {', '.join(env)}" if env else ""
    found.guesses.append(f"the service {kind} on port {port}{with_variables}, from {job.source}")
    if unknown:
        found.left_out.append(
            f"the variables {', '.join(unknown)}, whose values {job.source} lacks"
        )
    if image in ("timescaledb", "redis-stack", "redis-stack-server"):
        found.left_out.append(f"the extensions of {image}: the service is plain {kind}")


def _variables(
    kind: str, container: Container, job: Job, port: int
) -> tuple[dict[str, str], list[str]]:
    """The job's variables as they must be in a sandbox, and the names of those that are unknown."""
    label, usual = re.escape(container.label), SERVERS[kind].port
    of_steps = {name: value for step in job.steps for name, value in step.env.items()}
    env, unknown = {}, []
    for name, given in (job.env | of_steps).items():
        related = _RELATED[kind].search(f"{name}={given}")
        others = any(_RELATED[other].search(f"{name}={given}") for other in _RELATED)
        if _ONLY_FOR_CI.match(name) or not (
            related or (name in job.env and job.steps and not others)
        ):
            continue
        value = re.sub(rf"\$\{{\{{\s*job\.services\.{label}\.ports.*?\}}\}}", str(port), given)
        value = re.sub(rf"(@|//){label}(:{usual})?(?=[/?]|$)", rf"\g<1>127.0.0.1:{port}", value)
        if re.search(r"(HOST(NAME)?|SERVER|ADDR(ESS)?)$", name.upper()):
            value = "127.0.0.1" if value == container.label else value
        elif "PORT" in name.upper() and value == str(usual):
            value = str(port)
        if is_portable(name, value) and "$" not in value:
            env[name] = value
        elif related and "$" in value:
            unknown.append(name)
    return env, unknown


def _started_by(step: Step) -> Container | None:
    """The server that a step starts with an action, with Docker or as a system service."""
    action = step.uses.partition("@")[0].rpartition("/")[2]
    if found := re.search("postgres|redis|valkey", action):
        inputs = {re.split("[ _-]", key)[-1].upper(): text for key, text in step.inputs.items()}
        usual = SERVERS["postgres" if found[0] == "postgres" else "redis"].port
        ports = [f"{inputs.get('PORT', usual)}:{usual}"]
        return Container(found[0], f"{found[0]}:{inputs.get('VERSION', '')}", inputs, ports)
    script = step.run.replace("\\\n", " ")
    if found := re.search(
        r"docker run (.*) ((?:postgres|redis)(?::\S+)?)(?= |$)(.*)", script, re.M
    ):
        env = dict(re.findall(r"(?:-e|--env)[ =][\"']?(\w+)=([^\s\"']*)", found[1]))
        ports = re.findall(r"(?:-p|--publish)[ =](\S+)", found[1])
        return Container(found[2].partition(":")[0], found[2], env, ports, found[3])
    found = _STARTED.search(script)
    return Container("localhost", found[1] or found[2]) if found else None


def _compose_files(files: RepoFiles, left_out: list[str]) -> Iterator[Job]:
    """Each as a job with no steps, whose variables are those of its other containers."""
    paths = [path for path in files.find(*COMPOSE) if path in files.texts]
    for path in sorted(paths, key=lambda path: ("test" not in path, path.count("/"), len(path))):
        try:
            data = at(files.parsed(path, yaml_data), "services")
            override = re.sub(r"(\.ya?ml)$", r".override\1", path)
            more = at(files.parsed(override, yaml_data), "services")
        except BadInput as error:
            left_out.append(f"the services of one Compose file: {error}")
            continue
        dotenv = _assignments(files.text(re.sub(r"[^/]*$", ".env", path, count=1)).splitlines())
        containers = [
            _container(name, (at(data, name), at(more, name)), dotenv) for name in strings(data)
        ]
        users = [
            each for each in containers if not re.search("postg|redis|valkey|admin", each.image)
        ]
        env = {name: value for each in users for name, value in each.env.items()}
        yield Job(path, "", [], env, containers)


def _container(label: str, layers: Sequence[Any], dotenv: dict[str, str]) -> Container:
    def filled(text: str) -> str:
        def value(use: re.Match[str]) -> str:
            return dotenv.get(use[1] or use[3]) or use[2] or use[0]

        return re.sub(r"\$(?:\{(\w+)(?::?-([^}]*)|:?\?[^}]*)?\}|(\w+))", value, text)

    image, env, ports, command = "", dict[str, str](), list[str](), ""
    for layer in layers:
        image = texts(layer).get("image", image)
        command = texts(layer).get("command") or " ".join(strings(at(layer, "command"))) or command
        listed_env = at(layer, "environment")
        env |= (
            texts(listed_env) if isinstance(listed_env, dict) else _assignments(strings(listed_env))
        )
        for port in items(at(layer, "ports")):
            long = texts(port)
            ports.append(
                f"{long.get('published')}:{long.get('target')}" if long else str(port)[:99]
            )
    env = {name: filled(value) for name, value in env.items()}
    return Container(label, filled(image), env, list(map(filled, ports)), filled(command))


def _assignments(lines: Sequence[str]) -> dict[str, str]:
    found = (re.match(r"\s*(?:export )?(\w+)=(.*?)(\s+#.*)?$", line) for line in lines)
    return {each[1]: each[2].strip().strip("\"'") for each in found if each}
