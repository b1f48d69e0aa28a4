import pytest

from retinue.core.errors import BadInput
from tests.repo.detection.projects import PYTHON, WORKFLOW, found_in, workflow

CI = """
on: pull_request
env: {FORCE_COLOR: 1}
jobs:
  test:
    strategy: {matrix: {pg: ["16", "17"]}}
    env: {SETTINGS: app.test, DB_TOKEN: "${{ secrets.DB }}"}
    services:
      db:
        image: pgvector/pgvector:pg${{ matrix.pg }}
        env: {POSTGRES_USER: app, POSTGRES_PASSWORD: 1234, POSTGRES_DB: shop}
        ports: [5433:5432]
      cache: {image: "redis:5-alpine", ports: [6379/tcp]}
      queue: {image: "rabbitmq:4"}
    steps:
      - run: pytest
        env:
          DATABASE_URL: postgres://app:1234@db:5432/shop
          REDIS_HOST: cache
          REDIS_PORT: ${{ job.services.cache.ports[6379] }}
          UNRELATED: x
"""
COMPOSE = """
x-env: &env {CACHE_URL: "redis://:${PASS:-s3}@kv/1", DEBUG: true}
services:
  web: {build: ., environment: {<<: *env}}
  proxy: {image: traefik}
  kv: {image: "redis:8", command: [redis-server, --requirepass, "${PASS:-s3}"]}
  db:
    image: postgres
    environment: ["POSTGRES_USER=${NAME?}", "POSTGRES_PASSWORD=${UNSET}"]
"""


def test_a_workflow_gives_ports_users_and_variables():
    found = found_in(PYTHON | {WORKFLOW: CI, "compose.yaml": COMPOSE})

    env = {"SETTINGS": "app.test", "DATABASE_URL": "postgres://app:1234@127.0.0.1:5433/shop"}
    login = {"user": "app", "password": "1234", "database": "shop"}
    assert found.workspace["services"] == [
        {"name": "postgres", "version": 16, "port": 5433, **login, "env": env},
        {
            "name": "redis",
            "env": {"SETTINGS": "app.test", "REDIS_HOST": "127.0.0.1", "REDIS_PORT": "6379"},
        },
    ]
    assert "pgvector" in found.workspace["install"]["tools"]
    secret, queue = found.left_out
    assert "DB_TOKEN" in secret
    assert queue.startswith("the service queue (rabbitmq:4)")


def test_compose_files_give_them_too():
    override = "services: {db: {ports: !override [{published: 15432, target: 5432}]}}"
    files = {"compose.yaml": COMPOSE, "compose.override.yaml": override, ".env": "NAME='me' # ok"}
    found = found_in(PYTHON | files)

    assert found.workspace["services"] == [
        {
            "name": "redis",
            "version": 8,
            "password": "s3",
            "env": {"CACHE_URL": "redis://:s3@127.0.0.1:6379/1"},
        },
        {"name": "postgres", "port": 15432, "user": "me", "env": {"PGHOST": "127.0.0.1"}},
    ]
    assert not found.left_out


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ({"uses": "a/redis-github-action@1", "with": {"redis-port": 7000}}, {"port": 7000}),
        ({"uses": "a/action-setup-postgres@v7", "with": {"username": "me"}}, {"user": "me"}),
        ("docker run -d -e POSTGRES_DB=x \\\n -p 5432:5432 postgres:17", {"database": "x"}),
        ("sudo systemctl start postgresql.service", {"name": "postgres"}),
    ],
)
def test_a_step_can_start_a_service(step, keys):
    (service,) = found_in(PYTHON | workflow(step)).workspace["services"]
    assert keys.items() <= service.items()


def test_a_service_that_may_be_missing_is_named_and_can_be_asked_for():
    texts = PYTHON | {"requirements.txt": "redis>=5\nfakeredis"}

    assert "add --service redis" in found_in(texts).left_out[0]
    assert not found_in(PYTHON | {"requirements.txt": "fakeredis"}).left_out
    asked = found_in(texts, services=["redis"])
    assert (asked.workspace["services"], asked.left_out) == (["redis"], ())
    assert len(found_in(texts | {WORKFLOW: CI}, services=["redis"]).workspace["services"]) == 2
    with pytest.raises(BadInput, match=r'--service is "postgresql".*Did you mean "postgres"'):
        found_in(texts, services=["postgresql"])
