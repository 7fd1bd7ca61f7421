"""The parts of the published methods, trained and served together."""

import base64
from string import ascii_uppercase
from types import SimpleNamespace

import numpy as np
import pytest
import requests
import yaml
from PIL import Image

import tumorboard
from support.sandbox import QUICK_SEARCH, TINY, Sandbox
from tumorboard.inference.runtimes import OnnxRuntime


@pytest.fixture(scope="module")
def combined(trained, tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("methods"))
    tiny = {"model": TINY, "learning_rate": 0.02}
    members = [
        tiny
        | {
            "name": "net",
            "task": "classify",
            "heads": ["svm", "tree"],
            "tune": {"steps": [2, 400]},
        },
        {"name": "joined", "model": "head/linear", "inputs": ["net", "texture"]},
        {"name": "bees", "model": "head/cnn", "inputs": ["texture"], "select": "bee_colony"},
        tiny | {"name": "outliner", "task": "segment", "steps": 120},
        {"name": "clusters", "model": "tumorboard/fuzzy_c_means"},
    ]
    job = box.write_job(
        members=members,
        preprocess={"size": 48, "steps": ["median"]},
        augment={"diffusion": 0.5},
        search=QUICK_SEARCH,
        ensembles=[
            {"rule": "mean", "members": ["net.svm", "net.tree", "joined", "bees"]},
            {"rule": "genetic", "members": ["net", "bees"]},
            {"rule": "select", "members": ["outliner", "clusters"]},
        ],
        scores=["kappa", "iou_over_half"],
    )
    done = box.run("train", job, "--data", trained.data, "--store", "store")
    store = box.folder / "store"
    scans = sorted((trained.data / "images").iterdir())[::12]
    return SimpleNamespace(
        box=box, done=done, store=store, model=tumorboard.load(store), scans=scans
    )


def test_a_sweep_keeps_the_best_setting_and_only_that(combined):
    member = combined.model.panels[0].members[0]
    assert [tried.settings for tried in member.sweep] == [{"steps": 2}, {"steps": 400}]
    assert member.training[0]["steps"] == 400
    assert not list(combined.store.glob("*/members/*~*"))
    as_run = yaml.safe_load((combined.box.last_run() / "job.yaml").read_text())
    assert (as_run["members"][0]["steps"], as_run["members"][0]["tune"]) == (400, {})
    assert "test kappa" in combined.done.stdout and combined.done.stderr == ""


def test_heads_learn_and_the_bundle_scores_as_training_said(combined, trained):
    results = combined.model.bundle.manifest.results
    accuracy = {result.method: result.test["accuracy"] for result in results["classify"]}
    assert min(accuracy[name] for name in ("net.svm", "net.tree", "joined")) > 0.8
    assert accuracy["bees"] > 0.5
    scores = tumorboard.evaluate(combined.store, trained.data).scores
    assert scores == {task: rows[-1].test for task, rows in results.items()}


def test_a_backbone_runs_once_for_all_heads_and_only_the_chosen_segmenter_runs(
    combined, monkeypatch
):
    pictures, run = [], OnnxRuntime.__call__

    def counted(self, batch):
        pictures.append(batch.ndim == 4)
        return run(self, batch)

    monkeypatch.setattr(OnnxRuntime, "__call__", counted)
    members = combined.model.predict(combined.scans[0]).members
    assert (sum(pictures), len(pictures)) == (2, 6)
    assert members["net"] == 0 and members["joined"] == 0.25
    assert [members[name] for name in members.keys() & {"outliner", "clusters"}] == [1]


def test_it_serves_like_any_other_bundle(combined, sandbox):
    with sandbox.started("serve", combined.store, "--port", 0, until=r"at (\S+)\. ") as (_, match):
        for scan in combined.scans:
            files = {"file": scan.read_bytes()}
            reply = requests.post(f"{match[1]}/v1/predict", files=files, timeout=60).json()
            expected = combined.model.predict(scan)
            assert reply["members"] == expected.members
            assert reply["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
            assert base64.b64decode(reply["mask"]["base64"]) == expected.mask_files()[".png"]


@pytest.mark.slow
def test_44_unbalanced_classes_train_with_accuracy_as_the_fitness(sandbox):
    random = np.random.default_rng(0)
    for number in range(44):
        folder = (
            sandbox.folder
            / "data"
            / f"Tumour {ascii_uppercase[number // 2]} {['T1C+', 'T2'][number % 2]}"
        )
        folder.mkdir(parents=True)
        for picture in range(1 + 40 // (1 + number // 3)):
            image = random.integers(40, 120, (32, 32), np.uint8)
            image[4 * (number // 8) :][:4, 4 * (number % 8) :][:, :4] = 255
            Image.fromarray(image).save(folder / f"{picture}.png")
    flat = TINY.replace(":tiny", ":flat")
    job = sandbox.write_job(
        members=[
            {"name": "a", "model": flat, "steps": 300, "heads": ["knn", "naive_bayes"]},
            {"name": "joined", "model": "head/linear", "inputs": ["a", "texture"]},
        ],
        preprocess={"size": 32, "crop": False},
        augment={"rotation": 0, "shear": 0, "shift": 0, "zoom": 0, "flip": False},
        search=QUICK_SEARCH | {"loss": "error"},
        ensembles=[{"rule": "genetic"}],
    )
    sandbox.run("train", job, "--data", "data", "--store", "store")
    manifest = tumorboard.load(sandbox.folder / "store").bundle.manifest
    served = manifest.results["classify"][-1]
    assert len(manifest.panels[0].task.classes) == 44
    assert sum(served.weights) == pytest.approx(1)
    assert served.test["top_3_accuracy"] >= served.test["accuracy"] > 0.8
