"""`predict` into folders and S3, with the released bundles of synthetic phantoms."""

import csv
import io
import os
import re
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import phantom, write_dicom_series, write_itk, write_nifti
from tumorboard.batch import lock
from tumorboard.batch.results import row_of
from tumorboard.batch.run import on_this_machine, predict_into
from tumorboard.batch.shards import make_shards
from tumorboard.batch.tables import predictions_table
from tumorboard.bundles.store import open_bundle
from tumorboard.cli import main
from tumorboard.datasets.phantoms import draw_phantom
from tumorboard.errors import TumorboardError
from tumorboard.inference.fusion import Fusion
from tumorboard.inference.members import Members
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.preprocess import Preprocess
from tumorboard.inference.router import PredictOptions
from tumorboard.reports.screen import Screen
from tumorboard.scans import read_scan, source_of
from tumorboard.storage import Folder, open_storage

RELEASED = Path(__file__).parents[1] / "released/format_1"
on_moto = pytest.mark.parametrize("s3", ["moto"], indirect=True)


@pytest.fixture(scope="module")
def bundle():
    return open_bundle(RELEASED / "pictures/store")


@pytest.fixture(params=["folder", "s3"])
def out(request, tmp_path, s3_servers, monkeypatch):
    if request.param == "folder":
        return Folder(tmp_path / "out")
    for name, value in s3_servers("moto").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.1)
    return open_storage(f"s3://tests/{tmp_path.name}")


def write_scans(folder, count=2, width=80, suffix="png"):
    """Every folder has the same names in it; the width shows whose a mask is."""
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        image, _ = draw_phantom("bright", np.random.default_rng(seed), (96, width))
        Image.fromarray(image).save(folder / f"{seed}.{suffix}")
    return folder


def predict(bundle, scans, out, spread=on_this_machine, explain=False, pool=None):
    options, screen = PredictOptions(explain=explain), Screen(stderr=True)
    return predict_into(bundle, [str(scans)], out, options, pool, screen, spread)


def stopping(*given):
    yield from islice(on_this_machine(*given), 1)
    raise KeyboardInterrupt


def table(place, name="predictions.csv"):
    return list(csv.DictReader(io.StringIO(place.read(name).decode())))


def mask_widths(place):
    return [Image.open(io.BytesIO(place.read(row["mask"]))).width for row in table(place)]


def test_runs_stopped_in_turn_leave_each_row_its_own_mask(bundle, out, tmp_path):
    ann, bo = write_scans(tmp_path / "ann", 18, 80), write_scans(tmp_path / "bo", 18, 90)
    predict(bundle, ann, out)
    for scans in (bo, ann):
        with pytest.raises(KeyboardInterrupt):
            predict(bundle, scans, out, stopping)
        assert mask_widths(out) == [80] * 18
    for scans, width in ((bo, 90), (ann, 80)):
        predict(bundle, scans, out)
        assert mask_widths(out) == [width] * 18


def test_a_second_run_at_once_is_refused(bundle, out, tmp_path):
    ann, bo = write_scans(tmp_path / "ann"), write_scans(tmp_path / "bo", width=90)

    def interrupted_by_another(*given):
        with pytest.raises(TumorboardError, match="another `predict` is writing there"):
            predict(bundle, bo, out)
        return on_this_machine(*given)

    predict(bundle, ann, out, interrupted_by_another)
    assert mask_widths(out) == [80, 80]


@on_moto
def test_the_lease_of_a_killed_run_lapses(s3, monkeypatch):
    monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 0.5)
    (out := open_storage(s3)).write(".running/killed", b"")
    with lock.only_writer(out):
        assert len(out.files()) == 1 and out.read(".running/killed") is None
    assert not out.files()


