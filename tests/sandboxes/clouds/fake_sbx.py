"""An `sbx` command and its daemon, after Docker's reference pages for the command.

A sandbox reaches only the daemon's proxy, which judges each request by the rules. Every name
that it allows leads to this machine's loopback.
"""

import argparse
import asyncio
import base64
import contextlib
import json
import os
import sys
import uuid
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from unittest import mock
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.routing import Route

from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.sbx import SbxProvider
from tests.sandboxes.clouds.fake import FakeCloud, Refusal, require, splice

# It imports little, since it starts for every call. The reply is a status, a size and the streams.
CLIENT = """
import _socket, binascii, os, sys
stdin = sys.stdin.buffer.read() if "-i" in sys.argv[:3] else b""
fields = [os.environ.get("SSH_AUTH_SOCK", "").encode(), stdin, *map(os.fsencode, sys.argv[1:])]
body = b"".join(map(binascii.b2a_base64, fields))
link = _socket.socket()
link.connect(("127.0.0.1", PORT))
link.sendall(b"POST /cli HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (len(body), body))
reply = b"".join(iter(lambda: link.recv(1 << 20), b"")).partition(b"\\r\\n\\r\\n")[2]
status, size, streams = reply.split(b" ", 2)
sys.stdout.buffer.write(streams[: int(size)])
sys.stderr.buffer.write(streams[int(size) :])
sys.exit(int(status))
"""


def _parser():
    parser = argparse.ArgumentParser(exit_on_error=False)
    parser.error = lambda message: require(False, f"unknown flag: {message}")
    verbs = parser.add_subparsers(dest="verb")
    create = verbs.add_parser("create")
    for option in "--name", "--cpus", "--memory", "--template", "--skills", "--static-mcp":
        create.add_argument(option)
    create.add_argument("--no-progress", action="store_true")
    create.add_argument("agent", choices=["shell"])
    verbs.add_parser("version")
    setting = verbs.add_parser("settings").add_subparsers().add_parser("get")
    setting.add_argument("key")
    setting.add_argument("--json", action="store_true")
    verbs.add_parser("ls").add_argument("--json", action="store_true")
    remove = verbs.add_parser("rm")
    remove.add_argument("--force", action="store_true")
    remove.add_argument("name")
    execute = verbs.add_parser("exec")
    execute.add_argument("-i", action="store_true")
    execute.add_argument("name")
    execute.add_argument("argv", nargs=argparse.REMAINDER)
    actions = verbs.add_parser("policy").add_subparsers(dest="action")
    listing = actions.add_parser("ls")
    listing.add_argument("name", nargs="?")
    listing.add_argument("--json", action="store_true")
    for action in "allow", "deny", "check":
        rule = actions.add_parser(action).add_subparsers().add_parser("network")
        rule.add_argument("--sandbox", dest="name", required=True)  # never the whole machine
        rule.add_argument("--json", action="store_true")
        rule.add_argument("resources")
    return parser


PARSER = _parser()


@dataclass
class Box:
    options: argparse.Namespace
    id: str = field(default_factory=lambda: f"sbx-{uuid.uuid4().hex[:12]}")
    rules: list = field(default_factory=list)  # (decision, resource)
    sandbox: object = None
    clients: int = 0
    stopped: bool = False
    idle: asyncio.Task | None = None


