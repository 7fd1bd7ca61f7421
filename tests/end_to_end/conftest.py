import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from support.sandbox import QUICK_SEARCH, TINY, Sandbox
from tumorboard.datasets.phantoms import write_phantoms


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Both tasks, trained on phantoms by the command."""
    box = Sandbox(tmp_path_factory.mktemp("trained"))
    data = write_phantoms(box.folder / "clinic-scans", patients=45, slices=4)
    members = [
        {"model": TINY, "task": task, "steps": steps, "learning_rate": 0.02, "options": options}
        for task, steps in (("classify", 500), ("segment", 120))
        for options in ({"width": 16}, {"width": 10})
    ]
    job = box.write_job(
        members=members, preprocess={"size": 48}, search=QUICK_SEARCH, show_cases=True
    )
    store = box.folder / "store"
    done = box.run("train", job, "--data", data, "--store", store)
    (bundle,) = store.glob("2*")
    return SimpleNamespace(
        box=box, data=data, store=store, bundle=bundle, run=box.last_run(), done=done
    )
