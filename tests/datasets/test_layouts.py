import json
import shutil

import numpy as np
import pytest

from datasets.dataset_files import (
    VOLUME,
    add_masks,
    add_scans,
    anatomy,
    audit,
    blocks,
    column,
    problem_kinds,
)
from scans.scan_files import write_cjdata, write_dicom_series, write_nifti
from tumorboard.errors import TumorboardError

OLD_NAMES = ("_t1", "_t1ce", "_t2", "_flair", "_seg")
NEW_NAMES = ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")


def add_brats_case(root, folder, endings, values):
    stem = f"{folder}/{folder.rpartition('/')[2]}"
    add_scans(root, *(f"{stem}{ending}.nii.gz" for ending in endings[:-1]))
    add_masks(root, f"{stem}{endings[-1]}.nii.gz", values=values)


def test_class_folders_keep_their_names(tmp_path):
    names = [
        f"{kind} {sequence}" for kind in ("Meningioma", "_NORMAL") for sequence in ("T1C+", "T2")
    ]
    add_scans(tmp_path, *(f"{name}/scan (1) é.png" for name in names))
    found = audit(tmp_path)
    assert (found.layout, found.task, found.patients) == ("class-folders", "classify", None)
    assert found.classes == tuple(sorted(names))


@pytest.mark.parametrize("pattern", ["{part}/{label}/a.png", "{label}/{part}/a.png"])
@pytest.mark.parametrize(
    "folders", [("Training", "Validation", "Testing"), ("train", "val", "test_set")]
)
def test_folders_supply_a_split(tmp_path, pattern, folders):
    expected = {
        pattern.format(part=folder, label=label): part
        for folder, part in zip(folders, ("train", "validation", "test"), strict=True)
        for label in ("no", "yes")
    }
    add_scans(tmp_path, *expected)
    found = audit(tmp_path)
    assert column(found, "part") == expected
    assert found.classes == ("no", "yes")


@pytest.mark.parametrize("patients", [("P01", "P02"), ("ann", "bob")])
def test_folders_inside_classes_are_patients(tmp_path, patients):
    add_scans(
        tmp_path, *(f"{c}/{p}/{n}.png" for c, p in zip("ab", patients, strict=True) for n in "12")
    )
    found = audit(tmp_path)
    assert (found.classes, found.patients, found.groups) == (("a", "b"), 2, 2)


def test_one_class_folder_is_not_mistaken_for_a_wrapper(tmp_path):
    add_scans(tmp_path, "glioma/1.png", "glioma/2.png")
    assert audit(tmp_path).classes == ("glioma",)


def test_a_download_that_holds_the_data_twice(tmp_path):
    add_scans(tmp_path, "no/1.png", "yes/1.png")
    for label in ("no", "yes"):
        shutil.copytree(tmp_path / label, tmp_path / "dataset" / label)
    found = audit(tmp_path)
    assert (found.class_counts, found.groups) == ({"no": 2, "yes": 2}, 2)


def test_masks_beside_scans_in_patient_folders(tmp_path):
    stems = [f"{p}/{p}_{n}" for p in ("TCGA_CS_4941", "TCGA_DU_5849") for n in (2, 10)]
    add_scans(tmp_path / "kaggle_3m", *(f"{stem}.tif" for stem in stems))
    add_masks(tmp_path / "kaggle_3m", *(f"{stem}_mask.tif" for stem in stems), values=(255,))
    found = audit(tmp_path)
    assert (found.layout, found.task, found.by_patient) == ("mask-files", "segment", True)
    assert list(column(found, "patient").items()) == [(f"{s}.tif", s[:12]) for s in stems]
    assert all(c.case.mask.name.startswith(c.case.name[13:-4] + "_") for c in found.cases)


def test_patient_folders_that_look_like_classes(tmp_path):
    add_scans(tmp_path, "ann/1.png", "bob/1.png")
    add_masks(tmp_path, "ann/1_mask.png", "bob/1_mask.png")
    assert "reading.patient_pattern=([^/]+)/" in audit(tmp_path).notes[0]
    found = audit(tmp_path, patient_pattern="([^/]+)/")
    assert (found.task, found.patients) == ("segment", 2)


def test_a_case_folder_with_an_image_and_a_mask(tmp_path):
    add_scans(tmp_path, "case_01/imaging.nii.gz", "case_02/imaging.nii.gz")
    add_masks(tmp_path, "case_01/segmentation.nii.gz", "case_02/segmentation.nii.gz")
    found = audit(tmp_path)
    assert (found.patients, found.dimensions, found.problems) == (2, 3, [])


