"""The door of a real host, in front of real delegations."""

import asyncio
import logging
from urllib.parse import urlsplit

import pytest
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from retinue import tool
from retinue.core.payloads.builtin_tools import SANDBOX_TOOLS
from retinue.host.bridge import tokens
from retinue.host.bridge.app import BODY_LIMIT
from retinue.storage.blobs.store import StoreUnavailable
from tests.host.bridge.paused_run import paused_run, rpc
from tests.runs import history_of, scheduled

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def repeat(ran):
    @tool
    def repeat(text: str, times: int = 1) -> str:
        """Say it again."""
        ran.append(text)
        return text * times

    return repeat


async def status_before_body(url, authorization):
    """The status that a request gets whose promised body never comes."""
    where = urlsplit(url)
    reader, writer = await asyncio.open_connection(where.hostname, where.port)
    head = f"POST {where.path} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n{authorization}\r\n"
    writer.write(head.encode())
    try:
        return int((await asyncio.wait_for(reader.readline(), 30)).split()[1])
    finally:
        writer.close()


async def test_only_a_delegations_own_token_opens_it_and_only_while_it_works(monkeypatch, repeat):
    async with paused_run(monkeypatch, [repeat], workers=2) as paused:
        own, other = paused.workers
        version, claim, signature = own.token.split(".")
        wrong = [
            "",
            "guess",
            own.token[:-1],
            own.token + "A",
            f"{version}.{claim}.{other.token.split('.')[2]}",
            f"{version}.{other.token.split('.')[1]}.{signature}",
            tokens.mint(b"another deployment's secret", own.bearer),
            other.token,
            "rtn1.é€.😀",
            "rtn1." + "A" * 60_000,
        ]
        for path in ("mcp", "model/v1/chat/completions"):
            for header in ("", *(f"Authorization: Bearer {token}\r\n" for token in wrong)):
                assert await status_before_body(f"{own.base}/{path}", header) == 401, header[:80]
        assert await own.call("repeat", {"text": "in"}) == "in"

        paused.release.set()
        await paused.run.outcome()

        expired = f"Authorization: Bearer {own.token}\r\n"
        assert await status_before_body(f"{own.base}/mcp", expired) == 401


def test_a_token_stands_or_falls_by_a_comparison_in_constant_time(monkeypatch):
    bearer = tokens.TokenClaims(workflow_id="run:s0", workflow_run_id="1", nonce="n")
    token = tokens.mint(b"secret", bearer)
    assert tokens.verify(b"secret", token) == bearer

    monkeypatch.setattr("hmac.compare_digest", lambda given, expected: False)

    assert tokens.verify(b"secret", token) is None


async def test_the_official_client_lists_and_calls_only_granted_tools(monkeypatch, repeat, ran):
    hidden = tool(lambda: ran.append("hidden"), name="hidden")
    async with paused_run(monkeypatch, [repeat], ungranted=[hidden]) as paused:
        for mode, version in (("legacy", "2025-11-25"), ("auto", "2026-07-28")):
            async with paused.worker.official_client(mode) as client:
                *own, listed = (await client.list_tools()).tools
                said = await client.call_tool("repeat", {"text": "é", "times": 2})
                refused = await client.call_tool("hidden", {})
                unfit = await client.call_tool("repeat", {"times": "many"})

                assert client.protocol_version == version
            assert [each.name for each in own] == [each.name for each in SANDBOX_TOOLS]
            assert (listed.name, listed.description) == ("repeat", "Say it again.")
            assert listed.input_schema == repeat.schema.parameters
            assert (said.is_error, said.content[0].text) == (False, "éé")
            assert (refused.is_error, unfit.is_error) == (True, True)
            assert 'no tool called "hidden"' in refused.content[0].text
            assert "text: Field required; times: Input should be" in unfit.content[0].text

        oldest = "2025-06-18"
        client_info = {"name": "test", "version": "1"}
        params = {"protocolVersion": oldest, "capabilities": {}, "clientInfo": client_info}
        hello = await paused.worker.post(rpc("") | {"method": "initialize", "params": params})
        assert hello.json()["result"]["protocolVersion"] == oldest
        assert await paused.worker.call("repeat", {"text": "é"}, mcp_protocol_version=oldest) == "é"
    assert ran == ["é"] * 3


async def test_bad_requests_get_clear_errors_and_the_host_header_decides_nothing(
    monkeypatch, repeat, ran
):
    async def endless():
        for _ in range(33):
            yield bytes(1 << 20)

    @tool
    def leak():
        raise ConnectionError("cannot log in with key-of-this-host")

    monkeypatch.setenv("SOME_API_KEY", "key-of-this-host")
    async with paused_run(monkeypatch, [repeat, leak]) as paused:
        worker = paused.worker
        for body in (b"{", b"", b"\xff", b"[" * 100_000):
            response = await worker.post(body)
            assert response.status_code == 400
            assert "Parse error" in response.json()["error"]["message"]
        assert "error" in (await worker.post(rpc("repeat", ["text"]))).json()
        for body in (bytes(BODY_LIMIT + 1), endless()):
            response = await worker.post(body)
            assert response.status_code == 413
            assert "limit of 32 MiB" in response.text
        assert not ran

        said = await worker.call("leak")
        assert said == "leak failed: ConnectionError: cannot log in with [redacted]"

        forged = {"host": "evil.example.org", "x_forwarded_host": "evil.example.org"}
        response = await worker.post(rpc("repeat", {"text": "a"}), **forged)
        assert response.json()["result"]["content"][0]["text"] == "a"
        assert "evil" not in response.text + str(response.headers)

        worker.base = "/under/a/path/".join(worker.base.rsplit("/", 1))
        assert await worker.call("repeat", {"text": "b"}) == "b"


