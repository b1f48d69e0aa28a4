"""How long the HTML report of a large batch takes to write and to open in headless Chromium.

    python -m benchmarks.html_report [ITEMS]

Every item has more diff, output and transcript than the page has room for.
"""

import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.async_api import async_playwright

from retinue.journal.reports.html import ROOM, html_of
from tests.journal.reports.samples import CODE, batch_report

OPENINGS = 5
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


async def main(items: int) -> None:
    began = time.process_time()
    report = await batch_report(items, "Some words of an agent. " * 20, ROOM, code=CODE, turns=30)
    html = html_of(report)
    print(f"{items} items: {len(html) / 1e6:.1f} MB in {time.process_time() - began:.1f} s of CPU")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "report.html").write_text(html)
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            seconds = []
            for _ in range(OPENINGS):
                page = await browser.new_page()
                began = time.monotonic()
                await page.goto(file.as_uri())
                await page.evaluate(_PAINTED)
                seconds.append(time.monotonic() - began)
                await page.close()
    print(f"loaded and painted in {median(seconds):.2f} s (median of {OPENINGS})")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200))
