"""The real app on the released bundles of synthetic phantoms, without Ray, and Chromium."""

import shutil
from contextlib import ExitStack
from functools import cache

import pytest

from page.serve import released, served
from support.browser import browser_context, watched_page
from support.sandbox import copy_as
from tumorboard.bundles.bundle import Bundle
from tumorboard.datasets.mask_scheme import MaskScheme


@pytest.fixture(scope="session")
def url_of(tmp_path_factory):
    """From a kind of model, and perhaps a key, to the URL of a server for it."""

    def bundle_of(kind):
        if kind in ("pictures", "volumes"):
            return released(kind)
        folder = tmp_path_factory.mktemp(kind)
        source = released("volumes" if kind == "subset" else "pictures")
        first = Bundle(source).manifest.model_dump()["panels"][0]
        if kind == "subset":  # its known cases are described as whole studies, so they must go
            first["preprocessing"]["channels"]["optional"], first["known_cases"] = True, 0
            without = shutil.ignore_patterns("knowledge")
            source = shutil.copytree(source, folder / "source", ignore=without)
        if kind == "large labels":
            first = Bundle(source).manifest.model_dump()["panels"][1]
            first["task"]["scheme"] = MaskScheme.of_labels("values", {1002: "nodule"}).model_dump()
        return copy_as(source, kind, folder, panels=[first])

    with ExitStack() as running:
        yield cache(lambda kind, key=None: running.enter_context(served(bundle_of(kind), key)))


@pytest.fixture(autouse=True)
def patient_server(monkeypatch):
    """At the lowest priority, the browser may be slower than any real client."""
    for limit in ("SECONDS_TO_START_AN_UPLOAD", "SECONDS_TO_WAIT_FOR_BYTES"):
        monkeypatch.setattr(f"tumorboard.serving.limits.{limit}", 300)


# Not for the session: while Playwright runs, no other test could call `asyncio.run`.
@pytest.fixture(scope="module")
def context():
    with browser_context(viewport={"width": 1000, "height": 900}) as context:
        yield context


@pytest.fixture
def page(context):
    with watched_page(context) as page:
        yield page
