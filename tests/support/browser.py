"""A page as headless Chromium shows it."""

import shutil
from contextlib import contextmanager, nullcontext

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def opened(file, browser=None):
    """The page, which must load with no console message, dialog or request. Pages may share a `browser`."""
    with nullcontext(browser) if browser else chromium() as own, own.new_page() as page:
        trouble = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: trouble.append(found))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        yield page
        assert trouble == []
