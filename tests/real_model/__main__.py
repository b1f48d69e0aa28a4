"""`make live`: a real model wins a lead-and-coder graph through each API, with nothing scripted."""

import argparse
import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx

from retinue import Endpoint, run_graph
from retinue.models.endpoints import PATHS
from retinue.storage.programs.conda import conda_program
from tests.real_model.weights import model_file
from tests.runs import SPAWN, embedded_server, graph, node

LLAMA_CPP = "==9222 cpu*" if sys.platform == "linux" else "==9222"
WINDOW = 4096
COMMAND = "echo retinue | cksum"  # no model can guess what it prints


def graph_for(api):
    """The prompts are short, because a CPU reads only some dozens of tokens a second."""
    model = {"provider": "llama", "default": "smollm2", "api": api, "temperature": 0}
    checksum = subprocess.check_output(COMMAND, shell=True, text=True).split()[0]
    lead = {"systemPrompt": "Call spawn_worker once. Give it the user's words as the task."}
    return graph(
        nodes=[node("lead", tools=[SPAWN], model=model, prompt=lead), node("coder", model=model)],
        prompts={"short/v1": "Call bash with the command. Then repeat what it printed."},
        edge={"directive": "short/v1", "maxTraversals": 2},
        deliverable={
            "describe": f"Run the command `{COMMAND}`",
            "check": {"contains": checksum},
            "stopOnPass": True,
        },
        budget={"maxTokens": 100_000, "maxTurns": 4, "deadlineMs": 900_000},
    )


@asynccontextmanager
async def llama_server(log):
    prefix, weights = await conda_program("llama.cpp", LLAMA_CPP), await model_file()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        server = await asyncio.create_subprocess_exec(
            *(prefix / "bin" / "llama-server", "--model", weights, "--parallel", "1"),
            *("--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(WINDOW)),
            *("--jinja", "--chat-template-file", Path(__file__).with_name("chat_template.jinja")),
            stdout=output,
            stderr=output,
        )
    try:
        url = f"http://127.0.0.1:{port}/v1"
        async with asyncio.timeout(300), httpx.AsyncClient(trust_env=False) as http:
            while not await is_ready(http, url):
                if server.returncode is not None:
                    sys.exit(f"llama-server exited:\n{log.read_text()[-2000:]}")
                await asyncio.sleep(0.5)
        yield Endpoint(base_url=url, apis=tuple(PATHS), max_output=200)
    finally:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()


async def is_ready(http, url):
    with suppress(httpx.TransportError):
        return (await http.get(f"{url}/health")).is_success
    return False


async def retinue(*words):
    await (await asyncio.create_subprocess_exec(sys.executable, "-m", "retinue", *words)).wait()


async def main(apis, home):
    for name in [name for name in os.environ if name.startswith(("RETINUE_", "TEMPORAL_"))]:
        if name != "RETINUE_CACHE":
            del os.environ[name]
    os.environ |= {"RETINUE_HOME": str(home), "TEMPORAL_CONFIG_FILE": os.devnull}
    # So that SIGTERM, like Ctrl-C, stops both servers.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    lost = []
    async with llama_server(home / "llama.log") as endpoint, embedded_server(home):
        for api in apis:
            began = time.monotonic()
            outcome = await run_graph(graph_for(api), providers={"llama": endpoint})
            print(f"\n== {api}, {time.monotonic() - began:.0f} s", flush=True)
            await retinue("show", outcome.run_id)
            if outcome.result.kind != "winner":
                lost.append(api)
                await retinue("logs", outcome.run_id)
    print(f"\nNo winner through: {', '.join(lost)}" if lost else f"\nWon through {', '.join(apis)}")
    return 1 if lost else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.real_model", description=__doc__)
    parser.add_argument("--api", choices=list(PATHS), action="append", help="by default, each")
    apis = parser.parse_args().api or list(PATHS)
    with tempfile.TemporaryDirectory(prefix="retinue-live-") as folder:
        try:
            status = asyncio.run(main(apis, Path(folder)))
        except (KeyboardInterrupt, asyncio.CancelledError):
            sys.exit("Stopped.")
    sys.exit(status)
