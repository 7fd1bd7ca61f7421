"""Folders that are not classes: tasks, pictures to predict, and patients."""

import shutil

import pytest

from datasets.dataset_files import VOLUME, add_masks, add_scans, anatomy, audit, column
from scans.scan_files import write_dicom_series
from tumorboard.datasets.options import SplitOptions
from tumorboard.datasets.splits import split_cases
from tumorboard.errors import TumorboardError

PEOPLE = ("Ann Norman", "Bob_Lowe", "carla", "Dupont-Roux")


def copy(root, source, target):
    (root / target).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(root / source, root / target)


@pytest.mark.parametrize(
    ("classes", "masked", "image", "mask"),
    [
        ("classification_task", "segmentation_task", "images/{}.jpg", "masks/{}.png"),
        ("Classification", "Segmentation", "{}.jpg", "{}_mask.png"),
        ("one", "two2025", "images/{}.jpg", "masks/{}.png"),
    ],
)
def test_a_picture_in_two_task_folders_is_one_case(tmp_path, classes, masked, image, mask):
    expected = {}
    for part in ("train", "test"):
        for label in ("glioma", "meningioma", "no_tumor"):
            name = f"{classes}/{part}/{label}/{label}1.jpg"
            add_scans(tmp_path, name)
            drawn = None if label == "no_tumor" else f"{masked}/{part}/{mask.format(f'{label}1')}"
            if drawn:
                copy(tmp_path, name, f"{masked}/{part}/{image.format(f'{label}1')}")
                add_masks(tmp_path, drawn)
            expected[name] = (label, drawn and tmp_path / drawn, part, None)
    found = audit(tmp_path)
    assert (found.layout, found.task) == ("task-folders", "classify+segment")
    assert (found.problems, found.skipped, found.duplicates) == ([], 0, [])
    cases = [each.case for each in found.cases]
    assert {c.name: (c.label, c.mask, c.part, c.patient) for c in cases} == expected


def test_task_folders_are_joined_by_content_and_not_by_name(tmp_path):
    add_scans(
        tmp_path, *(f"classification/{n}.png" for n in ("train/yes/1", "test/yes/2", "train/no/3"))
    )
    add_scans(tmp_path, "segmentation/train/images/1.png")
    copy(tmp_path, "classification/test/yes/2.png", "segmentation/train/images/9.png")
    add_masks(tmp_path, "segmentation/train/masks/1.png", "segmentation/train/masks/9.png")
    cases = [each.case for each in audit(tmp_path).cases]
    assert {c.name: (c.label, c.mask and c.mask.name, c.part) for c in cases} == {
        "classification/train/yes/1.png": ("yes", None, "train"),
        "classification/test/yes/2.png": ("yes", "9.png", "train"),
        "classification/train/no/3.png": ("no", None, "train"),
        "segmentation/train/images/1.png": (None, "1.png", "train"),
    }


def test_copies_that_the_two_places_label_differently_are_a_conflict(tmp_path):
    add_scans(tmp_path, *(f"classification/{c}/1.png" for c in ("glioma", "meningioma")))
    for label in ("glioma", "meningioma"):
        copy(tmp_path, "classification/glioma/1.png", f"segmentation/{label}/1.png")
        add_masks(tmp_path, f"segmentation/{label}/1_mask.png")
    assert [each.labels for each in audit(tmp_path).conflicts] == [("glioma", "meningioma")]


def test_masked_pictures_beside_classes_are_not_guessed_at(tmp_path):
    add_scans(tmp_path, "yes/1.png", "no/1.png", "extra/images/1.png")
    add_masks(tmp_path, "extra/masks/1.png")
    with pytest.raises(TumorboardError, match=r"masks in extra but not in no, yes.*task-folders"):
        audit(tmp_path)
    assert audit(tmp_path, layout="task-folders").class_counts == {"no": 1, "yes": 1}


@pytest.mark.parametrize("folder", ["pred", "unlabelled", "Unlabeled_data", "test/to_predict"])
def test_pictures_to_predict_are_skipped(tmp_path, folder):
    add_scans(tmp_path, "yes/1.png", "no/1.png", f"{folder}/1.png", f"{folder}/2.png")
    found = audit(tmp_path)
    assert (found.class_counts, found.skipped) == ({"no": 1, "yes": 1}, 2)
    assert found.notes[0].startswith(f"2 file(s) in {folder.removeprefix('test/')}/ were skipped")


