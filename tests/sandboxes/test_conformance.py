from dataclasses import replace
from functools import partial

import pytest

from retinue.core.errors import BadInput
from retinue.sandboxes.process import ProcessProvider
from retinue.sandboxes.registry import provider_named
from retinue.sandboxes.wrapper import ProviderWrapper
from retinue.testing.conformance import CASES, check_provider
from tests.sandboxes.on_this_machine import usable

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["local", "process"])
async def test_the_provider_conforms(backend, case, tmp_path):
    factory = partial(provider_named, backend, root=tmp_path)
    skipped = await CASES[case](await usable(factory()), factory=factory)
    assert bool(skipped) == (backend == "process" and ("egress" in case or "snapshot" in case))
    assert list(tmp_path.iterdir()) == []


class RemakesSandboxes(ProviderWrapper):
    async def create(self, spec):
        if await self.list(spec.labels):
            await self.delete(spec.key)
        return await super().create(spec)


class ListsOnePage(ProviderWrapper):
    async def list(self, labels):
        return (await super().list(labels))[:3]


class NeverDeletes(ProviderWrapper):
    async def delete(self, key):
        pass


class MendsText(ProviderWrapper):
    async def attach(self, key, name, **options):
        part = await super().attach(key, name, **options)
        return replace(part, stdout=part.stdout.replace(b"\r", b"\n"))


class IgnoresAppend(ProviderWrapper):
    async def write(self, key, path, data, *, append=False):
        await super().write(key, path, data)


class ClaimsToBlockEgress(ProviderWrapper):
    @property
    def capabilities(self):
        return replace(self.inner.capabilities, egress=frozenset({"blocked"}))

    async def check(self, spec):
        pass

    async def create(self, spec):
        return await super().create(replace(spec, egress=None))


@pytest.mark.parametrize(
    ("broken", "case"),
    [
        (RemakesSandboxes, "create_is_idempotent"),
        (ListsOnePage, "list_finds_all_with_the_labels"),
        (NeverDeletes, "delete_is_idempotent_and_final"),
        (MendsText, "large_binary_input_and_output_arrive_whole"),
        (IgnoresAppend, "files_keep_their_bytes"),
        (ClaimsToBlockEgress, "blocked_egress_reaches_nothing"),
    ],
)
async def test_a_broken_provider_fails_by_the_name_of_the_case(broken, case, tmp_path):
    inner = ProcessProvider(tmp_path)
    try:
        with pytest.raises(AssertionError, match=f"does not conform:\n  {case}: "):
            await check_provider(broken(inner), cases=["a_command_reports_how_it_ended", case])
    finally:
        for info in await inner.list({}):
            await inner.delete(info.key)


async def test_what_is_skipped_is_reported(tmp_path):
    cases = ["open_egress_reaches_out", "file_faults_are_os_errors"]
    skipped = await check_provider(ProcessProvider(tmp_path), cases=cases)
    assert skipped == {"open_egress_reaches_out": "it has no open egress"}


async def test_an_unknown_case_is_refused(tmp_path):
    with pytest.raises(BadInput, match="no case 'typo'"):
        await check_provider(ProcessProvider(tmp_path), cases=["typo"])
