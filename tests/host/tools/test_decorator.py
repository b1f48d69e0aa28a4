"""`@tool`: what kinds of function it takes, and what an agent gets back."""

import asyncio
import dataclasses
import datetime
import functools
import json
import sqlite3
import sys
import threading

import pydantic
import pytest

from retinue import BadInput, ToolContext, tool
from retinue.core.redaction import protect

CONTEXT = ToolContext(run_id="run", worker_id="run:s0", call_id="call")


async def call(made, /, **arguments):
    return await made.invoke(json.dumps(arguments), CONTEXT)


async def text_of(made, /, **arguments):
    result = await call(made, **arguments)
    assert not result.is_error, result.text
    return result.text


async def error_of(made, /, **arguments):
    result = await call(made, **arguments)
    assert result.is_error, result.text
    return result.text


async def test_sync_and_async_closures_are_tools_and_can_still_be_called():
    seen = []

    @tool
    def note(text: str) -> int:
        """Keep a note."""
        seen.append(text)
        return len(seen)

    @tool(name="last-note", idempotent=True, timeout=5)
    async def last() -> str:
        return seen[-1]

    assert (note("by hand"), await text_of(note, text="é")) == (1, "2")
    assert await text_of(last) == await last() == "é"
    assert (note.schema.name, note.schema.description) == ("note", "Keep a note.")
    assert (last.schema.name, last.schema.idempotent, last.schema.timeout) == ("last-note", True, 5)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Shop:
    def __init__(self, rate):
        self.rate = rate

    def plain(self, n: int):
        return n * self.rate

    @tool(approval=True)
    def marked(self, n: int):
        return n * self.rate

    @tool
    @logged
    async def wrapped(self, n: int):
        return n * self.rate

    @tool
    @classmethod
    def of_class(cls, n: int):
        return cls(3).plain(n)

    @tool
    @staticmethod
    def static(n: int):
        return n * 3

    borrowed = tool(functools.partial(plain, type("Rate", (), {"rate": 3})))

    async def __call__(self, n: int):
        return n * self.rate


SHOP = Shop(3)


@pytest.mark.parametrize(
    "made",
    [
        tool(SHOP.plain),
        SHOP.marked,
        SHOP.wrapped,
        Shop.of_class,
        SHOP.static,
        SHOP.borrowed,
        tool(SHOP, name="shop"),
    ],
    ids=lambda made: made.name,
)
async def test_methods_and_callable_objects_keep_their_instance(made):
    assert list(made.schema.parameters["properties"]) == ["n"]
    assert await text_of(made, n=14) == "42"


def test_two_bound_copies_are_one_tool_but_two_instances_give_two():
    assert len({SHOP.marked, SHOP.marked, tool(SHOP.plain), tool(SHOP.plain)}) == 2
    assert SHOP.marked != Shop(4).marked
    assert tool(SHOP.plain) != tool(SHOP.plain, approval=True)


async def test_what_a_partial_has_fixed_is_not_the_agents_to_set():
    def orders(db, status: str, customer: int, limit: int = 5):
        """List orders."""
        return [db, status, customer, limit]

    made = tool(functools.partial(orders, "db", customer=7))

    assert (made.name, made.schema.description) == ("orders", "List orders.")
    assert list(made.schema.parameters["properties"]) == ["status", "limit"]
    assert json.loads(await text_of(made, status="open")) == ["db", "open", 7, 5]
    assert "customer: Extra inputs" in await error_of(made, status="open", customer=8)


@pytest.mark.parametrize("wrap", [logged, functools.partial, lambda made: made])
def test_wrapping_a_tool_does_not_lose_its_approval(wrap):
    assert tool(wrap(SHOP.marked)).schema.approval


async def test_sync_tools_run_side_by_side_and_leave_the_loop_free():
    everyone = threading.Barrier(51, timeout=60)

    @tool
    def meet():
        everyone.wait()
        yield "met"

    calls = asyncio.gather(*(text_of(meet) for _ in range(50)))
    await asyncio.to_thread(everyone.wait)

    assert await calls == ['["met"]'] * 50


