from types import SimpleNamespace

import pytest

from support.sandbox import QUICK_SEARCH, TINY, Sandbox
from tumorboard.datasets.phantoms import write_phantoms


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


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
