// The Worker that Retinue's `cloudflare` backend calls. See docs/reference/cloudflare.md.
//
//   GET    /v1/sandboxes           -> {KEY: labels}
//   PUT    /v1/sandboxes/KEY       {labels, env, image, seconds, internet, hosts} -> labels
//   POST   /v1/sandboxes/KEY/exec  {argv, env, stdin} -> {exit_code, stdout, stderr}
//   DELETE /v1/sandboxes/KEY       -> {}
//
// A failure is {error}. Status 410 means that the sandbox is gone for good.
import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";

// Cloudflare stops a container whose Durable Object is idle, even while commands run in it. The
// alarm keeps the object active. The timeout stops the container if the alarms ever end.
const ALARM_MS = 5 * 60_000;
const INACTIVITY_MS = 30 * 60_000;
// A shell collects orphaned processes, and survives an agent's `pkill sleep`.
const ENTRYPOINT = ["/bin/sh", "-c", "while :; do sleep 3600; done"];
const ROUTE = /^\/v1\/sandboxes(?:\/([a-z0-9-]{1,40})(\/exec)?)?$/;

const failure = (status, error) => Response.json({ error }, { status });
const gone = () => failure(410, "it was deleted, reached its lifetime or lost its container");
const index = (env) => env.INDEX.getByName("index");
const digest = (text) => crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));

export default {
  async fetch(request, env) {
    const key = env.CLOUDFLARE_SANDBOX_API_KEY?.trim();
    if (!key) {
      const fix = "run: wrangler secret put CLOUDFLARE_SANDBOX_API_KEY";
      return failure(403, `the Worker has no key; ${fix}`);
    }
    const given = await digest(request.headers.get("Authorization") ?? "");
    if (!crypto.subtle.timingSafeEqual(given, await digest(`Bearer ${key}`))) {
      return failure(401, "the key is wrong; set CLOUDFLARE_SANDBOX_API_KEY to the Worker's secret");
    }
    try {
      return await route(request, env);
    } catch (error) {
      return failure(error instanceof SyntaxError ? 400 : 503, String(error));
    }
  },
};

async function route(request, env) {
  const [found, key, exec] = ROUTE.exec(new URL(request.url).pathname) ?? [];
  const sandbox = key && env.SANDBOX.getByName(key);
  switch (found && `${request.method} ${exec ? "exec" : key ? "one" : "all"}`) {
    case "GET all":
      return Response.json(await index(env).list());
    case "PUT one":
      return sandbox.create(key, await request.json());
    case "POST exec":
      return sandbox.exec(await request.json());
    case "DELETE one":
      await sandbox.remove(key);
      return Response.json({});
    default:
      return failure(404, "there is no such route; check CLOUDFLARE_SANDBOX_URL");
  }
}

// One for each key. It stores "spec" from the first create, and "ready" once a command has run.
export class Sandbox extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    // The timeout is forgotten whenever the object restarts, as it does at a deploy.
    if (ctx.container.running) {
      ctx.blockConcurrencyWhile(() => ctx.container.setInactivityTimeout(INACTIVITY_MS));
    }
  }

  async create(key, asked) {
    const { container, storage } = this.ctx;
    const spec = storage.kv.get("spec") ?? { ...asked, key, ends: Date.now() + asked.seconds * 1000 };
    // A container that was ever ready may have held work, so it is never started again.
    if (storage.kv.get("ready")) return this.#alive() ? Response.json(spec.labels) : gone();
    if (!(spec.ends > Date.now())) return gone();
    const images = Object.keys(container.images);
    if (!images.includes(spec.image)) {
      const fix = `add it to wrangler.json, or set sandbox.image to one of: ${images.join(", ")}`;
      return failure(400, `the Worker has no image "${spec.image}"; ${fix}`);
    }
    // In this order, and with no delete in between, so that every container is listed and ends.
    await this.ctx.blockConcurrencyWhile(async () => {
      storage.kv.put("spec", spec);
      await this.#setAlarm(spec);
      await index(this.env).add(key, spec.labels);
      if (container.running) return;
      container.start({
        image: container.images[spec.image],
        instance: this.env.INSTANCE,
        entrypoint: ENTRYPOINT,
        enableInternet: spec.internet === true,
      });
    });
    await container.setInactivityTimeout(INACTIVITY_MS);
    if (spec.hosts.length) {
      const egress = this.ctx.exports.Egress({ props: { hosts: spec.hosts } });
      await container.interceptAllOutboundHttp(egress);
      await container.interceptOutboundHttps("*", egress);
    }
    await (await container.exec(["/bin/sh", "-c", ":"])).output(); // waits for the start
    if (!this.#alive()) return gone();
    storage.kv.put("ready", true);
    return Response.json(spec.labels);
  }

  async exec({ argv, env, stdin }) {
    if (!this.#alive()) return gone();
    try {
      const process = await this.ctx.container.exec(argv, {
        // A process inherits only PATH from its container.
        env: { ...this.ctx.storage.kv.get("spec").env, ...env },
        stdin: stdin ? new Response(stdin).body : undefined,
      });
      const { exitCode, stdout, stderr } = await process.output();
      if (exitCode !== 0 && !this.#alive()) return gone();
      const text = new TextDecoder();
      return Response.json({
        exit_code: exitCode,
        stdout: text.decode(stdout),
        stderr: text.decode(stderr),
      });
    } catch (error) {
      if (!this.#alive()) return gone();
      throw error;
    }
  }

  async remove(key) {
    await this.ctx.blockConcurrencyWhile(async () => {
      if (this.ctx.container.running) await this.ctx.container.destroy();
      await index(this.env).remove(key);
      await this.ctx.storage.deleteAlarm();
      await this.ctx.storage.deleteAll();
    });
  }

  async alarm() {
    const spec = this.ctx.storage.kv.get("spec");
    if (spec) await (Date.now() < spec.ends ? this.#setAlarm(spec) : this.remove(spec.key));
  }

  #setAlarm(spec) {
    return this.ctx.storage.setAlarm(Math.min(spec.ends, Date.now() + ALARM_MS));
  }

  #alive() {
    return this.ctx.container.running && Date.now() < this.ctx.storage.kv.get("spec")?.ends;
  }
}

// The labels of every sandbox, since a Worker cannot list its Durable Objects.
export class Index extends DurableObject {
  add(key, labels) {
    this.ctx.storage.kv.put(key, labels);
  }

  remove(key) {
    this.ctx.storage.kv.delete(key);
  }

  list() {
    return Object.fromEntries(this.ctx.storage.kv.list());
  }
}

// Gets the HTTP and HTTPS requests of a container that has no internet but may reach some hosts.
export class Egress extends WorkerEntrypoint {
  fetch(request) {
    const { hostname } = new URL(request.url);
    const matches = (host) =>
      host.startsWith("*.") ? hostname.endsWith(host.slice(1)) : hostname === host;
    // A redirect goes back to the container, so that its target is checked too.
    if (this.ctx.props.hosts.some(matches)) return fetch(request, { redirect: "manual" });
    const fix = "to allow it, add it to sandbox.egressPolicy.allowDomains";
    return new Response(`${hostname} is not listed; ${fix}\n`, { status: 403 });
  }
}
