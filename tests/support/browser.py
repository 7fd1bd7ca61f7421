"""The `page` fixture, for a conftest.py to import."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def page():
    """In Chromium. The test fails if a script does, or if the page turns to another host."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        errors, asked = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
        assert not errors
        assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in asked)
