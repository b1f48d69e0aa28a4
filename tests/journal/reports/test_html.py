"""The HTML report, in headless Chromium."""

import re

import pytest

from retinue.core.graph.loading import graph_data
from retinue.core.graph.outline import outline_of
from retinue.core.graph.rules import parse_graph
from retinue.journal.reports.diagram import HEIGHT, WIDTH, diagram_of
from retinue.journal.reports.html import ROOM, html_of
from retinue.journal.view import View
from tests.journal.reports.samples import CODE, HOSTILE, TOKEN, Blobs, batch_report, run_report
from tests.runs import ROOT


async def show(page, report, tmp_path):
    (file := tmp_path / "report.html").write_text(html_of(report))
    await page.goto(file.as_uri())
    return file


async def open_all(page):
    await page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")


async def test_others_text_stays_text_and_fits_a_phone_with_no_request(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.route(re.compile("^http"), lambda route: route.abort())
    await page.set_viewport_size({"width": 360, "height": 740})
    text = HOSTILE + "W" * 300
    runs = await run_report(text, ROOM), await run_report(text, ROOM, wins=False)

    for report in (*runs, await batch_report(10, text, ROOM)):
        file = await show(page, report, tmp_path)
        await open_all(page)

        assert await page.locator("script, img, iframe, a:not([href^='#'])").count() == 0
        for place in (".diff .add", ".message.call", ".part > pre", ".warnings", ".tests"):
            shown = await page.locator(place).first.inner_text()
            assert "<script>alert(1)</script>{{ 7 * 7 }} \\x1b[2J\\u202e [redacted]" in shown
        assert not any(secret in file.read_text() for secret in (TOKEN[:12], "hunter2"))
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        links = await page.eval_on_selector_all("a", "all => all.map(it => it.hash)")
        assert [await page.locator(link).count() for link in links] == [1] * len(links)
    assert set(requests) == {file.as_uri()}


async def test_a_diff_is_numbered_and_highlighted_and_a_long_one_says_where_the_rest_is(
    page, tmp_path
):
    await show(page, await run_report("task", 20_000, code=CODE, turns=200), tmp_path)
    await open_all(page)

    second = page.locator("#changes .add[data-n='2']")
    assert await second.inner_text() == '    return x + 0, "text"  # why'
    assert await second.locator("i").all_inner_texts() == ["return", "0", '"text"', "# why"]
    left_out = "\n".join(await page.locator(".omitted").all_inner_texts())
    shown = await page.locator("#changes .add").count()
    assert f"{600 - shown} lines left out. For all of it: retinue patch run" in left_out
    assert "messages left out. For all of it: retinue logs run s0" in left_out


async def test_two_hundred_large_items_make_a_bounded_page_that_can_be_filtered(page, tmp_path):
    report = await batch_report(200, "Some words. " * 10, ROOM // 20, code=CODE, turns=20)
    file = await show(page, report, tmp_path)

    assert file.stat().st_size < 2_000_000  # all of it would take over 12 MB
    assert await page.locator(".item > summary").count() == 200
    await page.click("label[for=only-failed]")
    assert await page.locator(".item:visible").count() == 20
    await page.locator(".item > summary").first.click()
    assert await page.locator(".item[open] .need").first.is_visible()


async def test_blobs_that_are_gone_are_named_and_the_rest_is_shown():
    html = html_of(await run_report("the task", ROOM, blobs=Blobs()))

    assert "no longer has this patch" in html
    assert "no longer has a part of this transcript" in html
    assert "<h1>the task</h1>" in html


@pytest.mark.parametrize("name", ["best-of-three", "plan-parallel-merge", "release-gate"])
def test_a_drawing_has_every_node_apart_from_the_others(name):
    data = graph_data(ROOT / "examples" / name / "graph.yaml", repo=None)
    for param in data.get("params", {}).values():
        param.setdefault("default", "x")
    graph = parse_graph(data)

    diagram = diagram_of(outline_of(graph), View("run"))

    assert {box.node.id for box in diagram.boxes} >= {node.id for _, node in graph.nodes_by_path()}
    for box in diagram.boxes:
        assert 0 <= box.x <= diagram.width - WIDTH
        assert 0 <= box.y <= diagram.height - HEIGHT
        near = [b for b in diagram.boxes if abs(b.x - box.x) < WIDTH and abs(b.y - box.y) < HEIGHT]
        assert near == [box]
