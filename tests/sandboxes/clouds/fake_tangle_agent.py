"""The agent route of the fake Tangle."""

import asyncio
import base64
import binascii
import contextlib
import json
import re

from starlette.responses import StreamingResponse

from retinue.core.records.agent import AgentTask, McpLink
from retinue.harnesses.protocol import AgentEnvironment
from retinue.harnesses.registry import HARNESSES
from retinue.sandboxes.protocol import Command, SandboxGone
from tests.sandboxes.clouds.fake import Refusal, only, require


class Run:
    """One turn. Each listener gets it from the start. It needs a listener, unless detached."""

    def __init__(self, box, body, execution, router):
        self.box, self.body, self.execution, self.router = box, body, execution, router
        self.status = "running"
        self.task = None
        self._frames = []
        self._news = asyncio.Event()
        self._hang_ups = 0

    def hang_up(self):
        """End the open streams, as a proxy might."""
        self._hang_ups += 1
        if not self.body.get("detach"):
            self.task.cancel()
        self._wake()

    async def play(self, agent):
        try:
            async for event, data in agent(self):
                self._emit(event, data)
            self.status = "completed"
        except asyncio.CancelledError:
            self._emit("done", {"status": "cancelled"})
            self.status = "cancelled"
        finally:
            self.status = "failed" if self.status == "running" else self.status
            self._wake()

    def stream(self):
        async def frames(hang_ups):
            yield "event: connection.established\ndata: {}\n\n: keep-alive\n\n"
            sent = 0
            while hang_ups == self._hang_ups:
                if sent < len(self._frames):
                    yield self._frames[sent]
                    sent += 1
                elif self.status == "running":
                    await self._news.wait()
                else:
                    return

        return StreamingResponse(frames(self._hang_ups), media_type="text/event-stream")

    def _emit(self, event, data):
        text = json.dumps(data, ensure_ascii=False)
        self._frames.append(f"id: {len(self._frames)}\nevent: {event}\ndata: {text}\n\n")
        self._wake()

    def _wake(self):
        self._news.set()
        self._news = asyncio.Event()


def check_run(body):
    only(body, "id sessionId turnId ttlMs detach parts backend")
    require(
        body.get("ttlMs", 1) <= 6 * 3600_000, "ttlMs is too long", "EXECUTION_TTL_EXCEEDS_LIMIT"
    )
    backend = only(body["backend"], "type profile model runtimeSecrets", "backend")
    only(backend.get("model", {}), "provider model", "backend.model")
    profile = only(backend["profile"], "name harness model prompt tools permissions mcp", "profile")
    only(profile["model"], "provider default", "profile.model")
    prompt = only(profile.get("prompt", {}), "systemPrompt appendSystemPrompt instructions")
    require(backend["type"] != "claude-code" or "systemPrompt" not in prompt, "it cannot replace")
    require(profile["harness"] == backend["type"], "two harnesses", "BACKEND_HARNESS_CONFLICT")
    job_of(body)
    return body


def job_of(body):
    profile, secrets = body["backend"]["profile"], body["backend"].get("runtimeSecrets", {})

    def resolve(value, name=""):
        require(isinstance(value, dict), "an MCP value must be an object")
        if only(value, "kind value key format")["kind"] == "public":
            credential = re.search("authorization|token|key|secret", name, re.IGNORECASE)
            require(not credential, f"{name} needs a secret-ref")
            return value["value"]
        require(value["key"] in secrets, f"nothing is bound to {value['key']}")
        return ("Bearer " if value.get("format") == "bearer" else "") + secrets[value["key"]]

    def link(server):
        if "url" in server:
            headers = only(server, "transport url headers").get("headers", {})
            return McpLink(
                url=server["url"], headers={k: resolve(v, k) for k, v in headers.items()}
            )
        only(server, "transport command args env cwd")
        return McpLink(
            command=(server["command"], *map(resolve, server.get("args", ()))),
            env={k: resolve(v, k) for k, v in server.get("env", {}).items()},
        )

    try:
        task = b"".join(base64.b64decode(p["text"], validate=True) for p in body["parts"]).decode()
    except (binascii.Error, UnicodeDecodeError):
        raise Refusal(400, "INVALID_TEXT_PART", "text must be base64 of UTF-8") from None
    return AgentTask(
        system_prompt=profile.get("prompt", {}).get("appendSystemPrompt", ""),
        task=task,
        model=profile["model"]["default"],
        mcp={name: link(server) for name, server in profile.get("mcp", {}).items()},
        seconds=body.get("ttlMs", 3600_000) // 1000,
    )


async def real_agent(run):
    """Runs the CLI in the sandbox. Only OpenCode's usage is reported, and only at the end."""
    job, harness = job_of(run.body), HARNESSES[run.body["backend"]["type"]]
    backend = {"provider": "tangle-router", "model": job.model, "source": "request"}
    yield "execution.started", {"executionId": run.execution, "effectiveBackend": backend}
    reader, calls, used = harness.reader(), 0, {"inputTokens": 0, "outputTokens": 0}
    async for event in _cli_events(run, harness, job):
        if event.get("type") == "step_finish":
            used["inputTokens"] += event["part"]["tokens"]["input"]
            used["outputTokens"] += event["part"]["tokens"]["output"]
        for entry in reader.read(event):
            calls += entry.kind in ("call", "say")
            part = {"id": f"part-{calls}", "type": "tool", "tool": entry.tool}
            match entry.kind:
                case "say":
                    part = {"id": part["id"], "type": "text", "text": entry.text}
                case "call":
                    part["state"] = {"status": "running", "input": entry.text}
                case "result":
                    part["state"] = {"status": "completed", "output": entry.text}
                case "end":
                    yield "result", {"finalText": entry.text, "usage": used}
                    yield "done", {"status": "completed", "tokenUsage": used}
                case "error":
                    yield "error", {"code": "AGENT_FAILED", "message": entry.text}
            if entry.kind in ("say", "call", "result"):
                yield "message.part.updated", {"part": part}


async def _cli_events(run, harness, job):
    sandbox, name = run.box.sandbox, f"agent-{run.execution}"
    place = AgentEnvironment(
        workspace=run.box.cwd,
        home="/home/agent",
        model_url=run.router.removesuffix("/v1"),
        token="the-sandbox-own-router-key",
    )
    launch = harness.launch(job, place)
    for path, data in launch.files.items():
        await sandbox.write(path, data)
    argv = ["env", "-C", run.box.cwd, f"PWD={run.box.cwd}", *launch.argv]
    await sandbox.start(name, Command(argv=argv, env=launch.env, stdin=launch.stdin))
    rest = b""
    try:
        async for part in sandbox.follow(name, wait=0.2):
            *lines, rest = (rest + part.stdout).split(b"\n")
            for line in lines:
                yield json.loads(line)
    finally:
        with contextlib.suppress(SandboxGone):
            await sandbox.stop(name)