async def test_a_repeat_gets_the_recorded_result_and_an_equal_call_runs_again(
    monkeypatch, repeat, ran, client
):
    async with paused_run(monkeypatch, [repeat]) as paused:
        ids = ["first-call", "first-call", "second-call", "first-call"]
        calls = [paused.worker.call("repeat", {"text": "a"}, x_retinue_call=each) for each in ids]

        assert [*await asyncio.gather(*calls[:3]), await calls[3]] == ["a"] * 4
    assert len(ran) == len(scheduled(await history_of(client, paused.worker.id), "host_tool")) == 2


async def test_megabytes_pass_both_ways_whole_and_stay_out_of_history(monkeypatch, repeat, client):
    text = 'a "line" of é\n' * 250_000
    async with (
        paused_run(monkeypatch, [repeat]) as paused,
        paused.worker.official_client() as official,
    ):
        said = await official.call_tool("repeat", {"text": text, "times": 2})

    assert said.content[0].text == text * 2
    assert sum(event.ByteSize() for event in await history_of(client, paused.worker.id)) < 200_000


def failing(monkeypatch, owner, method, *errors):
    """Make a method's next calls raise these errors, after doing their work."""
    real, left = getattr(owner, method), list(errors)

    async def flaky(*args, **kwargs):
        result = await real(*args, **kwargs)
        if left:
            raise left.pop(0)
        return result

    monkeypatch.setattr(owner, method, flaky)
    return left


async def test_trouble_on_the_host_asks_for_a_repeat_and_never_fails_a_call_that_ran(
    monkeypatch, repeat, ran
):
    async with paused_run(monkeypatch, [repeat]) as paused:
        worker, blobs = paused.worker, paused.context.blobs.inner
        away = RPCError("away", RPCStatusCode.UNAVAILABLE, b"")
        denied = RPCError("key at /etc/temporal", RPCStatusCode.PERMISSION_DENIED, b"")
        skipped = WorkflowUpdateFailedError(ApplicationError("", type="UnprocessedUpdate"))
        full = StoreUnavailable("no room in /var/blobs")
        small, large = {"text": "a"}, {"text": "a" * 50_000}
        failure_reasons = [
            (WorkflowHandle, "start_update", away, small, 0),
            (WorkflowHandle, "start_update", skipped, small, 0),
            (WorkflowHandle, "start_update", denied, small, 1),
            (WorkflowHandle, "query", denied, small, 1),
            (blobs, "put", full, large, 1),  # the arguments, at the door
            (blobs, "get", full, large, 0),  # the arguments, in the activity
            (blobs, "put", full, small | {"times": 50_000}, 0),  # the result, in the activity
            (blobs, "get", full, small | {"times": 50_000}, 1),  # the result, at the door
        ]
        for number, (owner, method, error, arguments, repeats) in enumerate(failure_reasons, 1):
            left, named = failing(monkeypatch, owner, method, error), f"trouble-{number}"
            for _ in range(repeats):
                response = await worker.post(rpc("repeat", arguments), x_retinue_call=named)
                assert (response.status_code, response.headers["x-retinue-retry"]) == (503, "1")
                assert "/" not in response.text

            said = await worker.call("repeat", arguments, x_retinue_call=named)

            assert said == arguments["text"] * arguments.get("times", 1)
            assert (len(ran), left) == (number, [])


async def test_a_blob_store_that_stays_down_costs_only_the_middle_of_a_result(
    monkeypatch, repeat, ran
):
    async with paused_run(monkeypatch, [repeat]) as paused:
        # Raised by the host's own store, as it is once the wait is over.
        failing(monkeypatch, paused.context.blobs, "put", StoreUnavailable("down"))
        assert "characters cut" in await paused.worker.call(
            "repeat", {"text": "a", "times": 50_000}
        )

        failing(monkeypatch, paused.context.blobs, "get", StoreUnavailable("down"))
        assert "did not run" in await paused.worker.call("repeat", {"text": "b" * 50_000})
    assert ran == ["a"]


async def test_a_call_goes_on_when_its_client_hangs_up(monkeypatch, caplog):
    began, finish, ran = asyncio.Event(), asyncio.Event(), []

    @tool
    async def slow():
        began.set()
        await finish.wait()
        ran.append(1)
        return "done"

    async with paused_run(monkeypatch, [slow]) as paused:
        first = asyncio.create_task(paused.worker.call("slow", x_retinue_call="the-same-call"))
        await began.wait()
        first.cancel()
        await asyncio.wait([first])
        finish.set()

        assert await paused.worker.call("slow", x_retinue_call="the-same-call") == "done"
    assert ran == [1]
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
