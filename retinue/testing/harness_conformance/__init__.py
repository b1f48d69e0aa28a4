"""The specification of a harness, as cases that any test runner can call.

    @pytest.mark.parametrize("case", HARNESS_CASES)
    async def test_my_harness_conforms(case):
        await check_harness(MyHarness(), cases=[case])

The real CLI runs in a sandbox on this machine, with no network, against the scripted model.
"""

import asyncio
from collections.abc import Callable, Iterable

from retinue.core.errors import BadInput
from retinue.harnesses.protocol import Harness
from retinue.models.defaults import DEFAULT_MODELS
from retinue.testing.harness_conformance import in_a_run, in_a_sandbox
from retinue.testing.harness_conformance.trial import HarnessTrial
from retinue.testing.scripted.exchange import Call

__all__ = ["HARNESS_CASES", "check_harness"]

_CASE_SECONDS = 900  # the first case installs the CLI
_CASES = {case.__name__: case for module in (in_a_sandbox, in_a_run) for case in module.CASES}
_DEFAULT_MODELS = {
    "responses": DEFAULT_MODELS["openai"],
    "messages": DEFAULT_MODELS["anthropic"],
    "chat": DEFAULT_MODELS["tangle-router"],
}

HARNESS_CASES = tuple(_CASES)


async def check_harness(
    harness: Harness,
    *,
    model: str | None = None,
    cases: Iterable[str] | None = None,
    translate_call: Callable[[Call], Call] | None = None,
) -> None:
    """Run the cases, and raise `AssertionError` for all that fail.

    `model` is the name that the CLI is given, and the scripted model enforces its provider's
    rules. The default is a current model for the harness's first API. The cases call `bash` with
    a `command`, and host tools by their own names. If the scripted model does not find those among
    the CLI's tools, pass `translate_call` to turn each call into the CLI's form.
    """
    names = list(HARNESS_CASES if cases is None else cases)
    if unknown := [name for name in names if name not in _CASES]:
        raise BadInput(f"there is no case {unknown[0]!r}; choose from {', '.join(_CASES)}")
    model = model or _DEFAULT_MODELS[harness.apis[0]]
    failed: dict[str, Exception] = {}
    for name in names:
        try:
            async with (
                asyncio.timeout(_CASE_SECONDS),
                HarnessTrial(harness, model, translate_call) as trial,
            ):
                await _CASES[name](trial)
        except Exception as error:
            failed[name] = error
    if failed:
        lines = "".join(f"\n  {name}: {error!r}" for name, error in failed.items())
        causes = ExceptionGroup("the failed cases", list(failed.values()))
        raise AssertionError(f'harness "{harness.name}" does not conform:{lines}') from causes
