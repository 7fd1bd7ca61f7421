"""Bundles, job files and answers that the first release wrote, from synthetic phantoms.

The files in `format_1` must never be made again: they stand for what users have stored.
"""

import base64
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from safetensors.numpy import load_file

import tumorboard
from released.study_phantoms import write_study
from support.sandbox import Sandbox, manifest_of, read_table
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.job import load_job


@pytest.fixture(scope="module", params=["pictures", "volumes"])
def released(request, tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp(request.param))
    folder = shutil.copytree(Path(__file__).parent / "format_1" / request.param, box.folder / "old")
    data = box.folder / request.param
    if request.param == "pictures":
        write_phantoms(data, patients=45, slices=4)
    else:
        for seed in range(40):
            write_study(data, seed)
    answers = json.loads((folder / "answers.json").read_text())
    return SimpleNamespace(
        box=box, folder=folder, store=folder / "store", data=data, answers=answers
    )


def test_it_gives_the_answers_that_it_gave(released):
    model, masks = (
        tumorboard.load(released.store, exact=True),
        np.load(released.folder / "masks.npz"),
    )
    for name, stored in released.answers["scans"].items():
        answer = model.predict(released.folder / "scans" / name, explain=True)
        assert (answer.label, answer.needs_review) == (stored["label"], stored["needs_review"])
        assert answer.probabilities == pytest.approx(stored["probabilities"], abs=1e-4)
        assert answer.members == pytest.approx(stored["members"], abs=1e-4)
        assert [one.distance for one in answer.nearest] == pytest.approx(stored["nearest"], 1e-3)
        assert (answer.mask != masks[name]).sum() <= 2 < masks[name].sum()
        for region, measures in stored["lesions"].items():
            for name, value in measures.items():
                assert answer.lesions[region][name] == (value and pytest.approx(value, 0.02))


def test_it_knows_the_scans_that_it_has_seen(released):
    evaluation = tumorboard.evaluate(released.store, released.data)
    stored = released.answers
    assert (evaluation.seen_cases, evaluation.cases) == (
        stored["seen_cases"],
        stored["unseen_cases"],
    )
    assert evaluation.scores["segment"]["dice_per_patient"] > 0.95


def test_the_commands_list_promote_predict_and_serve_it(released):
    box, stored = released.box, released.answers["scans"]
    version = (released.store / "current").read_text().strip()
    assert f"* {version}" in box.run("models", "list", released.store).stdout
    box.run("models", "promote", released.store, version)
    box.run("predict", released.store, "old/scans", "--out", "out")
    rows = read_table(box.folder / "out/predictions.csv")
    assert [row["label"] or None for row in rows] == [one["label"] for one in stored.values()]

    name = next(iter(stored))
    scan = released.folder / "scans" / name
    files = [("file", (one.name, one.read_bytes())) for one in sorted(scan.glob("*")) or [scan]]
    with box.started("serve", released.store, "--port", 0, until=r"at (\S+)\. ") as (_, url):
        reply = requests.post(f"{url[1]}/v1/predict", files=files, timeout=60).json()
    assert reply.get("label") == stored[name]["label"]
    mask = (box.folder / "out" / rows[0]["mask"]).read_bytes()
    assert base64.b64decode(reply["mask"]["base64"]) == mask


def test_its_saved_job_fine_tunes_it_on_its_saved_split(released):
    box = released.box
    written = load_job(released.folder / "job.yaml")
    assert written.seed == 3 and {one.steps for one in written.members} <= {200, 400}
    saved = load_job(released.folder / "saved-job.yaml")
    brief = [
        f"--set=members.{place}.{setting}"
        for place, member in enumerate(saved.members)
        for setting in ("steps=3", "learning_rate=1e-5")
        if not member.is_head
    ]
    settings = [*brief, "--set=split.file=old/split.csv", "--set=start_from=old/store"]
    box.run("train", "old/saved-job.yaml", "--store", "tuned", *settings)
    (old,), (new,) = released.store.glob("2*"), (box.folder / "tuned").glob("2*")
    before, after = (manifest_of(one)["data"]["cases"] for one in (old, new))
    assert sum(after.values()) == sum(before.values())
    assert after["test"] == released.answers["unseen_cases"]
    # Three tiny steps could not reach this from random weights.
    assert manifest_of(new)["results"]["segment"][-1]["test"]["dice_per_patient"] > 0.9
    seen = [load_file(one / "seen.safetensors")["signatures"] for one in (old, new)]
    assert {row.tobytes() for row in seen[0]} <= {row.tobytes() for row in seen[1]}

    if files := sorted(released.folder.glob("scans/*/*")):
        study = [one for one in files if one.parent == files[0].parent and "t1c" not in one.name]
        with pytest.raises(tumorboard.TumorboardError, match="lacks t1ce"):
            tumorboard.load(old).predict(study)
        answer = tumorboard.load(new).predict(study)
        assert answer.missing_sequences == ("t1ce",) and [*answer.not_assessable] == ["enhancing"]
        assert "enhancing" not in answer.lesions
