"""The table that the benchmarks put in the manual."""

import re

from benchmarks import report
from benchmarks.__main__ import JOBS
from benchmarks.figure import Figure


def test_figures_of_one_name_make_one_row():
    figures = [
        Figure("Time", 1256.4, "ms"),
        Figure("Cost", 0.7, "$", note="a | b"),
        Figure("Time", 13.96, "ms", "retinue-fleet"),
        Figure("Time", 2.38, "ms", "openai-agents"),
        Figure("Time", 549, "ms", "At 10"),
    ]

    assert report.rows("job", figures) == [
        "| `job` | Time | 1,256 ms; as a fleet: 14.0 ms | OpenAI Agents: 2.38 ms; At 10: 549 ms |",
        "| `job` | Cost | $0.70 (a / b) |  |",
    ]


def test_new_results_replace_only_the_old_ones():
    page = report.PAGE.read_text()
    before, rest = page.split("## Results\n\n")

    changed = report.with_results(report.with_results(page, "first\n\ntable"), r"second \1")

    assert changed == before + "## Results\n\nsecond \\1" + rest[rest.index("\n\n## ") :]


def test_the_page_describes_every_job_in_the_order_in_which_they_run():
    jobs = report.PAGE.read_text().split("## Jobs")[1].split("## Method")[0]

    assert re.findall(r"^\| `([\w-]+)` \|", jobs, re.MULTILINE) == list(JOBS)