class FakeSbx(FakeCloud):
    """A sandbox stops, and loses its processes, `idle_seconds` after its last client has left."""

    def __init__(self, *, programs=(), idle_seconds=30):
        super().__init__()
        self.programs, self.idle_seconds = tuple(programs), idle_seconds
        self.boxes = {}  # by name
        self.logged_in = True
        self.version = "0.54.1"
        self.settings = {"ssh.agentSocketPath": "", "ssh.agentForwardingEnabled": True}
        self.governed = False  # by an organization, so that local allow rules do nothing
        self.machine_rules = [("deny", "**")]  # as the deny-all preset shows itself
        self.kit_rules = [("allow", "kit.example.org")]

    @property
    def env(self):
        return {"PATH": f"{self._root / 'bin'}:{os.environ['PATH']}"}

    @property
    def factory(self):
        return partial(SbxProvider, self._root / "state")

    def provider(self):
        return self.factory()

    async def __aenter__(self):
        await super().__aenter__()
        (self._root / "bin").mkdir()
        client = CLIENT.replace("PORT", self.url.rpartition(":")[2])
        (self._root / "bin/sbx").write_text(f"#!{sys.executable} -IS{client}")
        (self._root / "bin/sbx").chmod(0o755)
        self._stack.enter_context(mock.patch.dict(os.environ, self.env))
        return self

    def routes(self):
        return [Route("/cli", self._cli, methods=["POST"])]

    def refused(self, _, refusal):
        return Response(f"1 0 ERROR: {refusal.message}\n")

    def allows(self, box, target):
        def matching(rules, decision):
            resources = (resource for own, resource in rules if own == decision)
            return any(fnmatch(target, r if ":" in r else f"{r}:*") for r in resources)

        allowed = matching(self.machine_rules + ([] if self.governed else box.rules), "allow")
        return allowed and not matching(box.rules, "deny")

    async def _cli(self, request):
        ssh_agent, stdin, *argv = map(base64.b64decode, (await request.body()).splitlines())
        options = PARSER.parse_args(list(map(os.fsdecode, argv)))
        require(not ssh_agent, "the user's SSH agent would be forwarded")
        if options.verb == "version":
            said = f"sbx version: v{self.version} 9d79d90\n"
            return Response(f"0 {len(said)} {said}")
        require(self.logged_in, "not authenticated to Docker")
        if options.verb == "exec":
            status, out, err = await self._exec(options, stdin, request)
        else:
            answer = await getattr(self, f"_{options.verb}")(options)
            status, out, err = 0, b"Starting sandboxd\n" + json.dumps(answer).encode(), b""
        return Response(b"%d %d %b%b" % (status, len(out), out, err))

    def _named(self, options):
        require(options.name in self.boxes, f"sandbox '{options.name}' not found")
        return self.boxes[options.name]

    async def _create(self, options):
        require(options.name not in self.boxes, "the sandbox already exists")
        require(options.static_mcp == "none", "the sandbox could attach the user's MCP servers")
        require(options.template in (None, "debian"), "pull access denied: no such image")
        box = self.boxes[options.name] = Box(options, rules=list(self.kit_rules))
        proxy = await asyncio.start_server(
            lambda *client: self.later(self._proxy(box, *client)), "127.0.0.1", 0
        )
        self._stack.callback(proxy.close)
        port = proxy.sockets[0].getsockname()[1]
        env = {"http_proxy": f"http://127.0.0.1:{port}", "no_proxy": "localhost,127.0.0.1"}
        box.sandbox = await self.boot(
            box.id, env=env, online=False, always=[port], programs=self.programs
        )

    async def _settings(self, options):
        return {"key": options.key, "value": self.settings[options.key]}

    async def _ls(self, _):
        return {"sandboxes": [{"name": name} for name in self.boxes]}

    async def _rm(self, options):
        require(options.force, "confirmation needs a terminal")
        box = self._named(options)
        del self.boxes[options.name]
        await self.halt(box.id)

    async def _policy(self, options):
        if options.action == "ls":
            boxes = {options.name: self._named(options)} if options.name else self.boxes
            scopes = {"global": self.machine_rules} | {
                f"sandbox:{name}": box.rules for name, box in boxes.items()
            }
            files = {"scope": "global", "resource_type": "filesystem:read", "decision": "allow"}
            rules = [
                {"scope": scope, "resource_type": "network", "decision": d, "resources": [r]}
                for scope, own in scopes.items()
                for d, r in own
            ]
            return {"rules": [files | {"resources": ["**"]}, *rules]}
        box = self._named(options)
        if options.action == "check":
            return {"allowed": self.allows(box, options.resources)}
        box.rules += [(options.action, resource) for resource in options.resources.split(",")]
        return None

    async def _exec(self, options, stdin, request):
        box = self._named(options)
        box.clients += 1
        running = self.later(box.sandbox.run(Command(argv=options.argv, stdin=stdin), keep=8 << 20))
        left = self.later(request.receive())
        try:
            await asyncio.wait([running, left], return_when=asyncio.FIRST_COMPLETED)
            require(running.done(), "the client has left")
            ended = running.result()
        except SandboxGone:
            raise Refusal(1, "", "the sandbox has stopped") from None
        finally:
            running.cancel()
            left.cancel()
            box.clients -= 1
            if box.idle:
                box.idle.cancel()
            box.idle = self.later(self._stop_if_idle(box))
        return ended.exit_code, ended.stdout, ended.stderr

    async def _stop_if_idle(self, box):
        await asyncio.sleep(self.idle_seconds)
        if not box.clients:
            box.stopped = True
            await self.halt(box.id)

    async def _proxy(self, box, reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            method, target, rest = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
            url = urlsplit(target.decode())
            host = "localhost" if url.hostname == "host.docker.internal" else url.hostname
            if not (url.port and self.allows(box, f"{host}:{url.port}")):
                writer.write(b"HTTP/1.1 403 Blocked by network policy\r\nContent-Length: 0\r\n\r\n")
                return
            far = await asyncio.open_connection("127.0.0.1", url.port)
            path = url._replace(scheme="", netloc="").geturl() or "/"
            far[1].write(b" ".join([method, path.encode(), rest]))
            await splice((reader, writer), far)
