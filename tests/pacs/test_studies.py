"""Finding the study in an export, in BIDS and in dcm2niix's output, to predict and to train."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest

from datasets.dataset_files import audit, problem_kinds
from datasets.truths import truths
from pacs.exports import study_tags, write_export, write_series
from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import phantom, read, write_nifti
from tumorboard.batch.shards import make_shards
from tumorboard.cli import main
from tumorboard.scans import SEQUENCES, find_scans, read_scan
from tumorboard.scans.mask_files import encoded_mask
from tumorboard.storage import open_storage

MODEL = Path(__file__).parents[1] / "released/format_1/volumes/store"
LABELS = {1: "necrosis", 2: "oedema", 4: "enhancing"}


def stack(thickness, count, sagittal=False):
    affine = np.diag([9.0, 8.0, thickness, 1])
    return phantom((14, 16, count)), affine[[2, 0, 1, 3]] if sagittal else affine


def found_in(*paths, sequences=SEQUENCES, **overrides):
    return find_scans(paths, paths[0].parent / "scratch", sequences, overrides)


def files_of(source):
    return {part.channel: part.files[0].name for part in source.parts}


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    folder, tags, usual = tmp_path_factory.mktemp("twenty"), study_tags(), stack(14, 8)
    series = [
        ("localizer", stack(10, 3)),
        ("AX T1", usual),
        ("AX T1", usual),
        ("SAG T2", stack(14, 8, sagittal=True)),
        ("AX T2", usual),
        ("AX T2", usual),
        ("AX FLAIR", usual),
        ("AX FLAIR thin", stack(10, 11)),
        ("DWI", usual),
        ("ADC", usual),
        ("t2_swi_tra", usual),
        ("T2 C-spine", stack(10, 11)),
        ("COR T2 sella", stack(2, 6)),
        ("DSC perfusion", usual),
        ("AX T1 POST", usual),
        ("MPRAGE POST", stack(10, 11)),
        ("MPRAGE POST MPR", stack(9, 12), ["DERIVED", "SECONDARY", "MPR"]),
        ("T1 POST SUB", usual),
        ("AX T1 thin", stack(10, 11)),
        ("T1 POST again", stack(9, 13)),
    ]
    for number, (description, volume, *kind) in enumerate(series, 1):
        kind = {"ImageType": next(iter(kind), ["ORIGINAL", "PRIMARY"])}
        write_series(folder, number, description, *volume, **tags, **kind)
    next(f for f in (folder / "20").iterdir() if pydicom.dcmread(f).InstanceNumber == 5).unlink()
    return folder


def test_the_best_of_twenty_series_are_taken_and_the_reasons_given(twenty):
    found = found_in(twenty)
    (source,) = found.sources
    assert (source.name, len(found.skipped)) == (str(twenty), 16)
    taken = {part.channel: part.files[0].parent.name for part in source.parts}
    assert taken == {"t1": "2", "t1ce": "16", "t2": "6", "flair": "8"}
    said = " ".join(map(str, source.chosen_series))
    for reason in (
        "t1: Series 2 'AX T1'.",
        "3 'AX T1' is later, and may be with contrast",
        "19 'AX T1 thin' came after the contrast",
        "'AX T1 POST' has thicker slices",
        "MPR' is a derived image",
        "again' has slices missing or repeated",
        "5 'AX T2' was repeated later",
        "'SAG T2' is not axial",
        "spine' is not of the head",
        "sella' covers only part of the head",
    ):
        assert reason in said


def test_a_slab_or_the_spine_does_not_stand_in_for_a_missing_sequence(twenty):
    (source,) = found_in(twenty, **{"AX T2": "none", "4": "none"}).sources
    assert list(files_of(source)) == ["t1", "t1ce", "flair"]
    assert str(source.chosen_series[2]).startswith("t2: none. Series 12")
    (source,) = found_in(twenty, **{"13": "t2"}).sources
    assert str(source.chosen_series[2]).startswith("t2: Series 13 'COR T2 sella'. You named it.")


def test_each_study_is_one_scan_however_few_sequences_it_has(tmp_path):
    write_export(tmp_path / "in/a", 1, ["t1ce", "flair"])
    tags, _ = write_export(tmp_path / "in/b", 2, ["flair"])
    write_series(tmp_path / "in/b", 7, "DWI", phantom(), **tags)
    sources = found_in(tmp_path / "in").sources
    assert [list(files_of(source)) for source in sources] == [["t1ce", "flair"], ["flair"]]


def test_predict_says_which_series_it_took_and_lists_each_lesion(tmp_path, capsys):
    write_export(tmp_path / "in", 100)
    assert main(["predict", str(MODEL), str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 0
    (row,), lesions = (
        list(csv.DictReader((tmp_path / "out" / name).read_text().splitlines()))
        for name in ("predictions.csv", "lesions.csv")
    )
    assert "flair: Series 4 'AX FLAIR'" in row["chosen_series"]
    assert "Series 4" in capsys.readouterr().err
    assert row["reference"] in SEQUENCES and "rtstruct" not in row
    assert pydicom.dcmread(tmp_path / "out" / row["dicom_report"]).Modality == "SR"
    whole = [one for one in lesions if one["region"] == "whole_tumour"]
    volume = sum(float(one["volume_ml"]) for one in whole)
    assert volume == pytest.approx(float(row["whole_tumour_volume_ml"]))
    right = np.argwhere(draw_study(100)[1]).mean(0)[0] < 17.5
    assert whole[0]["side"] == ("right" if right else "left")


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="dcm2niix is not on the PATH")
@pytest.mark.parametrize("pattern", ["%f_%p_%t_%s", "%i_%d", "%i_%s_%d"])
def test_dcm2niix_output_of_two_patients_in_one_folder(tmp_path, pattern):
    (out := tmp_path / "out").mkdir()
    for seed in (1, 2):
        tags, _ = write_export(tmp_path / f"in{seed}", seed, ["t1", "t1ce", "flair"])
        timing = {"ScanningSequence": "SE", "EchoTime": 100, "RepetitionTime": 4000}
        for number, (name, more) in enumerate([("extra (b)", timing), ("DWI", {})], 4):
            image = draw_study(seed)[0]["t2"]
            write_series(tmp_path / f"in{seed}", number, name, image, **tags, **more)
        command = [
            "dcm2niix",
            "-g",
            "i",
            "-z",
            "n",
            "-f",
            pattern,
            "-o",
            out,
            tmp_path / f"in{seed}",
        ]
        subprocess.run(command, check=True, capture_output=True)
    for paths in ([out], sorted(out.iterdir())):
        for seed, source in zip((1, 2), found_in(*paths).sources, strict=True):
            converted = read_scan(source)
            (original,) = map(read_scan, found_in(tmp_path / f"in{seed}").sources)
            assert converted.channels == original.channels == SEQUENCES
            # dcm2niix turns the rows over.
            np.testing.assert_array_equal(converted.array[:, :, ::-1], original.array)
            turn = np.diag([1, -1, 1, 1]) + np.outer([0, 43, 0, 0], [0, 0, 0, 1])
            np.testing.assert_allclose(converted.grid.affine @ turn, original.grid.affine)


def add_session(root, subject, session, seed):
    images, labels = draw_study(seed)
    stem, place = f"sub-{subject}_ses-{session}", f"sub-{subject}/ses-{session}"
    names = {
        "anat/{}_T1w": "t1",
        "anat/{}_ce-gad_T1w": "t1ce",
        "anat/{}_run-1_FLAIR": "flair",
        "anat/{}_run-2_FLAIR": "flair",
        "anat/{}_part-phase_T2w": "t2",
        "dwi/{}_dwi": "t2",
    }
    for name, sequence in names.items():
        image = images[sequence].astype(np.int16)
        write_nifti(root / place / f"{name.format(stem)}.nii", image, AFFINE)
    for name, mask in [
        (f"manual/{place}/anat/{stem}_run-1_label-tumor_dseg.nii", labels),
        (f"prep/{place}/anat/{stem}_desc-brain_mask.nii", images["t1"] > 0),
        (f"prep/{place}/anat/{stem}_desc-preproc_T1w.nii", images["t1"]),
    ]:
        write_nifti(root / "derivatives" / name, mask.astype(np.int16), AFFINE)


@pytest.fixture
def bids(tmp_path):
    for seed, (subject, session) in enumerate([("01", "a"), ("01", "b"), ("02", "a")]):
        add_session(tmp_path / "bids", subject, session, seed)
    return tmp_path / "bids"


def test_each_bids_session_is_a_scan(bids):
    anat = bids / "sub-02/ses-a/anat"
    (anat / "sub-02_ses-a_ce-gad_T1w.nii").rename(anat / "sub-02_ses-a_acq-b_T1w.nii")
    (anat / "sub-02_ses-a_acq-b_T1w.json").write_text('{"ContrastBolusIngredient": "GADOLINIUM"}')
    (anat / "sub-02_ses-a_T1w.json").write_text("[not JSON")
    first, _, last = found_in(bids).sources
    assert first.name == str(bids / "sub-01/ses-a/anat/sub-01_ses-a")
    assert files_of(first) == {
        "t1": "sub-01_ses-a_T1w.nii",
        "t1ce": "sub-01_ses-a_ce-gad_T1w.nii",
        "flair": "sub-01_ses-a_run-2_FLAIR.nii",
    }
    assert files_of(last)["t1ce"] == "sub-02_ses-a_acq-b_T1w.nii"


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_bids_on_s3_is_found_as_it_is_in_a_folder(bids, s3, tmp_path):
    (bids / "sub-02/ses-a/anat/sub-02_ses-a_T1w.json").write_text('{"SeriesDescription": "T1 SUB"}')
    for file in (file for file in bids.rglob("*") if file.is_file()):
        open_storage(s3).write(file.relative_to(bids).as_posix(), file.read_bytes())
    shards = make_shards([s3], tmp_path, SEQUENCES, {}, 1)
    found = [one.open(tmp_path / str(at), SEQUENCES, None)[0] for at, one in enumerate(shards)]
    remote = [files_of(source) for one in found for source in one.sources]
    assert remote == list(map(files_of, found_in(bids).sources)) and "t1" not in remote[2]


def test_bids_trains_on_its_derivatives_masks_by_subject(bids):
    rows = ["index\tname", "0\tbackground", *(f"{n}\t{name}" for n, name in LABELS.items())]
    (bids / "derivatives/manual/dseg.tsv").write_text("\n".join(rows))
    (bids / "dataset_description.json").write_text(json.dumps({"Name": "Phantoms"}))
    found = audit(bids)
    assert (found.layout, problem_kinds(found)) == ("bids", {})
    cases = [one.case for one in found.cases]
    assert [case.patient for case in cases] == ["sub-01", "sub-01", "sub-02"]
    assert files_of(cases[0].source)["flair"] == "sub-01_ses-a_run-1_FLAIR.nii"
    assert any("not the one that the mask was drawn on" in note for note in found.notes)
    np.testing.assert_array_equal(truths(found)[2][0], draw_study(2)[1] > 0)

    shutil.copytree(bids / "derivatives/manual/sub-02", bids / "derivatives/second/sub-02")
    assert list(problem_kinds(audit(bids)).values()) == ["ambiguous"]


def test_an_export_trains_on_the_masks_that_people_drew_in_it(tmp_path):
    for seed, suffix in enumerate([".seg.dcm", ".rtstruct.dcm", ".rtstruct.dcm"]):
        _, labels = write_export(study := tmp_path / f"in/patient{seed}/study", seed)
        files = encoded_mask(labels, read(study / "4").grid, LABELS, rtstruct=True).files
        (study / "ours").write_bytes(files[suffix])
        theirs = pydicom.dcmread(study / "ours")
        theirs.SeriesDescription = "Drawn"
        theirs.save_as(study.parent / "theirs.dcm")
    found = audit(tmp_path / "in")
    assert (found.layout, problem_kinds(found)) == ("dicom-masks", {})
    assert list(found.mask_scheme.regions) == list(LABELS.values())
    for seed, (one, truth) in enumerate(zip(found.cases, truths(found), strict=True)):
        assert (one.case.patient, tuple(files_of(one.case.source))) == (f"P00{seed}", SEQUENCES)
        np.testing.assert_array_equal(truth[1], draw_study(seed)[1] == 2)


@pytest.mark.parametrize("mask", [None, "{}/mask.nii", "masks/{}.nii"])
def test_studies_in_class_folders_or_beside_masks_are_joined(tmp_path, mask):
    for seed in range(4):
        name = f"case{seed}" if mask else f"{['glioma', 'meningioma'][seed % 2]}/case{seed}"
        _, labels = write_export(tmp_path / "in" / name, seed, ["t1ce", "flair"])
        if mask:
            write_nifti(tmp_path / "in" / mask.format(name), labels.astype(np.uint8), AFFINE)
    found = audit(tmp_path / "in")
    assert [tuple(files_of(one.case.source)) for one in found.cases] == [("t1ce", "flair")] * 4
    assert all(bool(one.case.mask) == bool(mask) for one in found.cases)


def test_a_dataset_json_beside_masks_names_their_regions(tmp_path):
    for seed, name in enumerate(["glioma", "meningioma"]):
        images, labels = draw_study(seed)
        write_nifti(tmp_path / f"in/{name}/images/{seed}.nii", images["t1"], AFFINE)
        write_nifti(tmp_path / f"in/{name}/masks/{seed}.nii", (labels > 0).astype("u1"), AFFINE)
        (tmp_path / f"in/{name}/dataset.json").write_text('{"labels": {"mass": 1}}')
    assert list(audit(tmp_path / "in").mask_scheme.regions) == ["mass"]
