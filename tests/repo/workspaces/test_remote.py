"""URLs, against git's own HTTP server on loopback."""

import base64
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.workspace import Workspace
from retinue.repo import workspaces
from retinue.repo.workspaces.remote import Remote
from retinue.repo.workspaces.sources import find
from tests.repo.workspaces.repositories import ENV, repository, sh, tree


class GitOverHttp(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        login = f"Basic {base64.b64encode(b'me:the-password').decode()}"
        if path.startswith("/private") and self.headers["Authorization"] != login:
            answer = b"Status: 401 No\r\nWWW-Authenticate: Basic\r\n\r\n"
        elif path.startswith("/broken"):
            answer = b"Status: 503 Down\r\n\r\n"
        else:
            answer = subprocess.run(
                ["git", "http-backend"],
                input=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                capture_output=True,
                env=ENV
                | {
                    "GIT_PROJECT_ROOT": self.server.root,
                    "GIT_HTTP_EXPORT_ALL": "1",
                    "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                    "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                    "REQUEST_METHOD": self.command,
                    "PATH_INFO": path,
                    "QUERY_STRING": query,
                },
            ).stdout
        has_status = answer.startswith(b"Status: ")
        self.wfile.write(b"HTTP/1.0 " + (answer[8:] if has_status else b"200 OK\r\n" + answer))

    do_POST = do_GET


@pytest.fixture
def url(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        server.root = tmp_path
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
async def test_a_branch_a_tag_or_a_commit_is_fetched(tmp_path, url, pin, hashing):
    repo = repository(tmp_path / "repo", init=f"--object-format={hashing}")
    sh(
        repo,
        "git tag -am v1 v1; git branch a/b; for n in 2 3; do git commit -qm $n --allow-empty; done",
    )
    middle = sh(repo, "git rev-parse HEAD~1")
    for ref in ["HEAD", "a/b", "v1", middle, middle[:8]]:
        base = await pin(f"{url}/repo", ref=ref, allowed=[])
        assert base.commit == sh(repo, f"git rev-parse {ref}^{{commit}}")


async def test_the_hosts_credentials_fetch_and_stay_on_the_host(tmp_path, url, pin, laid):
    repo = repository(tmp_path / "private")
    (tmp_path / "logins").write_text(url.replace("//", "//me:the-password@") + "\n")
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file {tmp_path}/logins\n")
    sandbox = await laid(await pin(f"{url}/private"))
    assert await sandbox.tree() == tree(repo)
    assert await sandbox.sh("grep -rlE 'the-password|127.0.0.1' . || true") == ""


async def test_nobody_is_asked_for_a_password(tmp_path, url, pin, monkeypatch):
    sh(tmp_path, rf"printf '#!/bin/sh\ntouch {tmp_path}/asked' > ask; chmod +x ask")
    monkeypatch.setenv("GIT_ASKPASS", str(tmp_path / "ask"))
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "ask"))
    with pytest.raises(BadInput, match="credential helper"):
        await pin(f"{url}/private")
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize(
    ("name", "ref", "kind", "message"),
    [
        ("repo", "absent", BadInput, "no branch, tag or commit 'absent'"),
        ("repo", "refs/heads/*", BadInput, "no branch, tag or commit"),
        ("repo", "f" * 40, BadInput, "no branch, tag or commit"),
        ("absent", "HEAD", BadInput, "not found"),
        ("broken", "HEAD", Unavailable, "503"),
    ],
)
async def test_a_failed_fetch_names_its_cause(tmp_path, url, pin, name, ref, kind, message):
    repository(tmp_path / "repo")
    with pytest.raises(kind, match=message):
        await pin(f"{url}/{name}", ref=ref)


async def test_the_preflight_asks_the_server(tmp_path, url):
    repository(tmp_path / "repo")
    await workspaces.check_source(Workspace(repo=f"{url}/repo"), allowed=[])
    with pytest.raises(BadInput, match="'absent'"):
        await workspaces.check_source(Workspace(repo=f"{url}/repo", ref="absent"), allowed=[])


# `find` only judges a URL. It connects to nothing.
@pytest.mark.parametrize(
    "repo",
    ["git@example.org:a/b.git", "ssh://git@example.org:22/b", "https://me@example.org/a/@b"],
)
async def test_the_usual_urls_are_known(repo):
    assert await find(repo, "HEAD", []) == Remote(repo)


@pytest.mark.parametrize(
    "repo",
    [
        "ext::true",
        "fd::3",
        "-oX=y:z",
        "ssh://-oX=y/z",
        "a@-oX:z",
        "ftp://example.org/a",
        "a\0b",
        "",
    ],
)
async def test_a_repo_cannot_choose_an_option_or_a_transport(repo):
    with pytest.raises(BadInput, match="must be a folder"):
        await find(repo, "HEAD", None)


@pytest.mark.parametrize("ref", ["--all", "+main", "main:other", "^main", "a\nb", ""])
async def test_a_ref_cannot_be_an_option_or_a_refspec(tmp_path, ref):
    with pytest.raises(BadInput, match="must be a branch"):
        await find(str(tmp_path), ref, None)


async def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(BadInput, match="holds a password") as refusal:
        await find("https://me:hunter2@example.org/a", "HEAD", None)
    assert "hunter2" not in str(refusal.value)
