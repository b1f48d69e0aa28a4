"""A `cli-base` worker's tools, in a real sandbox."""

import json
import re

from retinue.core.payloads.builtin_tools import SANDBOX_TOOLS
from retinue.testing import Call, Reply
from tests.host.agents.samples import PNG
from tests.runs import graph, is_lead, run_scripted, team

MAKE_FILES = f"""
cp /bin/sh program
python3 - <<'END'
open("dot.png", "wb").write({PNG!r})
open("huge.png", "wb").write({PNG!r} + bytes(4_000_000))
open("wide.txt", "w", encoding="utf-16").write("wide é")
open("long.txt", "w", encoding="utf-8").write("x" + "€" * 9000)
END
"""


async def test_binary_files_images_encodings_and_nul(home):
    reads = ["program", "dot.png", "huge.png", "wide.txt", "long.txt"]

    def worker(request):
        if request.turn == 0:
            made = [Call("bash", {"command": each}) for each in (MAKE_FILES, "touch a\0b")]
            return Reply(calls=[*made, *(Call("read_file", {"path": path}) for path in reads)])
        if request.turn == 1:
            offset = int(re.search(r"offset (\d+)", request.results[-1])[1])
            return Reply(calls=[Call("read_file", {"path": "long.txt", "offset": offset})])
        return "ANSWER=42"

    data = graph()
    data["nodes"][1]["profile"]["model"] = {"provider": "openai", "default": "claude-sonnet-5-5"}
    _, model = await run_scripted(team("x", worker=worker), data)

    _, second, third = (request for request in model.requests if not is_lead(request))
    _, nul, binary, image, huge, wide, first_part = second.results
    assert "cannot hold a NUL" in nul
    assert binary.startswith("program is a binary file")
    assert ("image/png" in image, second.images) == (True, 1)
    assert "scale it down" in huge
    assert wide == "wide é"
    assert first_part.partition("\n")[0] + third.results[0] == "x" + "€" * 9000


def test_the_schemas_have_no_keyword_that_gemini_refuses():
    assert "exclusive" not in json.dumps([tool.parameters for tool in SANDBOX_TOOLS])
