"""What `evaluate` writes, against the files that it read and wrote."""

import nibabel
import numpy as np
import pytest
from PIL import Image

import tumorboard
from support.sandbox import RELEASED, read_table, write_table
from tumorboard.cli import main
from tumorboard.datasets.phantoms import write_phantoms

REGIONS = {"whole_tumour": (1, 2, 4), "tumour_core": (1, 4), "enhancing": (4,)}


def dice(found, real):
    return 2 * (found & real).sum() / (found.sum() + real.sum())


def test_a_study_has_a_row_for_each_region_that_follows_from_its_saved_mask(studies):
    assert [row["region"] for row in studies.cases] == [*REGIONS] * 3
    for row in studies.cases:
        files = studies.out / row["mask"], studies.data / row["case"] / f"{row['case']}_seg.nii.gz"
        found, real = (np.isin(nibabel.load(f).dataobj, REGIONS[row["region"]]) for f in files)
        assert float(row["dice"]) == pytest.approx(dice(found, real), abs=1e-5)
        assert float(row["true_volume_ml"]) == pytest.approx(0.08 * real.sum())
        assert float(row["predicted_volume_ml"]) == pytest.approx(0.08 * found.sum())
        assert Image.open(studies.out / row["overlay"]).format == "JPEG"
    scores = studies.evaluation.scores["segment"]
    for column, key in (("lesion_wise_dice", "lesion_wise_dice"), ("hd95", "hd95_per_patient")):
        mean = np.mean([float(row[column]) for row in studies.cases])
        assert mean == pytest.approx(scores[key], abs=1e-5)
    assert [row["group_site"] for row in studies.cases[::3]] == ["A", "B", ""]


def test_a_picture_has_its_truth_probabilities_and_flag(pictures):
    model = tumorboard.load(pictures.model)
    for row, listed in zip(pictures.cases, read_table(pictures.data / "index.csv"), strict=True):
        answer = model.predict(pictures.data / row["case"])
        assert (row["true_label"], row["predicted_label"]) == (listed["label"], answer.label)
        chances = {name: float(row[f"p_{name}"]) for name in answer.probabilities}
        assert chances == pytest.approx(answer.probabilities, abs=1e-5)
        assert row["needs_review"] == str(answer.needs_review).lower()
        assert row["true_area_mm2"] == "" and int(row["predicted_voxels"]) == answer.mask.sum()
    review = pictures.evaluation.review
    assert (review.scans, review.failures) == (12, 3)
    assert review.flagged == sum(row["needs_review"] == "true" for row in pictures.cases)


def test_groups_are_scored_apart_and_their_names_stay_text(pictures):
    rows = [row for row in read_table(pictures.out / "groups.csv") if row["task"] == "classify"]
    assert [(row["value"], row["patients"], row["accuracy"]) for row in rows] == [
        ("<b>North</b>", "3", "0.666667"),
        ("'=South", "3", "1.0"),
    ]


def test_each_absence_is_scored_as_the_study_without_that_file(studies):
    absences, model = studies.evaluation.without_sequence["segment"], tumorboard.load(studies.model)
    assert [*absences] == ["t1", "t1ce", "t2", "flair", "all"]
    assert absences["t1ce"]["dice_per_patient_by_region"]["enhancing"] is None
    scores = []
    for study in sorted(studies.data.iterdir()):
        files = [study / f"{study.name}_{name}.nii.gz" for name in ("t1", "t1ce", "flair", "seg")]
        scores.append(
            dice(model.predict(files[:3]).mask > 0, nibabel.load(files[3]).get_fdata() > 0)
        )
    by_region = absences["t2"]["dice_per_patient_by_region"]
    assert by_region["whole_tumour"] == pytest.approx(np.mean(scores), abs=1e-4)
    assert by_region != absences["all"]["dice_per_patient_by_region"]


def test_labels_of_patients_are_scored_by_patient(tmp_path, capsys):
    data = write_phantoms(tmp_path / "data", patients=3, slices=3, seed=7)
    # Without masks or labels; and the patient with the wrong label has one slice, not three.
    rows = [{"image": row["image"]} for row in read_table(data / "index.csv")]
    write_table(data / "index.csv", rows[:7])
    kinds = [{"Patient": f"phantom_00{n}", "Kind": k} for n, k in enumerate(["bright", "dark"] * 2)]
    write_table(data / "data.csv", kinds[:3])
    assert main(["evaluate", str(RELEASED), str(data), "--label", "kind"]) == 0
    printed = capsys.readouterr().out
    assert "accuracy: 0.8571" in printed and "For accuracy pooled by patient: 95%" in printed
    evaluation = tumorboard.evaluate(RELEASED, data, reading={"label_column": "Kind"})
    assert evaluation.intervals["classify"].value == pytest.approx(2 / 3)


def test_what_cannot_be_written_or_grouped_is_refused(pictures, tmp_path):
    (tmp_path / "predictions.csv").write_text("input\n")
    for options, message in (
        ({"group_by": "sight"}, "no case has a value in the column 'sight'.*Site"),
        ({"save_masks": True}, "need a folder"),
        ({"out": tmp_path}, "holds the results of `predict`"),
    ):
        with pytest.raises(tumorboard.TumorboardError, match=f"(?i){message}"):
            tumorboard.evaluate(RELEASED, pictures.data, **options)
