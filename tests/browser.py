"""Headless Chromium, as fixtures that the conftest.py of a folder imports."""

import shutil

import pytest
from playwright.async_api import async_playwright

from tests.needs import missing


@pytest.fixture(scope="module")
async def browser():
    program = shutil.which("chromium") or missing("chromium is not on PATH")
    async with async_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield await playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
async def page(browser):
    async with await browser.new_context() as context:
        yield await context.new_page()
