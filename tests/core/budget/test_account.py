import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from retinue.core.budget.account import Account, Charge, Hold
from retinue.core.budget.pool import Pool
from retinue.core.graph.models.budget import Budget, Limits
from retinue.core.records.spend import PricedModel, Rates, Spend, Tokens

# A token in costs 2,000 nanodollars, and a token out 8,000.
MODEL = PricedModel(provider="p", name="m", rates=Rates(input=2, output=8), stated=True)


def spend(tokens_in, tokens_out=0, iterations=0):
    usd = (2 * tokens_in + 8 * tokens_out) / 1e6
    return Spend(iterations=iterations, tokens=Tokens(input=tokens_in, output=tokens_out), usd=usd)


def pool(per_worker=None, **budget):
    return Pool(Budget(**budget), Limits(**per_worker or {}))


def test_a_worker_gets_a_quarter_of_each_capped_channel_unless_the_graph_says_otherwise():
    shared = pool({"max_usd": 3}, max_tokens=1000, max_usd=10)

    assert shared.reserve("a") == {"tokens": 250, "nanodollars": 3_000_000_000}
    assert pool(max_iterations=1).reserve("a") == {}


def test_a_share_is_cut_to_leave_a_tenth_for_the_lead():
    assert pool({"max_tokens": 1000}, max_tokens=1000).reserve("a") == {"tokens": 900}


def test_under_half_a_ceiling_a_spawn_waits_for_running_workers_and_is_refused_without_any():
    shared = pool({"max_tokens": 700}, max_tokens=1000)
    shared.reserve("a")
    assert shared.shortfall().temporary

    shared.settle("a", spend(550, iterations=1))
    assert shared.shortfall() is None
    assert shared.reserve("b") == {"tokens": 350}

    shared.settle("b", spend(1, iterations=1))
    assert not shared.shortfall().temporary
    assert "budget.maxTokens" in shared.shortfall().reason


def test_running_workers_count_against_the_iterations():
    shared = pool(max_iterations=1)
    shared.reserve("a")

    assert not shared.shortfall().temporary


@pytest.mark.parametrize(
    ("caps", "room"),
    [
        ({}, None),
        ({"tokens": 1000}, 900),
        ({"nanodollars": 1_000_000}, 100),
        ({"tokens": 150, "nanodollars": 1_000_000}, 50),
    ],
)
def test_output_is_clamped_to_what_the_tightest_cap_can_pay_for(caps, room):
    allowance = Account(caps, "budget").hold(Hold(id="a", input_tokens=100), MODEL)

    assert (allowance.refusal, allowance.max_output) == (None, room)


def test_a_hold_counts_as_an_estimate_until_it_is_charged_and_a_charge_counts_once():
    account = Account({"tokens": 1000}, "perWorker")
    account.hold(Hold(id="a", input_tokens=100), MODEL)
    assert (account.spent.tokens.total, account.spent.estimated) == (1000, True)
    assert account.hold(Hold(id="b", input_tokens=100), MODEL).blocked_by_holds

    for _ in range(2):
        account.charge(Charge(id="a", spend=spend(890, 10)))
    assert account.spent == spend(890, 10)
    refused = account.hold(Hold(id="b", input_tokens=100), MODEL)
    assert not refused.blocked_by_holds
    assert "perWorker.maxTokens" in refused.refusal


class PoolMachine(RuleBasedStateMachine):
    """Keeps books of its own on what is reserved and spent, and holds the pool to them."""

    @initialize(tokens=st.integers(1, 200_000), cents=st.integers(1, 100), part=st.floats(0.01, 1))
    def begin(self, tokens, cents, part):
        ceiling = {"max_tokens": max(int(tokens * part), 1)}
        self.pool = pool(ceiling, max_tokens=tokens, max_usd=cents / 100, max_parallel=5)
        self.total = {"tokens": tokens, "nanodollars": cents * 10_000_000}
        self.spent = dict.fromkeys(self.total, 0)
        self.reserved, self.held, self.count = {}, {}, 0

    def book(self, tokens_in, tokens_out):
        return {
            "tokens": tokens_in + tokens_out,
            "nanodollars": 2000 * tokens_in + 8000 * tokens_out,
        }

    def pay(self, tokens_in, tokens_out):
        for channel, amount in self.book(tokens_in, tokens_out).items():
            self.spent[channel] += amount

    @rule()
    def spawn(self):
        if self.pool.shortfall() is None:
            self.count += 1
            share = self.reserved[self.count] = dict(self.pool.reserve(str(self.count)))
            for channel, free in self.pool.free().items():
                assert free >= self.total[channel] // 10
                assert (
                    self.pool.ceiling[channel] / 2 <= share[channel] <= self.pool.ceiling[channel]
                )
            assert len(self.reserved) <= 5

    @precondition(lambda self: self.reserved)
    @rule(data=st.data(), tokens_in=st.integers(0, 60_000), tokens_out=st.integers(0, 5_000))
    def settle(self, data, tokens_in, tokens_out):
        worker = data.draw(st.sampled_from(sorted(self.reserved)))
        self.pool.settle(str(worker), spend(tokens_in, tokens_out, 1))
        del self.reserved[worker]
        self.pay(tokens_in, tokens_out)

    @rule(tokens_in=st.integers(0, 20_000))
    def lead_holds(self, tokens_in):
        self.count += 1
        before = self.pool.free()
        allowance = self.pool.hold(Hold(id=str(self.count), input_tokens=tokens_in), MODEL)
        if not allowance.refusal:
            self.held[self.count] = self.book(tokens_in, min(allowance.max_output, 4096))
            at_most = self.book(tokens_in, allowance.max_output)
            assert all(at_most[channel] <= before[channel] for channel in before)

    @precondition(lambda self: self.count)
    @rule(data=st.data(), tokens_in=st.integers(0, 20_000), tokens_out=st.integers(0, 5_000))
    def lead_is_charged(self, data, tokens_in, tokens_out):
        call = data.draw(st.integers(1, self.count))  # it may be charged already, or be no call
        self.pool.charge(Charge(id=str(call), spend=spend(tokens_in, tokens_out)))
        if self.held.pop(call, None):
            self.pay(tokens_in, tokens_out)

    @invariant()
    def free_reserved_and_spent_add_up_to_the_budget(self):
        for channel, free in self.pool.free().items():
            aside = sum(each[channel] for each in (*self.reserved.values(), *self.held.values()))
            assert free + aside + self.spent[channel] == self.total[channel]


TestPool = PoolMachine.TestCase
TestPool.settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def test_a_hold_prices_cached_input_at_the_cache_rate():
    rates = Rates(input=4, output=20, cache_read=0.2, cache_write=5)
    model = PricedModel(provider="p", name="m", rates=rates, api="messages")
    account = Account({"nanodollars": 230_000_000}, "perWorker")

    assert account.hold(Hold(id="a", input_tokens=60_000), model).refusal
    allowance = account.hold(Hold(id="a", input_tokens=60_000, cached_tokens=58_000), model)
    assert allowance.max_output == (230_000 - 58_000 * 0.2 - 2000 * 5) // 20
