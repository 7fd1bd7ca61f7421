import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.sandbox import TINY, Sandbox, manifest_of, read_table
from tumorboard.datasets.folds import outer_splits
from tumorboard.datasets.phantoms import KINDS, write_phantoms


def cross_validated(box, data, store):
    tiny = {"model": TINY, "learning_rate": 0.02, "precision": "float32"}
    members = [tiny | {"task": "classify", "steps": 200}, tiny | {"task": "segment", "steps": 60}]
    job = box.write_job(members=members, preprocess={"size": 32})
    done = box.run("train", job, "--data", data, "--store", store, "--cross-validate", 2)
    folder = box.last_run() / "cross_validation"
    return SimpleNamespace(done=done, folder=folder, cases=read_table(folder / "predictions.csv"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("cross-validation"))
    data = write_phantoms(box.folder / "data", patients=36, slices=3)
    return SimpleNamespace(box=box, data=data, **vars(cross_validated(box, data, "store")))


def test_every_case_has_its_fold_answer_and_mask_and_the_scores_follow_from_them(first):
    assert sorted(row["case"] for row in first.cases) == sorted(
        row["image"] for row in read_table(first.data / "index.csv")
    )
    assert len({(row["patient"], row["fold"]) for row in first.cases}) == 36
    for row in first.cases:
        found = np.asarray(Image.open(first.folder / row["mask"])) > 0
        real = np.asarray(Image.open(first.data / row["case"].replace("images", "masks"))) > 0
        dice = 2 * (found & real).sum() / (found.sum() + real.sum())
        assert float(row["segment_score"]) == pytest.approx(dice, abs=1e-5)

    def accuracy(folds):
        return np.mean([r["label"] == r["true_label"] for r in first.cases if r["fold"] in folds])

    by_fold = [row for row in read_table(first.folder / "folds.csv") if row["task"] == "classify"]
    assert [float(row["accuracy"]) for row in by_fold] == pytest.approx(
        [*map(accuracy, "12")], 1e-5
    )
    overall = read_table(first.folder / "summary.csv")[0]
    assert float(overall["value"]) == pytest.approx(accuracy("12"), 1e-5) and accuracy("12") > 0.6
    assert float(overall["low"]) <= float(overall["value"]) <= float(overall["high"])
    assert "Cross-validation, segment: 2 folds, 108 cases of 36 unseen" in first.done.stdout
    cases = manifest_of(*first.box.folder.glob("store/2*"))["data"]["cases"]
    assert (cases["train"] + cases["validation"], cases["test"]) == (108, 0)


@pytest.mark.slow
def test_a_folds_own_masks_change_nothing_in_its_answers(first):
    data = shutil.copytree(first.data, first.box.folder / "redrawn")
    for row in (row for row in first.cases if row["fold"] == "1"):
        file = data / row["case"].replace("images", "masks")
        Image.fromarray(np.roll(np.asarray(Image.open(file)), 30, 0)).save(file)
    again = cross_validated(first.box, data, "store")
    same = {
        fold: [
            a["mask"] == b["mask"]
            for a, b in zip(first.cases, again.cases, strict=True)
            if a["fold"] == fold
        ]
        for fold in "12"
    }
    # A mask's file is named after its content.
    assert all(same["1"]) and not any(same["2"])


@given(patients=st.integers(14, 40), count=st.integers(2, 5), seed=st.integers(0, 99))
def test_each_new_patient_is_tested_once_and_never_beside_their_own_training(patients, count, seed):
    cases = [
        SimpleNamespace(group=n // 2, case=SimpleNamespace(name=str(n), label=KINDS[n // 2 % 3]))
        for n in range(2 * patients)
    ]
    splits = outer_splits(cases, count, 0.2, seed, seen={0, 1})
    parts = [[{one.group for one in p} for p in (s.train, s.validation, s.test)] for s in splits]
    assert sorted(group for *_, test in parts for group in test) == list(range(2, patients))
    assert all(sum(map(len, own)) == patients and own[0] >= {0, 1} for own in parts)
    assert not parts[-1][2]
