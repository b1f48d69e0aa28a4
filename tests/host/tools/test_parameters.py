"""A tool's schema and arguments. Every annotation in this file is text, as it is for many users."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import json
import sqlite3
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from retinue import BadInput, ToolContext, tool
from tests.host.tools.test_decorator import CONTEXT, error_of, logged, text_of

if TYPE_CHECKING:
    from decimal import Decimal


async def test_the_schema_has_types_defaults_and_constraints_and_arguments_must_fit_it():
    @tool
    def find(
        words: Annotated[str, Field(min_length=1, description="What to look for")],
        order: Literal["old", "new"] = "new",
        limit: int = Field(5, le=10),
        *,
        since: datetime.date | None = None,
    ):
        return repr((words, order, limit, since))

    schema = find.schema.parameters

    assert schema["required"] == ["words"]
    assert schema["properties"]["words"] == {
        "type": "string",
        "minLength": 1,
        "description": "What to look for",
    }
    assert schema["properties"]["limit"] == {"type": "integer", "default": 5, "maximum": 10}
    assert await text_of(find, words="a", since="2026-01-02") == repr(
        ("a", "new", 5, datetime.date(2026, 1, 2))
    )
    said = await error_of(find, order="any", limit=11, lmit=1)
    assert said.startswith("Bad arguments for find: ")
    for fault in ("words: Field required", "order: Input should be", "limit: ", "lmit: Extra"):
        assert fault in said


@pytest.mark.parametrize("arguments", ["", "{", "[]", "null"])
async def test_arguments_that_are_no_json_object_are_refused(arguments):
    result = await tool(lambda: "ran", name="it").invoke(arguments, CONTEXT)

    assert result.text.startswith("Bad arguments for it: arguments: ")


def tools_with_local_types():
    class Size(enum.Enum):
        BIG = "big"

    @dataclasses.dataclass
    class Line:
        size: Size

    class Order(BaseModel):
        lines: list[Line]

    @tool
    @logged
    def place(order: Order, extra: Line) -> Decimal:
        return [order.lines[0].size is Size.BIG, isinstance(extra, Line)]

    class Shop:
        @tool
        def place(self, order: Order, extra: Line):
            return place(order, extra)

    return place, Shop().place, tool(functools.partial(place))


@pytest.mark.parametrize("made", tools_with_local_types())
async def test_models_and_dataclasses_arrive_as_objects_even_if_their_types_are_local(made):
    arguments = {"order": {"lines": [{"size": "big"}]}, "extra": {"size": "big"}}

    jsonschema.validate(arguments, made.schema.parameters)
    assert await text_of(made, **arguments) == "[true,true]"
    assert "order.lines.0.size" in await error_of(made, **arguments | {"order": {"lines": [{}]}})


async def test_any_name_and_kind_of_parameter_will_do():
    @tool
    def odd(json: int, /, schema: int, _hidden: int, model_config: int, *, function: int, p0: int):
        return [json, schema, _hidden, model_config, function, p0]

    names = ["json", "schema", "_hidden", "model_config", "function", "p0"]

    assert list(odd.schema.parameters["properties"]) == names
    assert await text_of(odd, **{name: n for n, name in enumerate(names)}) == "[0,1,2,3,4,5]"


async def test_the_context_is_given_by_the_host_and_never_by_the_agent():
    def first(context: ToolContext, n: int):
        return dataclasses.astuple(context)

    def optional(n: int, context: ToolContext | None = None):
        return dataclasses.astuple(context)

    for made in map(tool, (first, optional)):
        assert list(made.schema.parameters["properties"]) == ["n"]
        assert json.loads(await text_of(made, n=1)) == ["run", "run:s0", "call"]
        assert "context: Extra" in await error_of(made, n=1, context={"run_id": "other"})


GOOGLE = """Refund an order.

    Args:
        order (int): Its number,
            from the receipt.
        why: A reason: any will do.

    Returns:
        The new balance.
    """
NUMPY = """Refund an order.

    Parameters
    ----------
    order : int
        Its number,
        from the receipt.
    why
        A reason: any will do.
    """
SPHINX = """Refund an order.

    :param int order: Its number,
        from the receipt.
    :param why: A reason: any will do.
    :type why: str
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_a_docstring_describes_each_parameter(docstring):
    def refund(order: int, why: str, silent: bool): ...

    refund.__doc__ = docstring
    schema = tool(refund).schema

    assert schema.description.startswith("Refund an order.\n\n")
    assert [each.get("description") for each in schema.parameters["properties"].values()] == [
        "Its number, from the receipt.",
        "A reason: any will do.",
        None,
    ]


def untyped(n): ...
def starred(*names: str): ...
def opaque(db: sqlite3.Connection): ...
def unimported(price: Decimal): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, 'parameter "n" of tool "untyped" must be a plain one with a type'),
        (starred, 'parameter "names"'),
        (opaque, "sqlite3.Connection'>. Use types that pydantic knows"),
        (unimported, "'Decimal' is not defined"),
    ],
)
def test_a_parameter_that_has_no_schema_is_refused(function, message):
    with pytest.raises(BadInput, match=message):
        _ = tool(function).schema
