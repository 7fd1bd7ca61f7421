import json
import shutil
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import tumorboard
from support.sandbox import copy_as, manifest_of, read_table
from tumorboard.batch.run import on_this_machine, predict_into
from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.store import open_store
from tumorboard.datasets.phantoms import draw_phantom, write_phantoms
from tumorboard.inference.router import PredictOptions
from tumorboard.reports.screen import Screen
from tumorboard.storage import Folder


def save_phantom(path, kind="bright", shape=(96, 88), seed=99):
    image, mask = draw_phantom(kind, np.random.default_rng(seed), shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return mask


def test_predict_gives_each_file_a_row_and_a_mask_on_its_own_grid(trained, sandbox):
    truth = save_phantom(sandbox.folder / "in/a/scan.png", shape=(133, 147))
    save_phantom(sandbox.folder / "in/b/scan.png", "dark", (33, 47))
    (sandbox.folder / "in/notes.png").write_text("not a picture")
    save_phantom(sandbox.folder / "=cmd().png")

    sandbox.run("predict", trained.store, "in", "=cmd().png", "gone.png", "--out", "out")

    rows = {row["input"]: row for row in read_table(sandbox.folder / "out/predictions.csv")}
    assert len(rows) == 5
    first, second = rows["in/a/scan.png"], rows["in/b/scan.png"]
    assert (first["status"], first["label"]) == ("ok", "bright")
    assert sum(float(first[f"p_{k}"]) for k in ("bright", "dark", "ring")) == pytest.approx(1, 1e-4)
    mask = np.asarray(Image.open(sandbox.folder / "out" / first["mask"])) > 0
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.7
    assert Image.open(sandbox.folder / "out" / second["mask"]).size == (47, 33)
    for bad in ("in/notes.png", "gone.png"):
        assert rows[bad]["status"].startswith(bad) and not rows[bad]["label"]
    assert not any(name.startswith("=") for name in rows)


def test_slices_are_pooled_by_folder(trained, sandbox):
    for seed in range(3):
        save_phantom(sandbox.folder / f"in/ann/{seed}.png", "dark", seed=seed + 50)
        save_phantom(sandbox.folder / f"in/bo/{seed}.png", "bright", seed=seed + 60)
    sandbox.run("predict", trained.store, "in", "--out", "out", "--pool")
    pooled = read_table(sandbox.folder / "out/pooled.csv")
    assert [(row["input"], row["scans"], row["label"]) for row in pooled] == [
        ("in/ann", "3", "dark"),
        ("in/bo", "3", "bright"),
    ]


def test_grey_gives_the_same_answer_however_it_was_saved(trained, tmp_path):
    save_phantom(tmp_path / "plain.png")
    picture, model = Image.open(tmp_path / "plain.png"), tumorboard.load(trained.store)
    picture.convert("RGB").save(tmp_path / "rgb.bmp")
    picture.convert("RGBA").save(tmp_path / "rgba.JPG", "PNG")
    Image.fromarray(np.asarray(picture).astype(np.uint16) * 16).save(tmp_path / "deep.tif")
    expected = model.predict(tmp_path / "plain.png")
    for name in ("rgb.bmp", "rgba.JPG", "deep.tif"):
        answer = model.predict(tmp_path / name)
        assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        assert np.array_equal(answer.mask, expected.mask)


def test_a_blank_picture_gets_no_answer(trained, tmp_path):
    Image.new("L", (64, 64)).save(tmp_path / "blank.png")
    with pytest.raises(tumorboard.TumorboardError, match=r"blank\.png"):
        tumorboard.load(trained.store).predict(tmp_path / "blank.png")


def test_noise_and_a_photograph_go_to_review_with_no_confident_class(trained, tmp_path):
    random, model = np.random.default_rng(0), tumorboard.load(trained.store)
    rows, columns = np.mgrid[:120, :160]
    landscape = np.where(rows < 50 + 20 * np.sin(columns / 15), 220 - rows, 60 + columns % 9 * 5)
    for picture in (random.integers(0, 256, (96, 96)), landscape):
        Image.fromarray(picture.astype(np.uint8)).save(tmp_path / "other.png")
        answer = model.predict(tmp_path / "other.png")
        assert answer.needs_review and "unlike" in answer.review_reasons[0]
        assert max(answer.probabilities.values()) < 0.6 and answer.uncertainty == 1
    fresh = write_phantoms(tmp_path / "new", patients=30, slices=2, seed=7) / "images"
    answers = list(model.predict_many(fresh))
    assert np.mean([answer.unfamiliar for answer in answers]) <= 0.1
    assert "cannot answer 'healthy'" in answers[0].notes[0]


def test_explanations_lie_on_the_scans_own_grid_and_on_its_lesion(trained, sandbox):
    truth = save_phantom(sandbox.folder / "scan.png", shape=(133, 147))
    sandbox.run("predict", trained.store, "scan.png", "--out", "out", "--explain", "--all-members")
    (row,) = read_table(sandbox.folder / "out/predictions.csv")
    heat, uncertainty = (
        np.asarray(Image.open(sandbox.folder / "out" / row[f"{name}_map"]))
        for name in ("grad_cam", "uncertainty")
    )
    assert heat.shape == uncertainty.shape == truth.shape and heat.max() > 200
    edge = ndimage.binary_dilation(truth, iterations=4) ^ ndimage.binary_erosion(
        truth, iterations=4
    )
    assert uncertainty[edge].mean() > 3 * uncertainty[~edge].mean()


def test_a_stopped_prediction_goes_on_and_redoes_only_what_has_changed(trained, tmp_path):
    scans = shutil.copytree(trained.data / "images", tmp_path / "scans")
    bundle, asked = Bundle(trained.bundle), []

    def stopping(bundle, shards, options):
        yield from islice(on_this_machine(bundle, shards, options), 5)
        raise KeyboardInterrupt

    def counting(bundle, shards, options):
        asked.append(len(shards))
        return on_this_machine(bundle, shards, options)

    def predict(out, spread):
        place = Folder(tmp_path / out)
        return predict_into(
            bundle, [str(scans)], place, PredictOptions(), None, Screen(True), spread
        )

    with pytest.raises(KeyboardInterrupt):
        predict("out", stopping)
    save_phantom(scans / "phantom-000-0.png", "dark")
    resumed, whole = predict("out", counting), predict("whole", counting)
    assert asked == [8, 12] and resumed[0]["label"] == "dark"
    assert [row | {"mask": ""} for row in resumed] == [row | {"mask": ""} for row in whole]
    assert not (tmp_path / "out/.unfinished").exists()


def test_evaluate_compares_two_versions_and_writes_a_report(trained, sandbox):
    panels = manifest_of(trained.bundle)["panels"]
    panels[0]["task"]["classes"] = ["<b>dark</b>", "ring", "bright"]
    copy_as(trained.bundle, "muddled", sandbox.folder, panels=panels)
    arguments = ("--against", trained.store, "--report", "report.html", "--json")
    report = json.loads(sandbox.run("evaluate", "muddled", trained.data, *arguments).stdout)
    assert report["comparisons"]["classify"]["lead"][2] < -0.3
    assert report["comparisons"]["segment"]["lead"] == [0, 0, 0]
    page = (sandbox.folder / "report.html").read_text()
    assert ": worse" in page and "&lt;b&gt;dark" in page and "<b>dark</b>" not in page


def test_predicting_needs_neither_ray_nor_torch_and_help_needs_no_numpy(trained, sandbox):
    save_phantom(sandbox.folder / "scan.png")
    script = (
        "import sys, tumorboard.cli; assert 'numpy' not in sys.modules;"
        f"tumorboard.load({str(trained.bundle)!r}).predict('scan.png');"
        "print({'ray', 'torch'} & set(sys.modules))"
    )
    assert sandbox.run("-c", script, program="python").stdout.strip() == "set()"


def test_evaluate_on_the_training_data_scores_only_the_test_patients_as_unseen(trained, sandbox):
    report = json.loads(sandbox.run("evaluate", trained.store, trained.data, "--json").stdout)
    manifest = Bundle(trained.bundle).manifest
    assert report["cases"] == manifest.data.cases["test"]
    assert report["seen_cases"] == 180 - report["cases"]
    assert report["scores"] == {task: rows[-1].test for task, rows in manifest.results.items()}


def test_evaluate_says_when_a_score_is_not_by_patient(trained, sandbox):
    data = write_phantoms(sandbox.folder / "new", patients=6, slices=1, seed=5)
    for row in read_table(data / "index.csv"):
        (sandbox.folder / "classes" / row["label"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(data / row["image"], sandbox.folder / "classes" / row["label"])
    assert "6 cases of 6 unseen patients" in sandbox.run("evaluate", trained.store, data).stdout
    assert "NOT by patient" in sandbox.run("evaluate", trained.store, "classes").stdout


@pytest.mark.parametrize("pattern", ["members/*/model.onnx", "knowledge/*.hnsw", "manifest.json"])
def test_a_damaged_bundle_is_refused_by_name(trained, tmp_path, pattern):
    damaged = next(shutil.copytree(trained.bundle, tmp_path / "copy").glob(pattern))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(tumorboard.TumorboardError, match=f"damaged: .*{damaged.name}"):
        tumorboard.evaluate(tmp_path / "copy", trained.data)


def test_versions_are_promoted_and_rolled_back_and_a_damaged_one_is_not(trained, sandbox):
    store = open_store(sandbox.folder / "store")
    for version in ("v1", "v2"):
        store.publish(Bundle(copy_as(trained.bundle, version, sandbox.folder)))
    assert "* v2" in sandbox.run("models", "list", "store").stdout
    sandbox.run("models", "rollback", "store")
    assert tumorboard.load(sandbox.folder / "store").version == "v1"
    assert tumorboard.load(sandbox.folder / "store/v2").version == "v2"
    next(sandbox.folder.glob("store/v2/members/*/model.onnx")).unlink()
    assert "damaged" in sandbox.run("models", "promote", "store", "v2", succeeds=False).stderr
    assert store.current() == "v1"


def test_doctor_says_what_is_wrong_and_checks_the_rest(trained, sandbox):
    done = sandbox.run(
        "doctor", "--store", trained.store, succeeds=False, HF_HUB_OFFLINE="1", HF_HOME="empty"
    )
    verdicts = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()}
    assert verdicts == dict.fromkeys(["devices", "cache", "store", "ray"], "ok") | {
        "weights": "FAILED"
    }
    assert "Cleared" in sandbox.run("cache", "clear").stdout
