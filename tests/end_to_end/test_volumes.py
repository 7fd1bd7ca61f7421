import base64
import gzip
import io
import shutil
from types import SimpleNamespace

import nibabel
import numpy as np
import pydicom
import pytest
import requests
from PIL import Image

import tumorboard
from scans.scan_files import reoriented, world_points, write_dicom_series, write_itk, write_nifti
from support.sandbox import (
    QUICK_SEARCH,
    TINY,
    Sandbox,
    copy_as,
    manifest_of,
    read_table,
    wait_for,
    write_table,
)
from tumorboard.bundles.bundle import Bundle
from tumorboard.inference.members import Members

AFFINE = np.array([[1.0, 0, 0, -20], [0, 1.5, 0, 7], [0, 0, 2, 3], [0, 0, 0, 1]])


def head(seed, shape=(44, 30, 22)):
    """A bright lesion (1) somewhere off centre, with a dark core (2) if the seed is odd."""
    random = np.random.default_rng(seed)
    position = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), -1)
    distance = np.linalg.norm(position - random.uniform(-0.3, 0.3, 3), axis=-1)
    labels = (distance < 0.42).astype(np.uint8) + (distance < 0.26 * (seed % 2))
    image = np.choose(labels, [400, 850, 130]) + random.normal(0, 35, shape)
    image += 70 * np.sin(position @ random.uniform(-9, 9, 3))
    inside = np.linalg.norm(position, axis=-1) < 0.95
    return (image.clip(1) * inside).astype(np.int16), labels


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("volumes"))
    rows = []
    for seed in range(24):
        row = {"image": f"{seed}.nii.gz", "mask": f"{seed}_mask.nii.gz"}
        for name, array in zip(row.values(), head(seed), strict=True):
            write_nifti(
                box.folder / "data" / name, *reoriented(array, AFFINE, ["RAS", "PIL"][seed % 3 % 2])
            )
        rows.append(row | {"label": ["solid", "hollow"][seed % 2], "patient": f"p{seed}"})
    write_table(box.folder / "data/index.csv", rows)
    members = [
        {
            "model": "monai/UNet",
            "options": {"channels": [8, 16]},
            "steps": 250,
            "learning_rate": 0.02,
        },
        {"model": "smp/Unet", "encoder": "tu-resnet10t", "pretrained": False, "steps": 6},
        {"model": TINY, "task": "classify", "steps": 200, "learning_rate": 0.02},
    ]
    job = box.write_job(members=members, preprocess={"size": [32, 24, 16]}, search=QUICK_SEARCH)
    box.run("train", job, "--data", "data", "--store", "store")
    store = box.folder / "store"
    return SimpleNamespace(store=store, model=tumorboard.load(store))


def test_volumes_are_classified_and_segmented_by_3d_and_2d_members(volumes):
    results = Bundle(volumes.model.bundle.folder).manifest.results
    assert results["classify"][-1].test["accuracy"] == 1
    assert min(results["segment"][-1].test["dice_per_patient_by_region"].values()) > 0.7


def test_a_head_gets_one_mask_in_world_space_however_it_is_stored(volumes, sandbox):
    image, labels = head(101)
    folder = sandbox.folder / "in"
    for codes in ("RAS", "LPS", "SAL"):
        write_nifti(folder / f"{codes}.nii.gz", *reoriented(image, AFFINE, codes))
    write_itk(folder / "itk.nrrd", *reoriented(image, AFFINE, "LPI"))
    write_dicom_series(folder / "series", *reoriented(image, AFFINE, "PIR"))

    sandbox.run("predict", volumes.store, "in", "--out", "out")

    rows = read_table(sandbox.folder / "out/predictions.csv")
    assert [row["label"] for row in rows] == ["hollow"] * 5
    masks = [nibabel.load(sandbox.folder / "out" / row["mask"]) for row in rows]
    assert len({mask.shape for mask in masks}) > 1
    for label in (1, 2):
        first, *others = (world_points(mask.get_fdata() == label, mask.affine) for mask in masks)
        assert first.mean(0) == pytest.approx(world_points(labels == label, AFFINE).mean(0), abs=1)
        for other in others:
            assert np.allclose(first, other, atol=1e-3)
    millilitres = np.count_nonzero(labels == 1) * 3 / 1000
    assert float(rows[0]["label_1_volume_ml"]) == pytest.approx(millilitres, rel=0.25)
    assert [bool(row["dicom_seg"]) for row in rows] == ["series" in row["input"] for row in rows]


