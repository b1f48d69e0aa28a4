"""The page's security rules and live updates, with sample reports in place of Temporal."""

import asyncio
import itertools
from types import SimpleNamespace

import httpx
import pytest
from playwright.async_api import expect

from retinue.core.errors import Unavailable
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.serving import listen, serving
from retinue.web import actions
from retinue.web.app import web_app
from retinue.web.pages import ROOM, Page, Pages
from tests.journal.reports.samples import CODE, HOSTILE, TOKEN, batch_report, run_report


class Site:
    """Serves whatever `report` is now. `taken` has the actions that reached a job."""

    def __init__(self):
        self.report, self.problem, self.taken = None, None, []
        self.temporal = SimpleNamespace(link=lambda name: f"http://localhost:8233/{name}")
        self.home, self._versions = None, itertools.count()

    async def of(self, name, room):
        return self.report

    async def reports(self, **_):
        if self.problem:
            raise Unavailable(self.problem)
        return self

    async def page(self, reports, name):
        return Page(self.report, next(self._versions), None, 0)

    async def take(self, action):
        await asyncio.sleep(0)
        self.taken.append((action._step.action, action._text))
        return "Sent."


@pytest.fixture
async def site(monkeypatch):
    made, listener = Site(), listen()
    monkeypatch.setattr(Pages, "reports", made.reports)
    monkeypatch.setattr(Pages, "page", made.page)
    monkeypatch.setattr(actions._Action, "take", lambda action: made.take(action))
    made.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    made.url = f"{made.origin}/show?name=run&token=right"
    made.report = await run_report("task", ROOM, wins=False)
    async with (
        serving(web_app(Home(load_settings()), "right"), listener),
        httpx.AsyncClient(base_url=made.origin, trust_env=False) as made.client,
    ):
        yield made


def retry_form(site):
    return {"name": "run", "step": site.report.needs[0].steps[-1].key, "text": "Try this."}


async def test_only_the_page_itself_with_its_token_gets_an_answer(site):
    get, form, own = site.client.get, retry_form(site), {"origin": site.origin}

    def post(token, headers):
        return site.client.post(f"/act?token={token}", json=form, headers=headers)

    refused = [
        *[await get(path) for path in ("/", "/show?name=run", "/page.js", "/?token=wröng")],
        await get(site.url, headers={"host": "example.org"}),
        await get(site.url, headers={"host": "127.0.0.1.example.org"}),
        await get(site.url, headers={"origin": "https://example.org"}),
        await post("wrong", own),
        await post("right", {}),
        await post("right", {"origin": "null"}),
        await post("right", {"origin": "http://127.0.0.1:1"}),
    ]
    assert {answer.status_code for answer in refused} == {403}
    assert not site.taken

    shown = await get(site.url, headers={"host": "localhost:9000"})  # as through a tunnel
    policy = shown.headers["content-security-policy"]
    assert (shown.status_code, "unsafe" in policy, "set-cookie" in shown.headers) == (
        200,
        False,
        False,
    )
    assert policy.startswith("default-src 'none'")
    assert (await post("right", own)).status_code == 200


async def test_a_second_click_a_stale_page_and_a_bad_form_do_nothing(site):
    def post(**form):
        return site.client.post("/act?token=right", json=form, headers={"origin": site.origin})

    form = retry_form(site)
    bad = [await post(**form | {"text": text}) for text in ("\0", "x" * 30_000)]
    both = await asyncio.gather(post(**form), post(**form))
    site.report = await run_report("task", ROOM)
    old_form = {"name": "run", "step": site.report.steps[-1].key}
    site.report = await run_report("task", ROOM, wins=False)

    assert [answer.status_code for answer in bad] == [400, 400]
    assert sorted(answer.status_code for answer in both) == [200, 409]
    assert (await post(**old_form)).status_code == 409
    assert site.taken == [("retry", "Try this.")]


async def test_updates_keep_scrolling_focus_typed_text_and_what_was_opened(site, page):
    site.report = await run_report("task", ROOM, wins=False, code=CODE, turns=3)
    await page.goto(site.url)
    await expect(page.locator("#attempt-s0")).to_have_attribute("open", "")  # the last attempt
    await expect(page.locator(".message.call:visible")).to_have_count(0)
    await page.locator("#attempt-s0 .transcript > summary").press("Enter")
    await page.get_by_label("Comment for its author").fill("Half a sent")
    await page.evaluate("scrollTo(0, 150)")

    site.problem = "Temporal does not answer"
    await expect(page.get_by_role("alert")).to_have_text(site.problem)
    site.problem = None
    site.report = await run_report("task", ROOM, wins=False, code=CODE, turns=5)
    await expect(page.locator(".message.call:visible")).to_have_count(5)

    await expect(page.get_by_role("alert")).to_be_hidden()
    assert await page.evaluate("scrollY") == 150
    await page.keyboard.type("ence.")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text("Sent.")
    assert site.taken == [("retry", "Half a sentence.")]


async def test_others_text_stays_text_and_200_items_fit_a_dark_phone(site, page):
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda line: messages.append(line.text))
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.emulate_media(color_scheme="dark")
    text = HOSTILE + "W" * 300

    for site.report in (await run_report(text, ROOM, wins=False), await batch_report(200, text)):
        await page.goto(site.url)
        await page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")

        assert await page.locator("main script, img, iframe, [style]").count() == 0
        assert "<script>alert(1)</script>" in await page.locator(".need").first.inner_text()
        assert TOKEN[:12] not in await page.content()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360

    assert (
        await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(19, 22, 27)"
    )
    assert await page.locator("a.item").count() == 200
    await page.click("label[for=only-failed]")
    site.report = await batch_report(210, text)
    await expect(page.locator("a.item:visible")).to_have_count(21)
    assert all(url.startswith(site.origin) for url in requests)
    assert not messages
