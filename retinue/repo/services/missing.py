"""Naming the server that a command's output says it could not reach."""

import re
from collections.abc import Sequence

from retinue.core.graph.models.service import SERVERS, Service

_PORTS = {
    **{server.port: name for name, server in SERVERS.items()},
    3306: "MySQL",
    5672: "RabbitMQ",
    9092: "Kafka",
    9200: "Elasticsearch",
    11211: "Memcached",
    27017: "MongoDB",
}
_REFUSED = re.compile(
    r"connection refused|ECONNREFUSED|connect call failed|(?:errno|error) (?:111|99|61)\b"
    r"|(?:could not|cannot|can't) connect|No such file or directory",
    re.IGNORECASE,
)
_PORT = re.compile(rf"(?:[\w\]]:|port[ =]|', |PGSQL\.)({'|'.join(map(str, _PORTS))})\b(?!:\d)")


def missing_service(output: str, services: Sequence[Service] = ()) -> str | None:
    """A message, if `output` has a refused connection to the usual port of a well-known server."""
    started = {service.listens_on for service in services}
    for line in filter(_REFUSED.search, output.splitlines()):
        for port in map(int, _PORT.findall(line)):
            if port in started:
                continue
            name = _PORTS[port]
            how = f"Add --service {name}, or `services: [{name}]` to the graph's workspace"
            if name not in SERVERS:
                how = "Add {name, run, ready} for it to the graph's workspace.services"
            return f"nothing listens on port {port}, so the {name} service is missing. {how}"
    return None
