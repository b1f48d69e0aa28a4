"""A real Gitea on loopback, and the people who use it."""

import asyncio
import base64
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from retinue.storage.programs.conda import conda_program

VERSION = "1.25.5"
_NOBODY = 65534  # Gitea refuses to run as root
_SETTINGS = """\
RUN_USER = {user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
[api]
MAX_RESPONSE_ITEMS = 3
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[repository.pull-request]
DELAY_CHECK_FOR_INACTIVE_DAYS = -1
[log]
LEVEL = Error
"""


@dataclass
class Person:
    """Paths follow that of the repository, unless they begin with two slashes."""

    gitea: "Gitea"
    name: str
    token: str
    repo: str = ""

    async def __call__(self, method, path, **body):
        path = path[1:] if path.startswith("//") else f"/repos/{self.repo}{path}"
        headers = {"authorization": f"Bearer {self.token}"}
        response = await self.gitea.http.request(method, path, json=body or None, headers=headers)
        assert response.is_success, (method, path, response.status_code, response.text)
        return response.json() if response.content else None

    async def write(self, path, text, branch="main"):
        """Commit one file. Returns the commit."""
        listed = await self("GET", f"/contents?ref={branch}")
        old = next(({"sha": each["sha"]} for each in listed if each["path"] == path), {})
        content = base64.b64encode(text.encode()).decode()
        method = "PUT" if old else "POST"
        made = await self(method, f"/contents/{path}", content=content, branch=branch, **old)
        return made["commit"]["sha"]

    async def read(self, path, ref):
        return base64.b64decode(
            (await self("GET", f"/contents/{path}?ref={ref}"))["content"]
        ).decode()

    async def issue(self, title, body="", label=True):
        number = (await self("POST", "/issues", title=title, body=body))["number"]
        if label:
            await self.label(number)
        return number

    async def label(self, number):
        await self("POST", f"/issues/{number}/labels", labels=["retinue"])

    async def unlabel(self, number):
        await self("DELETE", f"/issues/{number}/labels")

    async def say(self, number, body):
        return await self("POST", f"/issues/{number}/comments", body=body)

    async def said_by_bot(self, number):
        comments = await self("GET", f"/issues/{number}/comments")
        return [each["body"] for each in comments if each["user"]["login"] == "bot"]

    async def pulls(self):
        found, page = [], 1
        while listed := await self("GET", f"/pulls?state=all&page={page}"):
            found, page = found + listed, page + 1
        return found


class Gitea:
    """Its pages hold three entries, so that every list that matters has several."""

    def __init__(self, url, http):
        self.url, self.http, self.tokens = url, http, {}

    async def new_token(self, name, scopes=("write:repository", "write:issue", "read:user")):
        asked = {"name": uuid.uuid4().hex, "scopes": scopes}
        response = await self.http.post(
            f"/users/{name}/tokens", json=asked, auth=(name, "password")
        )
        return response.raise_for_status().json()["sha1"]

    async def repository(self, *, private=True):
        """Its owner and a stranger who may read it. The account `bot` may write to it."""
        name = f"app-{uuid.uuid4().hex[:8]}"
        owner, stranger = (
            Person(self, each, self.tokens[each], f"owner/{name}") for each in ("owner", "stranger")
        )
        await owner("POST", "//user/repos", name=name, auto_init=True, private=private)
        await owner("PUT", "/collaborators/bot", permission="write")
        await owner("PUT", "/collaborators/stranger", permission="read")
        await owner("POST", "/labels", name="retinue", color="#336699")
        return owner, stranger


@asynccontextmanager
async def running_gitea():
    program = await conda_program("gitea", VERSION) / "bin" / "gitea"
    folder = Path(tempfile.mkdtemp(prefix="retinue-gitea-"))  # that its user can reach
    try:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        start = _prepare(program, folder, port)
        owner = ("--username", "owner", "--password", "password", "--email", "owner@example.org")
        admin = ("admin", "user", "create", "--admin", "--must-change-password=false", *owner)
        for words in (("migrate",), admin):
            assert await (await start(*words)).wait() == 0, (folder / "output").read_text()
        server, url = await start("web"), f"http://127.0.0.1:{port}"
        try:
            async with httpx.AsyncClient(
                base_url=f"{url}/api/v1", trust_env=False, timeout=60
            ) as http:
                await _until_ready(http, server, folder)
                yield await _with_people(Gitea(url, http))
        finally:
            with suppress(ProcessLookupError):
                server.kill()
            await server.wait()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _prepare(program, folder, port):
    is_root = os.geteuid() == 0
    user = "nobody" if is_root else os.environ.get("USER", "gitea")
    (folder / "custom/conf").mkdir(parents=True)
    (folder / "custom/conf/app.ini").write_text(_SETTINGS.format(user=user, port=port))
    shutil.copy(program, folder / "gitea")
    for path in (folder, *folder.rglob("*")) if is_root else ():
        os.chown(path, _NOBODY, _NOBODY)

    async def start(*words):
        with (folder / "output").open("a") as output:
            return await asyncio.create_subprocess_exec(
                *(folder / "gitea", "-w", folder, *words),
                cwd=folder,
                env={"PATH": os.environ["PATH"], "HOME": str(folder), "USER": user},
                stdout=output,
                stderr=subprocess.STDOUT,
                **({"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if is_root else {}),
            )

    return start


async def _until_ready(http, server, folder):
    while True:
        assert server.returncode is None, (folder / "output").read_text()
        with suppress(httpx.TransportError):
            if (await http.get("/version")).is_success:
                return
        await asyncio.sleep(0.1)


async def _with_people(gitea):
    for name in ("bot", "stranger"):
        asked = {"username": name, "password": "password", "email": f"{name}@example.org"}
        asked["must_change_password"] = False
        made = await gitea.http.post("/admin/users", json=asked, auth=("owner", "password"))
        made.raise_for_status()
        gitea.tokens[name] = await gitea.new_token(name)
    gitea.tokens["owner"] = await gitea.new_token("owner", ["all"])
    return gitea
