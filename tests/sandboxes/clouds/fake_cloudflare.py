"""The Worker of deploy/cloudflare under Cloudflare's real runtime, with local sandboxes as its
containers. Whatever host the Worker fetches, the request comes to this server.
"""

import asyncio
import json
import shutil
from functools import partial
from pathlib import Path

from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse
from starlette.routing import Route

from retinue.harnesses import NpmPackage
from retinue.sandboxes import CloudflareProvider, Command, SandboxGone
from retinue.serving import listen
from tests.sandboxes.clouds.fake import FakeCloud

KEY = "key-of-the-test-worker"
DEPLOY = Path(__file__).parents[3] / "deploy/cloudflare"
WORKERD = NpmPackage(
    name="workerd",
    version="1.20261211.1",
    program="workerd",
    folders=("@cloudflare/workerd-*/bin",),
)
_ONLY_PATH = 'exec env -i "PATH=$PATH" "$@"'
_CONFIG = """
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "machines", external = (address = "%(machines)s", http = ())),
    (name = "internet", external = (address = "%(machines)s", http = ())),
    (name = "disk", disk = (path = "storage", writable = true)),
    (name = "worker", worker = (
      modules = [
        (name = "fake.js", esModule = embed "fake_cloudflare.js"),
        (name = "worker.js", esModule = embed "%(main)s"),
      ],
      compatibilityDate = "%(compatibility_date)s",
      bindings = [(name = "MACHINES", service = "machines"), %(bindings)s],
      durableObjectNamespaces = [%(classes)s],
      durableObjectStorage = (localDisk = "disk"),
    )),
  ],
  sockets = [
    (name = "worker", http = (), service = "worker"),
    (name = "network", http = (style = proxy), service = (name = "worker", entrypoint = "Network")),
  ],
);
"""


class FakeCloudflare(FakeCloud):
    def __init__(self, key=KEY):
        super().__init__()
        self.boxes = {}  # by the id of the Durable Object
        self._secrets = {} if key is None else {"CLOUDFLARE_SANDBOX_API_KEY": key}

    @property
    def env(self):
        return {"CLOUDFLARE_SANDBOX_API_KEY": KEY, "CLOUDFLARE_SANDBOX_URL": self.worker_url}

    @property
    def factory(self):
        return partial(CloudflareProvider, KEY, base_url=self.worker_url)

    def provider(self, api_key=KEY):
        provider = CloudflareProvider(api_key, base_url=self.worker_url)
        self._stack.push_async_callback(provider.aclose)
        return provider

    def proxy_of(self, box):
        return f"http://{box}:x@127.0.0.1:{self._network_port}"

    async def __aenter__(self):
        program = await WORKERD.folder("native") / "workerd"
        await super().__aenter__()
        self._write_config()
        with listen() as worker, listen() as network:
            self.worker_url = f"http://127.0.0.1:{worker.getsockname()[1]}"
            self._network_port = network.getsockname()[1]
            process = await asyncio.create_subprocess_exec(
                *(program, "serve", "config.capnp"),
                f"--socket-fd=worker={worker.fileno()}",
                f"--socket-fd=network={network.fileno()}",
                pass_fds=(worker.fileno(), network.fileno()),
                cwd=self._root,
            )
        self._stack.push_async_callback(process.wait)
        self._stack.callback(process.kill)
        return self

    def _write_config(self):
        """From wrangler.json, so that a mistake in its names fails the tests."""
        wrangler = json.loads((DEPLOY / "wrangler.json").read_text())
        texts = (wrangler["vars"] | self._secrets).items()
        bindings = [f'(name = "{name}", text = {json.dumps(text)})' for name, text in texts] + [
            f'(name = "{each["name"]}", durableObjectNamespace = "{each["class_name"]}")'
            for each in wrangler["durable_objects"]["bindings"]
        ]
        classes = [
            f'(className = "{name}", uniqueKey = "{name}", enableSql = true,'
            " preventEviction = true)"
            for name in wrangler["exports"]
        ]
        values = {
            "machines": self.url.removeprefix("http://"),
            "bindings": ", ".join(bindings),
            "classes": ", ".join(classes),
        }
        (self._root / "config.capnp").write_text(_CONFIG % (wrangler | values))
        (self._root / "storage").mkdir()
        shutil.copy(DEPLOY / wrangler["main"], self._root)
        shutil.copy(Path(__file__).with_suffix(".js"), self._root)

    def routes(self):
        return [
            Route("/containers/{box}/start", self._start, methods=["POST"]),
            Route("/containers/{box}/exec", self._exec, methods=["POST"]),
            Route("/containers/{box}/destroy", self._destroy, methods=["POST"]),
            Route("/moved", lambda _: RedirectResponse("http://elsewhere.example.net/")),
            Route("/{path:path}", self._page, methods=["GET", "POST"]),
        ]

    def refused(self, request, refusal):
        return PlainTextResponse(refusal.message, refusal.status)

    async def lose(self, box):
        if sandbox := self.boxes.pop(box, None):
            await self.halt(sandbox.info.key)

    async def _start(self, request):
        box = request.path_params["box"]
        name = f"{box[:16]}-{len(self.requests)}"
        self.boxes[box] = await self.boot(name, env={}, online=False, always=[self._network_port])
        return JSONResponse({})

    async def _exec(self, request):
        box, body = request.path_params["box"], await request.json()
        env = (body["env"] | {"http_proxy": self.proxy_of(box), "no_proxy": "127.0.0.1"}).items()
        argv = ["sh", "-c", _ONLY_PATH, "sh", *(f"{n}={value}" for n, value in env), *body["argv"]]
        command = Command(argv=argv, stdin=body["stdin"].encode())
        try:
            ran = await self.boxes[box].run(command, keep=4 << 20)
        except (KeyError, SandboxGone):
            return PlainTextResponse("the container has stopped", 410)
        streams = {"stdout": ran.stdout.decode(), "stderr": ran.stderr.decode()}
        return JSONResponse({"exitCode": ran.exit_code, **streams})

    async def _destroy(self, request):
        await self.lose(request.path_params["box"])
        return JSONResponse({})

    async def _page(self, request):
        body = (await request.body()).decode()
        return PlainTextResponse(f"{request.url.hostname}{request.url.path} {body}".strip())
