from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from scans.scan_files import phantom, read, write_nifti
from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_scheme import BINARY, BRATS_2021, BRATS_DECATHLON, LITS
from tumorboard.errors import TumorboardError
from tumorboard.scans import source_of
from tumorboard.scans.scan import Grid
from tumorboard.tasks import Classification, Findings, Segmentation


def dice_scores(*cases):
    """Each case is (patient, predicted, true), with masks as strings of 0 and 1."""
    task = Segmentation(scheme=BINARY)
    counts = [
        task.count(np.array([[*found]], float), np.array([[*real]]) == "1")
        for _, found, real in cases
    ]
    return task.scores(np.stack(counts), np.array([case[0] for case in cases]))


def test_dice_is_pooled_over_a_patients_slices_and_averaged_over_patients():
    scores = dice_scores((0, "1100", "1000"), (0, "0011", "0111"), (1, "1000", "1000"))
    assert scores["dice_per_patient"] == pytest.approx((6 / 8 + 1) / 2)
    assert scores["dice_per_case"] == pytest.approx((2 / 3 + 4 / 5 + 1) / 3)


@pytest.mark.parametrize("patient", [0, 1])
def test_false_and_missed_lesions_lower_the_score_and_empty_cases_are_counted_apart(patient):
    good = (0, "1110", "1100")
    false, missed, empty = (
        dice_scores(good, (patient, *masks))
        for masks in (("0010", "0000"), ("0000", "0010"), ("0000", "0000"))
    )
    for score in ("dice_per_patient", "dice_per_case"):
        assert max(false[score], missed[score]) < empty[score] == pytest.approx(0.8)
    assert false["cases_with_false_lesion"] == missed["cases_with_missed_lesion"] == 1
    assert (empty["cases_rightly_empty"], false["cases_rightly_empty"]) == (1, 0)


@pytest.mark.parametrize(
    ("scheme", "labels"), [(BRATS_2021, [0, 2, 1, 4]), (BRATS_DECATHLON, [0, 1, 2, 3])]
)
def test_nested_regions_come_back_as_the_schemes_own_labels(scheme, labels):
    regions = np.array([[[0.1, 0.9, 0.9, 0.9]], [[0.1, 0.1, 0.9, 0.9]], [[0.1, 0.1, 0.1, 0.9]]])
    findings = Segmentation(scheme=scheme).findings(regions, Grid((1, 4)))
    assert findings["mask"].tolist() == [labels]
    assert [lesions["voxels"] for lesions in findings["lesions"].values()] == [3, 2, 1]


def test_no_gap_opens_between_two_labels():
    probabilities = np.array([[[0.9, 0.48, 0.1, 0.1]], [[0.1, 0.46, 0.9, 0.1]]])
    mask = Segmentation(scheme=LITS).findings(probabilities, Grid((1, 4)))["mask"]
    assert mask.tolist() == [[1, 1, 2, 0]]


def test_truth_in_another_brats_scheme_is_matched_by_region(tmp_path):
    scan = read(write_nifti(tmp_path / "scan.nii", phantom()))
    labels = np.zeros(scan.grid.shape, np.uint8)
    labels[0, 0, :6] = [1, 1, 1, 2, 2, 3]
    case = Case(
        "scan", source_of(tmp_path / "scan.nii"), write_nifti(tmp_path / "mask.nii", labels)
    )
    audit = SimpleNamespace(mask_scheme=BRATS_DECATHLON, partly_labelled=0)
    truth = Segmentation(scheme=BRATS_2021).truth(case, scan, audit)
    assert truth.sum((1, 2, 3)).tolist() == [6, 3, 1]
    with pytest.raises(TumorboardError, match="the model finds liver, tumour"):
        Segmentation(scheme=LITS).truth(case, scan, audit)


def test_accuracy_agrees_with_scikit_learn():
    random, task = np.random.default_rng(0), Classification(classes=("a", "b", "c"))
    probabilities, labels = random.dirichlet([1] * 3, 50), random.choice(3, 50, p=[0.6, 0.3, 0.1])
    scores = task.scores(np.stack([probabilities, np.eye(3)[labels]], 1), np.arange(50))
    assert scores["accuracy"] == pytest.approx(
        metrics.accuracy_score(labels, probabilities.argmax(1))
    )
    balanced = metrics.balanced_accuracy_score(labels, probabilities.argmax(1))
    assert scores["balanced_accuracy"] == pytest.approx(balanced)


