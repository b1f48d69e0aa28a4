"""A report as one HTML file, with no script and nothing to fetch."""

import shlex
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from retinue.core.records.failure import stored_failure
from retinue.core.records.text import cut, one_line
from retinue.journal.reports import diagram, text
from retinue.journal.reports.batches import BatchReport
from retinue.journal.reports.evidence import check_result, named_tests
from retinue.journal.reports.highlighting import Highlighter
from retinue.journal.reports.runs import RunReport, cost_by_node

ROOM = 5_000_000  # characters of diffs, output and transcripts on one page


def html_of(report: RunReport | BatchReport, source: str) -> str:
    """`source` is the run's id or its exported file, for the commands that the page suggests."""
    name = "batch.html" if isinstance(report, BatchReport) else "run.html"
    return _environment().get_template(name).render(report=report, source=source)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("retinue.journal.reports"),
        autoescape=True,
        finalize=_cleaned,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cost=text.cost,
        counted=text.counted,
        dollars=text.dollars,
        duration=text.duration,
        gist=text.gist,
        first_line=text.title,
        cut=lambda value, size: cut(text.clean(value).strip("\n"), size),
        one_line=lambda value, width: one_line(text.clean(value), width),
        number="{:,}".format,
        quote=shlex.quote,
        stored_failure=stored_failure,
        time=_time,
    )
    environment.globals.update(
        check_result=check_result,
        cost_by_node=cost_by_node,
        diagram_of=diagram.diagram_of,
        lines_of=Highlighter().lines,
        named_tests=named_tests,
        box_width=diagram.WIDTH,
        box_height=diagram.HEIGHT,
    )
    return environment


def _cleaned(value: object) -> object:
    """Applied to every value that a template prints. Markup is made of cleaned text."""
    return text.clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
