"""The Markdown report, as a CommonMark parser with GitHub's tables reads it."""

import pytest
from markdown_it import MarkdownIt

from retinue.journal.reports.markdown import markdown_of
from tests.journal.reports.samples import HOSTILE, TOKEN, batch_report, run_report

GITHUB_LIMIT = 65_536  # characters in a pull request's body


def outside_code(markdown):
    """The text that GitHub would look for mentions and links in, and the kinds of all tokens."""
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    return " ".join(t.content for t in tokens if t.type == "text"), {t.type for t in tokens}


@pytest.mark.parametrize("text", [HOSTILE, f"`{HOSTILE}", f"```\n{HOSTILE}`" * 30], ids=len)
async def test_others_text_is_only_ever_code_and_has_no_token(text):
    reports = await run_report(text), await run_report(text, wins=False)
    for report in (*reports, await batch_report(12, text)):
        markdown = markdown_of(report)
        prose, kinds = outside_code(markdown)

        assert "MARK @octocat" in markdown
        assert not any(part in prose for part in ("MARK", "@", "#", "example.org", "`", "|"))
        assert not kinds & {"html_block", "html_inline", "link_open", "image", "s_open"}
        assert prose.strip().endswith(("Run  .", "Batch  ."))
        assert not any(part in markdown for part in (TOKEN[:12], "hunter2", "\x1b", "\u202e", "\r"))


async def test_it_names_the_tests_behind_the_verdict():
    markdown = markdown_of(await run_report("tests.test_days"))

    assert "**passed (exit status 0; 5 passed (2 that failed on the base)" in markdown
    assert "  - Fixed: `tests.test_days`, and 1 more\n" in markdown
    assert "| `tests.test_days.py` | added | +1 -0 |" in markdown


async def test_it_fits_a_pull_request_whatever_the_size():
    run = markdown_of(await run_report("😀`" * 50_000))
    batch = markdown_of(await batch_report(2_000, "Make it faster 😀. " * 10))

    assert max(len(run.encode()), len(batch.encode())) < GITHUB_LIMIT
    assert batch.startswith("## ⚠️ 1,800 of 2,000 passed")
    assert batch.index("| `T-9` |") < batch.index("| `T-0` |")
    assert "\n\nAnd 1," in batch
    assert "The runs of 1,500 items were not read" in batch


async def test_two_hundred_ordinary_items_are_all_listed():
    markdown = markdown_of(await batch_report(200, "Accept days in a duration"))

    assert all(f"| `T-{index}` |" in markdown for index in range(200))
