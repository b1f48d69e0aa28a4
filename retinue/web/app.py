"""The page's addresses: the overview, one run, batch or item, its actions, and two files."""

import asyncio
from collections.abc import Callable
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, PackageLoader
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp
from temporalio.service import RPCError

from retinue.core.errors import BadInput, RetinueError
from retinue.host.config.home import Home
from retinue.journal.reports import html
from retinue.journal.reports.steps import branch_for
from retinue.journal.reports.text import clean
from retinue.runtime.client.reports import workflow_of
from retinue.web.actions import Actions, Form, Stale
from retinue.web.guard import Guard
from retinue.web.pages import Pages

_LOADER = ChoiceLoader([PackageLoader("retinue.web"), html.TEMPLATES])


def web_app(home: Home, token: str) -> ASGIApp:
    site = _Site(home, token)
    routes = [
        Route("/", site.overview),
        Route("/show", site.show),
        Route("/act", site.act, methods=["POST"]),
        Route("/style.css", site.style),
        Route("/page.js", site.script),
    ]
    handlers = dict.fromkeys((RetinueError, RPCError), site.error)
    return Guard(Starlette(routes=routes, exception_handlers={**handlers}), token)


class _Site:
    def __init__(self, home: Home, token: str) -> None:
        self._pages, self._actions, self._token = Pages(home), Actions(), token
        self._templates = html.environment_of(_LOADER)

    async def overview(self, request: Request) -> Response:
        reports = await self._pages.reports(reconnect=not _is_update(request))
        overview = await self._pages.overview(reports)
        template = self._templates.get_template("overview.html")
        return await self._html(
            request,
            overview.version,
            lambda context: template.render(context, overview=overview),
            reports.temporal.ui_url,
        )

    async def show(self, request: Request) -> Response:
        reports = await self._pages.reports(reconnect=not _is_update(request))
        page = await self._pages.page(reports, request.query_params.get("name", ""))
        return await self._html(
            request,
            page.version,
            lambda context: html.html_of(page.report, self._templates, **context),
            reports.temporal.link(workflow_of(page.report)),
        )

    async def act(self, request: Request) -> Response:
        try:
            form = Form.model_validate_json(await request.body())
        except ValidationError as error:
            problem = error.errors()[0]
            where = " ".join(map(str, problem["loc"])) or "form"
            raise BadInput(f"The {where} is not valid: {problem['msg']}") from None
        try:
            # A closed tab must not stop an action half way.
            said = await asyncio.shield(self._actions.take(form, await self._pages.reports()))
        finally:
            self._pages.forget()
        return PlainTextResponse(clean(said))

    async def style(self, _: Request) -> Response:
        return Response(self._templates.get_template("web.css").render(), media_type="text/css")

    async def script(self, _: Request) -> Response:
        content = (files("retinue.web") / "static" / "page.js").read_bytes()
        return Response(content, media_type="text/javascript")

    async def error(self, request: Request, error: Exception) -> Response:
        """An open page shows the text, and keeps what it has."""
        status = 409 if isinstance(error, Stale) else 400 if isinstance(error, BadInput) else 503
        message = f"Temporal does not answer: {error}" if isinstance(error, RPCError) else error
        if request.method == "POST" or _is_update(request):
            return PlainTextResponse(clean(str(message)), status)
        page = self._templates.get_template("problem.html")
        return HTMLResponse(page.render(self._context("none", None), problem=str(message)), status)

    async def _html(
        self,
        request: Request,
        version: int,
        render: Callable[[dict[str, object]], str],
        temporal_ui: str | None,
    ) -> Response:
        tag = f'"{version}"'
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304)
        content = await asyncio.to_thread(render, self._context(tag, temporal_ui))
        return HTMLResponse(content, headers={"etag": tag})

    def _context(self, version: str, temporal_ui: str | None) -> dict[str, object]:
        def address(path: str, **query: str) -> str:
            return f"{path}?{urlencode({**query, 'token': self._token})}"

        return {
            "address": address,
            "branch_for": branch_for,
            "temporal_ui": temporal_ui,
            "version": version,
        }


def _is_update(request: Request) -> bool:
    return "if-none-match" in request.headers