def test_later_members_see_only_what_the_first_wave_suspects(volumes, tmp_path, monkeypatch):
    panels = manifest_of(volumes.model.bundle.folder)["panels"]
    cascade = {"first_wave": ["unet"], "most_need": None, "share_answered": 0}
    panels[1] |= {"cascade": cascade, "routing": {"weights": [0.9, 0.1]}}
    model = tumorboard.load(
        copy_as(volumes.model.bundle.folder, "focused", tmp_path, panels=panels)
    )
    monkeypatch.setattr("tumorboard.ensemble.cascade._FAINT", 0.9)
    seen, run = [], Members.run

    def recording(members, wave, *more):
        seen.extend(images[0].size for images in wave.values())
        return run(members, wave, *more)

    monkeypatch.setattr(Members, "run", recording)
    scan = write_nifti(tmp_path / "head.nii", head(105)[0], AFFINE)
    focused = model.predict(scan)
    whole = model.predict(scan, all_members=True)
    assert not focused.unfamiliar and seen[2] < 0.8 * seen[5]
    assert (focused.mask != whole.mask).sum() < 0.05 * (whole.mask > 0).sum()


def test_a_picture_is_refused_by_a_model_of_volumes(volumes, tmp_path):
    Image.fromarray(head(0)[0][:, :, 9].astype(np.uint16)).save(tmp_path / "slice.png")
    with pytest.raises(tumorboard.TumorboardError, match="trained on 3D volumes"):
        volumes.model.predict(tmp_path / "slice.png")


@pytest.fixture(scope="module")
def url(volumes, tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("volume-service"))
    with box.started("serve", volumes.store, "--port", 0, until=r"at (\S+)\. ") as (_, match):
        yield match[1]


def test_a_dicom_series_over_http_gives_a_dicom_seg_of_its_own_study(volumes, url, sandbox):
    series = write_dicom_series(sandbox.folder / "series", head(102)[0], AFFINE)
    archive = shutil.make_archive(str(sandbox.folder / "study"), "zip", series)
    zipped = [("file", ("study.zip", (sandbox.folder / archive).read_bytes()))]
    loose = [("file", (path.name, path.read_bytes())) for path in series.iterdir()]
    job = requests.post(f"{url}/v1/jobs", files=zipped, timeout=60).headers["Location"]
    wait_for(lambda: requests.get(url + job, timeout=60).json()["state"] == "done")
    replies = requests.get(url + job, timeout=60).json()["results"]
    replies.append(requests.post(f"{url}/v1/predict", files=loose, timeout=60).json())
    expected, source = volumes.model.predict(series), pydicom.dcmread(next(series.iterdir()))
    for reply in replies:
        nifti = gzip.decompress(base64.b64decode(reply["mask"]["base64"]))
        assert np.array_equal(nibabel.Nifti1Image.from_bytes(nifti).dataobj, expected.mask)
        seg = pydicom.dcmread(io.BytesIO(base64.b64decode(reply["dicom_seg"]["base64"])))
        assert (seg.Modality, seg.StudyInstanceUID) == ("SEG", source.StudyInstanceUID)
        report = pydicom.dcmread(io.BytesIO(base64.b64decode(reply["dicom_report"]["base64"])))
        assert (report.Modality, report.StudyInstanceUID) == ("SR", source.StudyInstanceUID)
        assert reply["lesions"] == expected.lesions