def test_a_reused_out_holds_one_run_and_says_where_the_earlier_went(bundle, out, tmp_path, capsys):
    scans = write_scans(tmp_path / "in")
    predict(bundle, scans, out, explain=True, pool=re.compile("(.*)/"))
    first = {name: out.read(name) for name in out.files()}
    assert len(first) == 9 and table(out, "pooled.csv")[0]["version"] == bundle.manifest.version
    (scans / "bad.png").touch()
    for _ in range(2):  # the same results again replace nothing
        predict(bundle, scans, out)
    (kept,) = (out / "earlier_predictions").folders()
    earlier = out / "earlier_predictions" / kept
    assert capsys.readouterr().err.count(f"moved to {earlier}") == 1
    assert {name: earlier.read(name) for name in earlier.files()} == first
    now = {name for name in out.files() if not name.startswith("earlier_")}
    assert now == {"predictions.csv", "lesions.csv", *(row["mask"] for row in table(out)[:2])}
    assert [row["version"] for row in table(out)] == [bundle.manifest.version] * 3


def test_an_out_inside_the_input_is_not_taken_for_scans(bundle, out, tmp_path):
    out.upload({file.name: file for file in write_scans(tmp_path / "in").iterdir()})
    for inside in (out / "results", out / "results", out):
        assert len(predict(bundle, out, inside, explain=inside is not out)) == 2
    with pytest.raises(TumorboardError, match="among the masks and maps"):
        predict(bundle, out / "predicted_masks", out)