def test_unlabelled_scans_beside_masked_ones(tmp_path):
    add_scans(tmp_path, "labelled/images/1.png", "unlabelled/images/2.png")
    add_masks(tmp_path, "labelled/masks/1.png")
    found = audit(tmp_path)
    assert (found.task, len(found.cases), found.skipped) == ("segment", 1, 1)


def test_a_table_may_label_any_folder(tmp_path):
    add_scans(tmp_path, "pred/1.png", "other/2.png")
    (tmp_path / "index.csv").write_text("image,label\n1.png,a\n2.png,b\n")
    assert column(audit(tmp_path), "label") == {"other/2.png": "b", "pred/1.png": "a"}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["classification_task", "segmentation_task"], "folder for each class"),
        (["pred"], "folder for each class"),
        (PEOPLE, r"\(Ann Norman, .*look like patients, as there are 4.*'patient' and 'label'"),
        ([f"{person}/visit" for person in PEOPLE], "look like patients"),
        (["train/ann", "train/bob", "test/cy"], "only one part"),
        (["DOE^JANE", "ROE^RICHARD"], "named like ids"),
    ],
)
def test_folders_that_are_never_classes(tmp_path, folders, message):
    add_scans(tmp_path, *(f"{folder}/{n}.png" for folder in folders for n in "12"))
    with pytest.raises(TumorboardError, match=message):
        audit(tmp_path)


def test_folders_of_one_dicom_patient_each(tmp_path):
    for folder in ("ann/1", "ann/2", "bob/1"):
        write_dicom_series(tmp_path / folder, anatomy(folder, VOLUME), PatientID=folder[0])
    with pytest.raises(TumorboardError, match="one DICOM patient"):
        audit(tmp_path)


def test_named_folders_with_masks_are_patients(tmp_path):
    add_scans(tmp_path, *(f"{person}/1.png" for person in PEOPLE))
    add_masks(tmp_path, *(f"{person}/1_mask.png" for person in PEOPLE))
    found = audit(tmp_path)
    assert (found.task, tuple(column(found, "patient").values())) == ("segment", PEOPLE)


@pytest.mark.parametrize(
    "folders",
    [
        ["Gliom", "Hypophyse", "Meningeom", "gesund"],
        ["HGG", "LGG", "MET", "PCNSL"],
        ["0", "1", "2", "3"],
        [f"{part}/{c}" for part in ("train", "test") for c in ("blob", "dot", "ring", "star")],
    ],
)
def test_four_classes_are_not_taken_for_patients(tmp_path, folders):
    add_scans(tmp_path, *(f"{folder}/1.png" for folder in folders))
    found = audit(tmp_path)
    assert (found.classes, found.notes) == (tuple(f.split("/")[-1] for f in folders[-4:]), [])


def test_a_few_unknown_names_are_classes_with_a_note(tmp_path):
    add_scans(tmp_path, "blob/1.png", "ring/1.png")
    found = audit(tmp_path)
    assert found.classes == ("blob", "ring")
    assert "If they are patients" in found.notes[0]


@pytest.mark.parametrize("leaking", [False, True])
def test_a_split_of_the_masked_pictures_is_extended_to_every_class(tmp_path, leaking):
    add_scans(tmp_path, *(f"{label}/{n}.png" for label in ("yes", "no") for n in range(20)))
    if leaking:
        for n in range(16, 19):
            copy(tmp_path, f"yes/{n - 16}.png", f"yes/{n}.png")
    for n, part in enumerate(["train"] * 16 + ["val", "val", "test", "test"]):
        copy(tmp_path, f"yes/{n}.png", f"drawn/{part}/{n}.png")
        add_masks(tmp_path, f"drawn/{part}/{n}_mask.png")
    split = split_cases(audit(tmp_path), SplitOptions(), seed=0)
    for cases in (split.validation, split.test):
        assert sum(each.case.label == "no" for each in cases) == 3
        assert sum(each.case.mask is not None for each in cases) >= 2
    tumours = {each.case.name for each in split.test if each.case.mask}
    assert tumours > {"yes/19.png"} if leaking else tumours == {"yes/18.png", "yes/19.png"}


def test_a_lone_test_folder_is_the_whole_test_part(tmp_path):
    add_scans(
        tmp_path, "test/yes/9.png", *(f"{c}/{n}.png" for c in ("yes", "no") for n in range(5))
    )
    split = split_cases(audit(tmp_path), SplitOptions(), seed=0)
    assert [each.case.name for each in split.test] == ["test/yes/9.png"]
