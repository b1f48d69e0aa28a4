// The real Worker, with a stand-in for `ctx.container` that keeps to Cloudflare's documented rules.
// fake_cloudflare.py runs the commands.
import { WorkerEntrypoint } from "cloudflare:workers";
import { Sandbox as RealSandbox } from "worker.js";

export { default, Egress, Index } from "worker.js";

const running = new Map(); // the options of each start, which outlast a restart of the object

function require(condition, message) {
  if (!condition) throw new TypeError(message);
}

class Container {
  images = { default: "registry.example.org/default@sha256:0" };
  intercepts = {};

  constructor(id, machines) {
    Object.assign(this, { id, machines });
  }

  get running() {
    return running.has(this.id);
  }

  async call(action, body = {}) {
    const url = `http://machines/containers/${this.id}/${action}`;
    const response = await this.machines.fetch(url, { method: "POST", body: JSON.stringify(body) });
    if (response.status === 410) running.delete(this.id);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  start(options) {
    require(!this.running, "the container is already running");
    require(typeof options.enableInternet === "boolean", "enableInternet is required");
    require(Object.values(this.images).includes(options.image), "unknown image");
    require(/^(lite|standard-[1-4])$/.test(options.instance), "unknown instance type");
    running.set(this.id, options);
    this.starting = this.call("start");
    this.starting.catch(() => running.delete(this.id));
  }

  async exec(argv, { env = {}, stdin } = {}) {
    require(this.running, "the container is not running");
    require(stdin === undefined || stdin instanceof ReadableStream, "stdin must be a stream");
    await this.starting;
    const ended = this.call("exec", { argv, env, stdin: await new Response(stdin).text() });
    const bytes = (text) => new TextEncoder().encode(text).buffer;
    return {
      output: async () => {
        const { exitCode, stdout, stderr } = await ended;
        return { exitCode, stdout: bytes(stdout), stderr: bytes(stderr) };
      },
    };
  }

  async destroy() {
    await this.starting?.catch(() => {});
    await this.call("destroy");
    running.delete(this.id);
  }

  async setInactivityTimeout(ms) {
    require(ms > 0 && ms <= 6 * 3600_000, "the timeout must be within 6 hours");
    this.timeout = ms;
  }

  async interceptAllOutboundHttp(binding) {
    this.intercepts["http:"] = binding;
  }

  async interceptOutboundHttps(target, binding) {
    require(target === "*", "the stand-in knows only the target *");
    this.intercepts["https:"] = binding;
  }
}

export class Sandbox extends RealSandbox {
  constructor(ctx, env) {
    const value = new Container(ctx.id.toString(), env.MACHINES);
    super(Object.defineProperty(ctx, "container", { value }), env);
  }

  // A request from inside the container. Those for the host "object" are for the tests.
  async fetch(request) {
    const { container, storage } = this.ctx;
    const url = new URL(request.url);
    if (url.host === "object") {
      if (url.pathname === "/restart") this.ctx.abort();
      if (url.pathname === "/alarm") await storage.deleteAlarm().then(() => this.alarm());
      const alarm = (await storage.getAlarm()) - Date.now();
      return Response.json({ alarm, timeout: container.timeout });
    }
    const intercept = !url.port && container.intercepts[url.protocol];
    if (intercept) return intercept.fetch(request);
    if (running.get(container.id).enableInternet) return fetch(request);
    return new Response("no network", { status: 504 });
  }
}

// The containers' network, as an HTTP proxy whose user name is the container's id.
export class Network extends WorkerEntrypoint {
  fetch(request) {
    const [id] = atob(request.headers.get("Proxy-Authorization").split(" ")[1]).split(":");
    return this.env.SANDBOX.get(this.env.SANDBOX.idFromString(id)).fetch(request);
  }
}
