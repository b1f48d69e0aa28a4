"""A GitHub Enterprise Server on loopback, with one repository that real git serves.

Every request and every successful reply must meet GitHub's published schemas. It also keeps
GitHub's documented rules for pages, conditional requests, rate limits and the size of a body.
"""

import asyncio
import base64
import hashlib
import itertools
import json
import os
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import graphql
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from retinue.serving import listen, serving
from tests.forges import github_schemas

TOKEN = "ghs_0123456789dummy"
_REPO = "/repos/owner/app"
_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


class Refusal(Exception):
    def __init__(self, status, message="Not Found", **headers):
        self.response = JSONResponse({"message": message}, status, headers)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@asynccontextmanager
async def running_github(folder):
    """`folder` is a git repository whose branch is main. The fake pushes and merges in a copy."""
    listener, logs = listen(), listen()
    sites = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in (listener, logs)]
    github = FakeGitHub(await github_schemas.load(), folder, *sites)
    async with serving(github, listener), serving(github.serve_log, logs):
        yield github
    assert not github.faults, github.faults[0]


class FakeGitHub:
    """Each method with the name of an operation of the REST API answers it."""

    def __init__(self, schemas, folder, site, log_site):
        self.schemas, self.site, self.log_site = schemas, site, log_site
        self.url, self.bare = f"{site}/owner/app", folder.parent / "served/owner/app.git"
        subprocess.run(["git", "clone", "-q", "--bare", folder, self.bare], env=_ENV, check=True)
        self.rights = {"owner": "admin", "bot": "write", "triager": "read", "stranger": "read"}
        self.issues, self.pulls, self.edited, self.logs = {}, {}, {}, {}
        self.events, self.comments, self.blockers = (defaultdict(list) for _ in range(3))
        self.reviews, self.lines, self.runs, self.statuses = (defaultdict(list) for _ in range(4))
        self.requests, self.counted = Counter(), 0
        self.forbidden = set()  # operations that the token has no right to
        self.loses_replies = False  # to the first write of each kind
        self.refusals = []  # answers for the next requests
        self.limit, self.reset = 5_000, time.time() + 3600
        self.faults, self.write_times = [], []
        self._ids, self._replies = itertools.count(1), {}

    # What people do

    def git(self, *words):
        who = ("-c", "user.name=Owner", "-c", "user.email=owner@example.org")
        command = ["git", *who, "-C", self.bare, *words]
        return subprocess.run(command, env=_ENV, capture_output=True, text=True).stdout.strip()

    def head(self, branch):
        path = self.bare / "refs/heads" / branch
        return path.read_text().strip() if path.exists() else self.git("rev-parse", branch)

    def issue(self, title, body=None, *, by="owner", labelled_by="owner"):
        number = len(self.issues) + 1
        self.issues[number] = {"number": number, "title": title, "body": body, "labels": []}
        self.issues[number] |= {"user": {"login": by}, "state": "open", "updated_at": now()}
        if labelled_by:
            self.issues[number]["labels"] = [{"name": "Retinue"}]
            self.event(number, "labeled", labelled_by, label={"name": "Retinue"})
        return number

    def event(self, number, event, by, **more):
        made = {"id": next(self._ids), "event": event, "actor": {"login": by}, "created_at": now()}
        self.events[number].append(made | more)

    def say(self, number, body, by="owner"):
        self.comments[number].append(comment := self._text(number, body, by, "created_at"))
        return comment

    def review(self, number, state, body="", by="owner", lines=()):
        review = self._text(number, body, by, "submitted_at") | {"state": state}
        self.reviews[number].append(review)
        for path, line, text in lines:
            where = {"path": path, "line": line, "pull_request_review_id": review["id"]}
            self.lines[number].append(self._text(number, text, by, "created_at") | where)

    def run(self, commit, name, conclusion, log=""):
        made = {"id": next(self._ids), "name": name, "conclusion": conclusion}
        self.runs[commit].append(made | {"status": "completed" if conclusion else "in_progress"})
        self.logs[str(made["id"])] = log

    def said_by_bot(self, number):
        said = (*self.comments[number], *self.lines[number])
        return [each["body"] for each in said if each["user"]["login"] == "bot"]

    def _text(self, number, body, by, time_field):
        if len(body) > 65_536:
            raise Refusal(422, "Body is too long (maximum is 65536 characters)")
        self._issue(number)["updated_at"] = now()
        made = {"id": next(self._ids), "body": body, "user": {"login": by}, time_field: now()}
        return made | {"html_url": f"{self.url}/pull/{number}#c{made['id']}"}

    def _issue(self, number):
        if int(number) not in self.issues:
            raise Refusal(404)
        return self.issues[int(number)]

    # Serving

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        try:
            is_git = request.url.path.startswith("/owner/app.git/")
            response = await (self._git if is_git else self._api)(request)
        except Refusal as refusal:
            response = refusal.response
        except Exception as error:
            self.faults.append(f"{request.method} {request.url}: {error!r}"[:1500])
            response = Response(status_code=400)
        await response(scope, receive, send)

    async def serve_log(self, scope, receive, send):
        request = Request(scope, receive)
        self.faults += ["the token went to the logs' server"] * ("authorization" in request.headers)
        await Response(self.logs[request.url.path[1:]])(scope, receive, send)

    async def _git(self, request):
        expected = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if request.headers.get("authorization") != expected:
            raise Refusal(401, "Bad credentials")
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(self.bare.parents[1]),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.url.path,
            "QUERY_STRING": request.url.query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        body, pipe = await request.body(), subprocess.PIPE
        git = await asyncio.create_subprocess_exec(
            "git", "http-backend", env=env, stdin=pipe, stdout=pipe
        )
        head, _, content = (await git.communicate(body))[0].partition(b"\r\n\r\n")
        if request.url.path.endswith("/git-receive-pack") and b"PACK" in body:
            self.requests["push"] += 1
            self._lose_reply("push")
        return Response(content, headers=dict(x.split(": ") for x in head.decode().split("\r\n")))

    async def _api(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Bad credentials")
        if self.refusals:
            raise self.refusals.pop(0)
        body = json.loads(await request.body() or "null")
        if request.url.path == "/api/graphql":
            return self._graphql(body)
        assert request.headers["x-github-api-version"] == "2022-11-28"
        path, query = request.url.path.removeprefix("/api/v3"), dict(request.query_params)
        operation, values = self.schemas.operation(request.method, path)
        self.schemas.check_request(operation, query, body)
        name = operation["operationId"].replace("/", "_").replace("-", "_")
        if time.time() >= self.reset:
            self.counted, self.reset = 0, time.time() + 3600
        if self.counted >= self.limit:
            limit = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(self.reset) + 1)}
            raise Refusal(403, "API rate limit exceeded", **limit)
        self.counted += 1
        if not path.startswith(_REPO):
            raise Refusal(404)
        if name in self.forbidden:
            raise Refusal(403, "Resource not accessible by personal access token")
        del values["owner"], values["repo"]
        size, page = min(int(query.pop("per_page", 30)), 100), int(query.pop("page", 1))
        self.write_times += [time.monotonic()] * (request.method != "GET")
        value = getattr(self, name)(*values.values(), **query, **body or {})
        self.requests[name] += 1
        if isinstance(value, Response):
            return value
        if request.method != "GET":
            self._lose_reply(name)
            status = 201 if request.method == "POST" else 200
            return JSONResponse(self.schemas.reply(operation, status, value), status)
        return self._page(request, operation, value, size, page)

    def _lose_reply(self, kind):
        if self.loses_replies and self.requests[kind] == 1:
            raise Refusal(502, "Bad Gateway")

    def _page(self, request, operation, value, size, page):
        headers, key = {}, None
        if isinstance(value, tuple):  # a list inside an object
            key, value = value
        if isinstance(value, list):
            if (total := len(value)) > size * page:
                following = request.url.include_query_params(page=page + 1).query
                headers["link"] = f'<{self.site}/api/v3/repositories/1/x?{following}>; rel="next"'
            value = value[size * (page - 1) : size * page]
            value = {"total_count": total, key: value} if key else value
        digest = hashlib.sha256(f"{operation['operationId']}{value}".encode()).hexdigest()
        if request.headers.get("if-none-match") == (etag := f'W/"{digest}"'):
            self.counted -= 1
            return Response(status_code=304)
        if digest not in self._replies:
            self._replies[digest] = self.schemas.reply(operation, 200, value)
        return JSONResponse(self._replies[digest], headers=headers | {"etag": etag})

    def _graphql(self, body):
        def issue(_, number):
            return {"lastEditedAt": self.edited.get(number)}

        root = {"viewer": {"login": "bot"}, "repository": lambda _, **__: {"issue": issue}}
        answer = graphql.graphql_sync(
            self.schemas.graph, body["query"], root, variable_values=body["variables"]
        )
        assert not answer.errors, answer.errors
        return JSONResponse({"data": answer.data})

    # The REST API

    def repos_get(self):
        return {"full_name": "owner/app", "default_branch": "main", "allow_merge_commit": True}

    def repos_get_collaborator_permission_level(self, user):
        if user not in self.rights:
            raise Refusal(404)
        return {"permission": self.rights[user]}

    def git_get_ref(self, ref):
        return {"object": {"sha": self.head(ref.removeprefix("heads/"))}}

    def issues_list_labels_for_repo(self):
        return [{"name": "Retinue"}]

    def issues_list_for_repo(self, state, labels):
        listed = (each for each in reversed(self.issues.values()) if each["state"] == state)
        return [it for it in listed if labels in (each["name"].lower() for each in it["labels"])]

    def issues_get(self, number):
        return self._issue(number)

    def issues_list_events(self, number):
        return self.events[int(number)]

    def issues_list_dependencies_blocked_by(self, number):
        return [self.issues[each] for each in self.blockers[int(number)]]

    def issues_list_comments(self, number):
        return self.comments[int(number)]

    def issues_create_comment(self, number, body):
        return self.say(int(number), body, "bot")

    def issues_update_comment(self, comment_id, body):
        every = (each for listed in self.comments.values() for each in listed)
        if not (comment := next((it for it in every if it["id"] == int(comment_id)), None)):
            raise Refusal(404)
        comment["body"] = body
        return comment

    def pulls_list(self, state, head=None):
        listed = [self._pull(each) for each in reversed(self.pulls)]
        listed = [each for each in listed if state in ("all", each["state"])]
        return [each for each in listed if head in (None, f"owner:{each['head']['ref']}")]

    def pulls_get(self, number):
        pull, approved = self._pull(number), self.reviews[int(number)][-1:]
        is_clean = approved and approved[0]["state"] == "APPROVED"
        return pull | {"mergeable_state": "clean" if is_clean else "blocked"}

    def pulls_create(self, head, base, title, body):
        if self.pulls_list("open", f"owner:{head}"):
            raise Refusal(422, "A pull request already exists")
        number = self.issue(title, by="bot", labelled_by=None)
        self.issues[number]["pull_request"] = {}
        self.pulls[number] = {"branch": head, "merged_at": None}
        return self.pulls_update(number, body)

    def pulls_update(self, number, body):
        if len(body) > 65_536:
            raise Refusal(422, "Body is too long (maximum is 65536 characters)")
        self._issue(number)["body"] = body
        return self._pull(number)

    def pulls_merge(self, number, sha, merge_method, commit_message):
        """As for an admin's token, it does not apply the rule that asks for an approval."""
        pull = self._pull(number)
        if pull["state"] != "open":
            raise Refusal(405, "Pull Request is not mergeable")
        if sha != pull["head"]["sha"]:
            raise Refusal(409, "Head branch was modified")
        tree = self.git("merge-tree", "--write-tree", "main", sha)
        merged = self.git("commit-tree", "-p", "main", "-p", sha, "-m", commit_message, tree)
        self.git("update-ref", "refs/heads/main", merged)
        self.pulls[int(number)]["merged_at"] = now()
        for closed in (number, commit_message.removeprefix("Closes #")):
            self._issue(closed)["state"] = "closed"
        return {"merged": True, "sha": merged}

    def pulls_list_reviews(self, number):
        return self.reviews[int(number)]

    def pulls_list_review_comments(self, number):
        return self.lines[int(number)]

    def pulls_create_reply_for_review_comment(self, number, comment_id, body):
        (first,) = (each for each in self.lines[int(number)] if each["id"] == int(comment_id))
        assert "in_reply_to_id" not in first
        self.review(
            int(number), "COMMENTED", by="bot", lines=[(first["path"], first["line"], body)]
        )
        (reply := self.lines[int(number)][-1])["in_reply_to_id"] = first["id"]
        return reply

    def repos_get_combined_status_for_ref(self, commit):
        return "statuses", self.statuses[commit]

    def checks_list_for_ref(self, commit):
        return "check_runs", [it | {"app": {"slug": "github-actions"}} for it in self.runs[commit]]

    def actions_list_workflow_runs_for_repo(self, head_sha):
        return "workflow_runs", self.runs[head_sha]

    def actions_list_jobs_for_workflow_run(self, run_id):
        every = (each for listed in self.runs.values() for each in listed)
        return "jobs", [each for each in every if each["id"] == int(run_id)]

    def actions_download_job_logs_for_workflow_run(self, job_id):
        return RedirectResponse(f"{self.log_site}/{job_id}", 302)

    def _pull(self, number):
        issue, pull, repo = self._issue(number), self.pulls[int(number)], {"repo": {"id": 1}}
        keys = ("number", "title", "body", "user", "state", "updated_at")
        return {key: issue[key] for key in keys} | {
            "html_url": f"{self.url}/pull/{number}",
            "merged_at": pull["merged_at"],
            "head": {"ref": pull["branch"], "sha": self.head(pull["branch"])} | repo,
            "base": {"ref": "main"} | repo,
        }
