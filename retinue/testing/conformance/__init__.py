"""The specification of a sandbox provider, as cases that any test runner can call.

    @pytest.mark.parametrize("case", CASES)
    async def test_my_provider_conforms(case):
        await CASES[case](MyProvider(), factory=MyProvider)

A sandbox needs `sh` and `python3`.
"""

from collections.abc import Callable, Iterable, Mapping

from retinue.core.errors import BadInput
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec
from retinue.testing.conformance import commands, files, lifecycle, network, snapshots
from retinue.testing.conformance.trial import Case

__all__ = ["CASES", "check_provider"]

CASES: Mapping[str, Case] = {
    body.__name__: Case(body)
    for module in (lifecycle, commands, files, network, snapshots)
    for body in module.CASES
}


async def check_provider(
    provider: SandboxProvider,
    *,
    spec: SandboxSpec | None = None,
    cases: Iterable[str] | None = None,
    factory: Callable[[], SandboxProvider] | None = None,
    url: str | None = None,
) -> dict[str, str]:
    """Run the cases, raise `AssertionError` for all that fail, and return why any were skipped.

    `spec` is a template, for an image or options. `factory` must pickle: it makes the provider
    in a new process, and without it the provider itself is pickled. `url` is a page of yours that
    a remote sandbox may try to fetch, since it cannot reach listeners on this machine's loopback.
    """
    names = list(CASES if cases is None else cases)
    if unknown := [name for name in names if name not in CASES]:
        raise BadInput(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    skipped: dict[str, str] = {}
    failed: dict[str, Exception] = {}
    for name in names:
        try:
            if reason := await CASES[name](provider, spec=spec, factory=factory, url=url):
                skipped[name] = reason
        except Exception as error:
            failed[name] = error
    if failed:
        lines = "".join(f"\n  {name}: {error!r}" for name, error in failed.items())
        causes = ExceptionGroup("the failed cases", list(failed.values()))
        raise AssertionError(f'provider "{provider.name}" does not conform:{lines}') from causes
    return skipped
