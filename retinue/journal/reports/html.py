"""A report as one HTML file, with no script and nothing to fetch."""

import functools
import shlex
from datetime import UTC, datetime

from jinja2 import BaseLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from retinue.core.records.text import cut, one_line
from retinue.journal.reports import diagram, text
from retinue.journal.reports.batches import STATUSES, BatchReport, ItemReport, Report
from retinue.journal.reports.evals import totals_of
from retinue.journal.reports.highlighting import Highlighter
from retinue.journal.reports.runs import RunReport, cost_by_node

ROOM = 5_000_000  # characters of diffs, output and transcripts on one page
TEMPLATES = PackageLoader("retinue.journal.reports")

_PAGES = {RunReport: "run.html", ItemReport: "item.html", BatchReport: "batch.html"}


def html_of(report: Report, environment: Environment | None = None, **context: object) -> str:
    """The web page has an `environment` with its own page.html and controls.html."""
    template = (environment or environment_of(TEMPLATES)).get_template(_PAGES[type(report)])
    return template.render(context, report=report, lines_of=Highlighter().lines)


@functools.cache
def environment_of(loader: BaseLoader) -> Environment:
    environment = Environment(
        loader=loader,
        autoescape=True,
        auto_reload=False,
        finalize=_cleaned,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        below_title=text.below_title,
        cache_share=text.cache_share,
        cost=text.cost,
        counted=text.counted,
        dollars=text.dollars,
        duration=text.duration,
        cut=lambda value, size: cut(text.clean(value).strip("\n"), size),
        one_line=lambda value, width: one_line(text.clean(value), width),
        number="{:,}".format,
        quote=shlex.quote,
        time=_time,
    )
    environment.globals.update(
        cost_by_node=cost_by_node,
        diagram_of=diagram.diagram_of,
        box_width=diagram.WIDTH,
        box_height=diagram.HEIGHT,
        statuses=STATUSES,
        totals_of=totals_of,
        nothing_paid=text.SCRIPTED,
    )
    return environment


def _cleaned(value: object) -> object:
    """Applied to every value that a template prints. Markup is made of cleaned text."""
    return text.clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