@pytest.mark.parametrize(
    ("common", "pooled"), [("no_tumor", "glioma"), ("Normal", "glioma"), ("notch", "notch")]
)
def test_healthy_slices_do_not_outvote_a_slice_with_a_finding(common, pooled):
    slices = [Findings(probabilities={"glioma": p, common: 1 - p}) for p in (0.1, 0.1, 0.9, 0.2)]
    assert Classification(classes=("glioma", common)).pool(slices)["label"] == pooled


def test_the_papers_scores_agree_with_scikit_learn():
    random = np.random.default_rng(1)
    task = Classification(classes=("a", "b", "c", "d", "healthy"))
    labels = random.integers(5, size=200)
    probabilities = random.dirichlet([1] * 5, 200) * 0.8 + 0.2 * np.eye(5)[labels]
    said = probabilities.argmax(1)
    scores = task.scores(np.stack([probabilities, np.eye(5)[labels]], 1), np.arange(200))
    expected = {
        "kappa": metrics.cohen_kappa_score(labels, said),
        "macro_f1": metrics.f1_score(labels, said, average="macro"),
        "top_3_accuracy": metrics.top_k_accuracy_score(labels, probabilities, k=3),
        "sensitivity": metrics.recall_score(labels != 4, said != 4),
        "specificity": metrics.recall_score(labels == 4, said == 4),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert set(task.further_scores) < set(scores)


def test_thresholded_iou_is_the_share_of_cases_above_each_threshold():
    # The IoUs are 3/4, 1/2, 0 for a false lesion, and 1 for two empty masks.
    masks = [("1110", "1111"), ("0110", "0010"), ("1000", "0000"), ("0000", "0000")]
    scores = dice_scores(*((0, *pair) for pair in masks))
    assert [scores["iou_over"][limit] for limit in ("0.4", "0.5", "0.8")] == [0.75, 0.5, 0.25]
    assert [scores["iou_over_without_empty"][limit] for limit in ("0.4", "0.5", "0.8")] == [
        1,
        0.5,
        0,
    ]
    assert set(Segmentation.further_scores) < set(scores)


def test_missed_and_false_lesions_count_by_region():
    task, whole = Segmentation(scheme=BRATS_2021), np.array([[1, 1], [1, 0], [1, 0]])
    no_rim = whole * [[1], [1], [0]]
    pairs = [(no_rim, whole), (no_rim, whole), (whole, no_rim), (whole, whole)]
    counts = np.stack([task.count(found.astype(float), real > 0) for found, real in pairs])
    scores = task.scores(counts, np.arange(4))
    assert (scores["cases_with_missed_lesion"], scores["cases_with_false_lesion"]) == (2, 1)
    assert [*scores["cases_with_missed_lesion_by_region"].items()] == [
        ("whole_tumour", 0),
        ("tumour_core", 0),
        ("enhancing", 2),
    ]
    assert [*scores["cases_with_false_lesion_by_region"].values()] == [0, 0, 1]


@given(st.integers(0, 999))
def test_ignored_voxels_count_as_if_they_were_cut_out(seed):
    random, task = np.random.default_rng(seed), Segmentation(scheme=LITS)
    counted = np.arange(9) % 3 != seed % 3
    regions = np.eye(3)[random.integers(3, size=(2, 4, 9))].transpose(0, 3, 1, 2)[:, 1:]
    truth = np.concatenate([regions * counted, np.broadcast_to(~counted, (2, 1, 4, 9))], 1)
    logits = torch.tensor(random.normal(0, 3, regions.shape), requires_grad=True)
    loss = task.loss(logits, torch.tensor(truth))
    cut = task.loss(logits[..., counted], torch.tensor(regions[..., counted]))
    assert loss.item() == pytest.approx(cut.item())
    loss.backward()
    assert logits.grad[..., counted].all() and not logits.grad[..., ~counted].any()
    answer = task.activate(logits[0].detach().numpy())
    np.testing.assert_array_equal(
        task.count(answer, truth[0] * 0.8 + 0.1),
        task.count(answer[..., counted], regions[0][..., counted] > 0),
    )


def test_a_partly_ignored_voxel_still_teaches_its_label_and_an_ignored_batch_nothing():
    task, logits = Segmentation(scheme=BINARY), torch.full((1, 1, 1), 8.0, requires_grad=True)
    assert task.loss(logits, torch.tensor([[[0.5], [0.5]]])).item() < 1e-3
    task.loss(logits, torch.tensor([[[0.0], [1.0]]])).backward()
    assert logits.grad.item() == 0