@pytest.mark.parametrize(
    "folders", [("images/train", "masks/train"), ("train/img", "train/labels")]
)
def test_image_and_mask_folders(tmp_path, folders):
    for part in ("train", "test"):
        images, masks = (folder.replace("train", part) for folder in folders)
        add_scans(tmp_path, f"{images}/a.jpg", f"{images}/b.jpg")
        add_masks(tmp_path, f"{masks}/a.png", f"{masks}/b_mask.png")
    found = audit(tmp_path)
    assert (found.layout, found.task, found.problems) == ("mask-folders", "segment", [])
    assert found.part_counts == {"train": 2, "test": 2}
    assert all(c.case.part in c.case.mask.parts[-3:] for c in found.cases)


def test_image_and_mask_folders_inside_classes(tmp_path):
    add_scans(tmp_path, *(f"{c}/images/1.png" for c in ("COVID-19", "Opacity", "Normal")))
    add_masks(tmp_path, "COVID-19/masks/1.png", "Opacity/masks/1.png")
    found = audit(tmp_path)
    assert (found.task, found.classes) == ("classify+segment", ("COVID-19", "Normal", "Opacity"))
    assert column(found, "mask")["Normal/images/1.png"] is None


def test_figshare_files(tmp_path):
    write_cjdata(tmp_path / "1.mat", anatomy(1).astype(np.int16), blocks(1), 1, "007", "7.3")
    write_cjdata(tmp_path / "2.mat", anatomy(2).astype(np.int16), blocks(1), 2, "7", "5")
    (tmp_path / "cvind.mat").write_bytes(b"folds")
    (tmp_path / "3.mat").write_bytes(b"")
    found = audit(tmp_path)
    assert (found.layout, found.task, found.skipped) == ("figshare", "classify+segment", 1)
    assert column(found, "label") == {"1.mat": "meningioma", "2.mat": "glioma"}
    assert column(found, "patient") == {"1.mat": "007", "2.mat": "7"}
    assert problem_kinds(found) == {"3.mat": "unreadable"}


def test_brats_with_old_names(tmp_path):
    add_brats_case(tmp_path, "HGG/Brats18_A_1", OLD_NAMES, (1, 2, 4))
    add_brats_case(tmp_path, "LGG/Brats18_B_1", OLD_NAMES, (1, 2))
    add_brats_case(tmp_path, "LGG/Brats18_C_1", OLD_NAMES[1:], (1, 2))
    found = audit(tmp_path)
    assert (found.layout, found.classes, found.patients) == ("brats", ("HGG", "LGG"), 3)
    assert found.channels.names == ("t1", "t1ce", "t2", "flair")
    assert found.mask_scheme.regions == {
        "whole_tumour": (1, 2, 4),
        "tumour_core": (1, 4),
        "enhancing": (4,),
    }
    assert not found.problems


def test_brats_with_new_names_joins_time_points(tmp_path):
    for case in ("00001-000", "00001-001", "00002-000"):
        add_brats_case(tmp_path, f"BraTS-GLI-{case}", NEW_NAMES, (1, 2, 3))
    found = audit(tmp_path)
    assert (found.task, len(found.cases), found.patients) == ("segment", 3, 2)
    assert (found.mask_scheme.name, found.mask_scheme.regions["tumour_core"]) == (
        "brats2023",
        (1, 3),
    )


def test_renumbered_brats_labels_need_their_scheme_named(tmp_path):
    add_brats_case(tmp_path, "BraTS20_001", OLD_NAMES, (1, 2, 3))
    with pytest.raises(TumorboardError, match=r"reading\.label_scheme"):
        audit(tmp_path)
    assert audit(tmp_path, label_scheme="brats2023").mask_scheme.name == "brats2023"


def test_decathlon_without_a_description(tmp_path):
    add_scans(tmp_path, "imagesTr/h_001.nii.gz", "imagesTr/h_002.nii.gz", "imagesTs/h_003.nii.gz")
    add_masks(tmp_path, "labelsTr/h_001.nii.gz", "labelsTr/h_002.nii.gz", values=(1, 2, 3))
    found = audit(tmp_path)
    assert (found.layout, found.patients, found.problems, found.skipped) == ("decathlon", 2, [], 1)
    # The values alone are no evidence of BraTS.
    assert found.mask_scheme.regions == {"label_1": (1,), "label_2": (2,), "label_3": (3,)}