def test_a_file_changed_with_its_size_and_time_kept_is_answered_afresh(bundle, tmp_path):
    scans, out = write_scans(tmp_path / "in", 17, suffix="bmp"), Folder(tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        predict(bundle, scans, out, stopping)
    before = (changed := scans / "0.bmp").stat()
    Image.fromarray(draw_phantom("dark", np.random.default_rng(0), (96, 80))[0]).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed.stat().st_size == before.st_size
    assert predict(bundle, scans, out)[0]["label"] == "dark"


def test_names_at_the_file_systems_limit_get_outputs_that_fit(bundle, tmp_path):
    scans, out = write_scans(tmp_path / "in", 3), Folder(tmp_path / "out")
    for number, name in enumerate(["x" * 250 + "a", "x" * 250 + "b", "\U00020000" * 62]):
        (scans / f"{number}.png").rename(scans / f"{name}.png")
    rows = predict(bundle, scans, out, explain=True)
    assert mask_widths(out) == [80] * 3 and len({row["uncertainty_map"] for row in rows}) == 3


@pytest.mark.parametrize("stage", [Preprocess, Members, Fusion])
def test_any_exception_for_one_scan_is_its_own_row(bundle, tmp_path, monkeypatch, stage):
    method = "run" if stage is Members else "__call__"
    scans, work = write_scans(tmp_path / "in", 3), getattr(stage, method)
    (image, *_) = Preprocess(bundle)(read_scan(source_of(scans / "1.png"))).images.values()

    def failing(self, given, *more):
        if stage is Members:
            is_it = any(np.array_equal(one, image) for images in given.values() for one in images)
        else:
            is_it = getattr(given, "origin", given).name.endswith("1.png")
        return 1 / 0 if is_it else work(self, given, *more)

    monkeypatch.setattr(stage, method, failing)
    cause = f"{scans}/1.png: it could not be answered. ZeroDivisionError: division by zero."
    rows = predict(bundle, scans, Folder(tmp_path / "out"))
    assert [row["status"] for row in rows] == ["ok", cause, "ok"]
    first, second, third = Predictor(bundle).predict_many(scans)
    assert second == Failure(f"{scans}/1.png", cause) and first.label == third.label == "bright"


def test_the_command_takes_series_and_gives_a_mask_where_the_seg_fails(tmp_path, monkeypatch):
    for number, image in enumerate(draw_study(100)[0].values(), 1):
        tags = {"StudyInstanceUID": "1.2", "SeriesNumber": number}
        write_dicom_series(tmp_path / f"in/{number}", image.astype(np.int16), AFFINE, **tags)
    monkeypatch.setattr("tumorboard.scans.formats.dicom_seg.Segmentation", lambda **_: 1 / 0)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    store, series = RELEASED / "volumes/store", {"1": "t1", "2": "t1ce", "3": "t2", "4": "flair"}
    options = [f"--series={number}={name}" for number, name in series.items()]
    assert not main(["predict", str(store), f"{tmp_path}/in", f"--out={tmp_path}/out", *options])
    (row,) = table(out := Folder(tmp_path / "out"))
    assert (row["status"], row["dicom_seg"]) == ("ok", "")
    assert row["dicom_seg_problem"].startswith("No DICOM SEG was written: ZeroDivisionError")
    answer = Predictor(open_bundle(store)).predict(tmp_path / "in", series=series)
    assert answer.mask_files() == {".nii.gz": out.read(row["mask"])}
    assert (answer.mask == draw_study(100)[1]).mean() > 0.98


def test_the_command_runs_a_model_of_pictures_through_a_volume(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    image, truth = draw_phantom("bright", np.random.default_rng(0), (96, 80))
    write_dicom_series(tmp_path / "in", np.dstack([image.T] * 3), np.diag([-1, -1, 5, 1]))
    (tmp_path / "in/broken.png").write_bytes(b"no picture")
    store = str(RELEASED / "pictures/store")
    assert not main(["predict", store, f"{tmp_path}/in", f"--out={tmp_path}/out", "--slices"])
    row, broken = table(Folder(tmp_path / "out"))
    assert (row["status"], row["label"]) == ("ok", "bright") and "broken.png" in broken["status"]
    assert int(row["lesion_voxels"]) == pytest.approx(3 * np.count_nonzero(truth), rel=0.25)
    assert row["dicom_seg"] and row["dicom_report"]


def test_a_row_says_what_a_study_lacks_and_gives_no_size_for_what_it_cannot_show():
    manifest = open_bundle(RELEASED / "volumes/store").manifest
    lacking = Prediction(
        input="a",
        version="v",
        members={},
        lesions={"whole_tumour": {"volume_ml": 3.0}},
        missing_sequences=("t1", "t1ce"),
        not_assessable={"enhancing": "It needs t1ce."},
        expected_dice=0.7,
    )
    (row,) = csv.DictReader(
        predictions_table(manifest, [row_of(lacking)], False).decode().splitlines()
    )
    assert (row["missing_sequences"], row["expected_dice"]) == ("t1 t1ce", "0.7")
    assert (row["not_assessable"], row["enhancing_volume_ml"]) == ("enhancing: It needs t1ce.", "")


def test_a_worker_is_sent_the_files_that_it_lacks_with_their_companions(tmp_path):
    data = tmp_path / "data"
    write_itk(data / "imagesTs/a_0000.mhd", phantom())
    write_nifti(data / "imagesTs/a_0001.nii", phantom() + 1)
    (data / "dataset.json").write_text('{"channel_names": {"0": "FLAIR", "1": "T2"}}')
    (shard,) = make_shards([str(data)], tmp_path, ("flair", "t2"), {}, 1)
    driver = shutil.move(data, tmp_path / "driver")
    write_nifti(data / "imagesTs/a_0001.nii", phantom() + 2)  # another patient, on this node

    def copy(file, target):
        assert file in shard.checksums
        Folder(driver).download({file.relative_to(data): target})

    found, locate = shard.open(tmp_path / "scratch", ("flair", "t2"), copy)
    scan = read_scan(found.sources[0].located(locate))
    assert scan.channels == ("flair", "t2")
    np.testing.assert_array_equal(scan.array, [phantom(), phantom() + 1])


@on_moto
def test_a_header_on_s3_comes_with_its_data_file(s3, tmp_path):
    write_itk(tmp_path / "in/a.mhd", phantom())
    open_storage(s3).upload({file.name: file for file in (tmp_path / "in").iterdir()})
    for number, location in enumerate((s3, f"{s3}/a.mhd")):
        (shard,) = make_shards([location], tmp_path, (), {}, 1)
        (source,) = shard.open(tmp_path / str(number), (), None)[0].sources
        np.testing.assert_array_equal(read_scan(source).array[0], phantom())
