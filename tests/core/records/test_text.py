from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.core.records.text import cut, json_size


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(min_size=1, max_size=5), st.integers(0, 3000), st.integers(100, 3000))
def test_cut_text_fits_its_limit_and_says_that_it_was_cut(piece, times, limit):
    text = piece * times

    shown = cut(text, limit)

    assert json_size(shown) <= limit
    assert shown == text if json_size(text) <= limit else "characters cut" in shown


def test_both_ends_are_kept():
    shown = cut("start" + "x" * 10_000 + "end", 200)

    assert shown.startswith("startx")
    assert shown.endswith("xend")