def test_decathlon_brain_tumours(tmp_path):
    sequences = np.stack([anatomy(n, VOLUME) for n in range(4)], axis=-1)
    write_nifti(tmp_path / "imagesTr/x_001.nii.gz", sequences)
    add_masks(tmp_path, "labelsTr/x_001.nii.gz", values=(1, 2, 3))
    description = {
        "modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"},
        "labels": {
            "0": "background",
            "1": "edema",
            "2": "non-enhancing tumor",
            "3": "enhancing tumour",
        },
    }
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    found = audit(tmp_path)
    assert found.channels.names == ("flair", "t1", "t1ce", "t2")
    assert (found.mask_scheme.name, found.mask_scheme.regions["tumour_core"]) == (
        "brats-decathlon",
        (2, 3),
    )


@pytest.mark.parametrize(
    ("labels", "regions", "nested"),
    [
        ({"background": 0, "front": 1, "back": 2}, {"front": (1,), "back": (2,)}, False),
        ({"background": 0, "cyst": 2, "organ": [1, 2]}, {"organ": (1, 2), "cyst": (2,)}, True),
    ],
)
def test_nnunet_raw(tmp_path, labels, regions, nested):
    for side, case in (("Tr", "a_1"), ("Ts", "a_2")):
        add_scans(tmp_path, *(f"images{side}/{case}_000{n}.nii.gz" for n in (0, 1)))
        add_masks(tmp_path, f"labels{side}/{case}.nii.gz", values=(1, 2))
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    found = audit(tmp_path)
    assert column(found, "part") == {"imagesTr/a_1": "train", "imagesTs/a_2": "test"}
    assert found.channels.names == ("t2", "adc")
    assert list(found.mask_scheme.regions.items()) == list(regions.items())
    assert found.mask_scheme.nested == nested


def test_lits(tmp_path):
    add_scans(tmp_path, "volume_pt1/volume-1.nii", "volume_pt2/volume-11.nii")
    add_masks(tmp_path, *(f"segmentations/segmentation-{n}.nii" for n in (1, 11)), values=(1, 2))
    found = audit(tmp_path)
    assert (found.layout, found.patients) == ("lits", 2)
    assert found.mask_scheme.labels == {1: "liver", 2: "tumour"}
    assert [c.case.mask.name for c in found.cases] == ["segmentation-1.nii", "segmentation-11.nii"]


def test_dicom_tree_with_a_table_of_labels(tmp_path):
    for folder, patient in (("a/1", "007"), ("a/2", "007"), ("b/1", "7"), ("c/1", "8")):
        write_dicom_series(tmp_path / folder, anatomy(folder, VOLUME), PatientID=patient)
    scout = anatomy("scout", VOLUME)
    write_dicom_series(tmp_path / "b/0", scout, PatientID="7", SeriesDescription="Localizer")
    (tmp_path / "labels.csv").write_text("PatientID,Diagnosis\n007,glioma\n7,none\n9,none\n")
    found = audit(tmp_path)
    assert (found.layout, found.dimensions, found.patients) == ("label-table", 3, 2)
    assert column(found, "label") == {"a/1": "glioma", "a/2": "glioma", "b/1": "none"}
    assert problem_kinds(found) == {"c/1": "missing_label", "labels.csv, line 4": "missing_image"}
    assert any("localiser" in note for note in found.notes)


def test_dicom_series_in_class_folders(tmp_path):
    for folder, patient in (("glioma/x", "A"), ("none/y", "B")):
        write_dicom_series(tmp_path / folder, anatomy(folder, VOLUME), PatientID=patient)
    assert column(audit(tmp_path), "patient") == {"glioma/x": "A", "none/y": "B"}


def test_a_pattern_takes_patients_from_paths(tmp_path):
    add_scans(tmp_path, "a/s1_P7_1.png", "a/s1_P7_2.png", "b/s2_P8_1.png", "b/other.png")
    found = audit(tmp_path, patient_pattern=r"(s\d)_(?P<patient>P\d+)")
    assert list(column(found, "patient").values()) == ["P7", "P7", "P8"]
    assert problem_kinds(found) == {"b/other.png": "patient"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], r"2 \.png.*folder for each class"),
        (["P01/1.png", "P02/1.png"], "look like patients"),
        (["axial/a/1.png", "axial/b/1.png", "coronal/a/1.png"], r"outer folders \(axial"),
    ],
)
def test_an_unclear_layout_says_what_would_settle_it(tmp_path, names, message):
    add_scans(tmp_path, *names)
    with pytest.raises(TumorboardError, match=message):
        audit(tmp_path)


def test_a_layout_can_be_forced(tmp_path):
    add_scans(tmp_path, "10/1.png", "20/1.png")
    assert audit(tmp_path, layout="class-folders").classes == ("10", "20")
    with pytest.raises(TumorboardError, match="Did you mean 'class-folders'"):
        audit(tmp_path, layout="class_folder")
