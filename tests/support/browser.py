"""Debian's Chromium, and the `page` fixture for a conftest.py to import."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 300_000  # these tests run at the lowest priority, beside others
_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card
]
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def browser_context(**options):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=_ARGUMENTS, timeout=PATIENCE_MS
        )
        context = browser.new_context(**options)
        context.set_default_timeout(PATIENCE_MS)
        yield context


@contextmanager
def watched_page(context):
    """The test fails if a script does, or if the page turns to another host."""
    page, errors, asked = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda note: "Content Security" in note.text and errors.append(note.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in asked)


@pytest.fixture
def page():
    with browser_context() as context, watched_page(context) as page:
        yield page