@dataclasses.dataclass
class Point:
    x: int


class Order(pydantic.BaseModel):
    on: datetime.date


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('as "it" is', 'as "it" is'),
        ("half \ud83d", "half ?"),
        (None, "null"),
        ({"é": (1, 2.5, True)}, '{"é":[1,2.5,true]}'),
        ([Point(1), Order(on="2026-01-02")], '[{"x":1},{"on":"2026-01-02"}]'),
        (b"\xff\x00", '"_wA="'),
        (iter([1, 2]), "[1,2]"),
    ],
)
async def test_text_is_returned_as_it_is_and_all_else_as_json(value, text):
    async def give():
        return value

    assert await text_of(tool(give)) == text


async def test_a_cursor_and_an_async_generator_give_lists():
    def rows():
        db = sqlite3.connect(":memory:")  # usable only in this thread
        db.row_factory = sqlite3.Row
        return db.execute("select 1 as n union select 2")

    async def count():
        for n in range(3):
            yield n

    assert await text_of(tool(rows)) == '[{"n":1},{"n":2}]'
    assert await text_of(tool(count)) == "[0,1,2]"


async def test_a_result_that_is_not_json_still_says_that_the_tool_ran():
    said = await error_of(tool(lambda: {"lock": threading.Lock()}, name="give"))

    assert said.startswith("give ran, but its result is not JSON")
    assert "lock" in said


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "said"),
    [
        (ValueError("no such row"), "ValueError: no such row"),
        (TimeoutError("the database's own"), "TimeoutError: the database's own"),
        (ExceptionGroup("tasks", [KeyError("id")]), "KeyError: 'id'"),
        (BaseExceptionGroup("tasks", [SystemExit(1)]), "SystemExit"),
        (SystemExit(3), "SystemExit(3)"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (StopIteration(), "StopIteration"),
        (asyncio.CancelledError(), "CancelledError"),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(error, said, is_async):
    def fail():
        raise error

    async def fail_later():
        fail()

    text = await error_of(tool(fail_later if is_async else fail, name="it"))

    assert text.startswith("it failed: ")
    assert said in text
    assert "Traceback" not in text
    assert not asyncio.current_task().cancelling()


async def test_a_cancel_from_outside_reaches_the_tool_and_stays_a_cancel():
    began, ended = asyncio.Event(), asyncio.Event()

    @tool
    async def wait():
        began.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    calling = asyncio.create_task(call(wait))
    await began.wait()
    calling.cancel()

    with pytest.raises(asyncio.CancelledError):
        await calling
    await ended.wait()


async def test_a_timeout_holds_against_tools_that_will_not_stop():
    release = threading.Event()

    async def stubborn():
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await asyncio.to_thread(release.wait)

    for function in (stubborn, lambda: release.wait()):
        said = await error_of(tool(function, name="slow", timeout=0.05))
        assert "within its timeout of 0.05 s. It may or may not have taken effect" in said
    release.set()


async def test_no_result_or_error_shows_a_known_secret():
    protect(secret := "tool-secret-0123456789")

    class Checked(pydantic.BaseModel):
        @pydantic.model_validator(mode="after")
        def refuse(self):
            raise ValueError(secret)

    def picky(value: Checked): ...

    texts = [
        await text_of(tool(lambda: {"key": secret}, name="give")),
        await error_of(tool(lambda: sys.exit(secret), name="fail")),
        await error_of(tool(picky), value={}),
    ]

    assert all("[redacted]" in text and secret not in text for text in texts)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tool(lambda: 1), 'cannot be called "<lambda>"'),
        (lambda: tool(SHOP), "Give one with"),
        (lambda: tool(SHOP.plain, name="bash"), "none of bash"),
        (lambda: tool(SHOP.plain, timeout=0), "positive number"),
        (lambda: tool(SHOP.plain, timeout=None), "positive number"),
        (lambda: tool("refund"), r"@tool\(name="),
    ],
)
def test_a_bad_declaration_is_refused_with_its_mend(make, message):
    with pytest.raises(BadInput, match=message):
        make()
