"""The caching benchmark, at a size that suits CI."""

import pytest

from benchmarks.jobs.caching import measure


@pytest.mark.parametrize("provider", ["anthropic", "openrouter", "openai"])
async def test_a_worker_costs_little_more_than_with_perfect_caching(home, provider):
    paid, perfect, _ = await measure("cli-base", provider, turns=5)

    assert paid.value <= 1.15 * perfect.value
