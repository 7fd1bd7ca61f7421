"""Calibration, familiarity, intervals, contributions and explanations, each against a reference."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_hausdorff_distance

from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.ensemble.calibration import calibrate
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.samples import Samples, sample_case
from tumorboard.ensemble.shapley import contributions
from tumorboard.export.onnx_export import export_member
from tumorboard.inference.grad_cam import GradCam
from tumorboard.tasks import Classification, Segmentation
from tumorboard.tasks.intervals import interval
from tumorboard.tasks.shapes import hausdorff_95

TASK = Classification(classes=("a", "b", "c"))


def samples_of(members, labels, patients=None):
    samples = [
        sample_case(list(case), np.eye(3)[label], 1)
        for case, label in zip(np.swapaxes(members, 0, 1), labels, strict=True)
    ]
    return Samples.gather(samples, patients or range(len(labels)), np.zeros(1), "log_loss")


def honest_cases(count, seed=0):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([0.4] * 3, count)
    return chances, np.array([random.choice(3, p=row) for row in chances])


def test_calibration_undoes_overconfidence():
    chances, labels = honest_cases(3000)
    boastful = TASK.calibrated(chances.T, 2.5, 0).T
    slope = calibrate(samples_of([boastful], labels), np.ones(1), TASK.calibrated).slope
    errors = [
        TASK.scores(np.stack([said, np.eye(3)[labels]], 1), np.arange(3000))["calibration_error"]
        for said in (boastful, TASK.calibrated(boastful.T, slope, 0).T)
    ]
    assert slope == pytest.approx(0.4, abs=0.05) and errors[1] < 0.03 < 0.1 < errors[0]


@pytest.mark.parametrize(
    ("sizes_of_wrong_patients", "changes"),
    [([], False), ([12], False), ([2, 2, 2, 2], False), ([12] * 10, True)],
)
def test_calibration_moves_only_as_far_as_many_patients_ask(sizes_of_wrong_patients, changes):
    sizes = [12] * 24 + sizes_of_wrong_patients
    patients = np.repeat(np.arange(len(sizes)), sizes)
    said = np.tile([0.98, 0.01, 0.01], (len(patients), 1))
    samples = samples_of([said], (patients >= 24).astype(int), patients.tolist())
    slope = calibrate(samples, np.ones(1), TASK.calibrated).slope
    assert slope < 0.6 if changes else 0.9 < slope < 1.25


@pytest.mark.parametrize("copies", [1, 6, 11])
def test_contributions_add_up_and_a_misleading_member_takes_away(copies):
    chances, labels = honest_cases(300)
    samples = samples_of([chances] * (1 + copies) + [np.roll(chances, 1, 1)], labels)
    *good, misleading = contributions(samples)
    assert sum(good) + misleading == pytest.approx(0, abs=1e-6)
    assert misleading < 0 < min(good) and np.ptp(good) < 0.02


def test_two_equal_members_are_worth_the_same_as_the_average_one_however_bad_guessing_is():
    chances, labels = honest_cases(300)
    assert contributions(samples_of([chances] * 2, labels)) == pytest.approx([0, 0])
    samples = samples_of([chances, (chances + 1 / 3) / 2], labels)
    better, worse = samples.mean_losses(np.eye(2))
    assert contributions(samples)[0] == pytest.approx((worse - better) / 2)


def test_new_patients_are_familiar_though_each_patients_slices_are_alike():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 20)
    known = random.normal(size=(60, 30))[patients] + 0.01 * random.normal(size=(1200, 30))
    familiarity, new = Familiarity.fit(known, patients), random.normal(size=(1000, 30))
    assert (familiarity.ood_score(new) > 1).mean() < 0.05
    assert (familiarity.ood_score(3 * new) > 1).mean() > 0.95


def test_what_lies_between_two_kinds_of_scan_is_unfamiliar():
    random = np.random.default_rng(0)
    known, new = random.normal(size=(2, 600, 4)) + 40 * (np.arange(600)[:, None] % 2)
    familiarity = Familiarity.fit(known, np.arange(600) // 10)
    assert (familiarity.ood_score(new) > 1).mean() < 0.05
    assert familiarity.ood_score(np.full(4, 20.0)) > 1


def test_intervals_resample_patients_not_slices_and_leads_are_paired():
    patients = np.repeat(np.arange(20), 50)

    def shares(right):
        return TASK.shares(np.stack([np.eye(3)[1 - right], np.eye(3)[0 * right]], 1), patients)

    right = (patients < 15).astype(int)
    value, low, high = interval(shares(right))
    assert value == 0.75 and high - low == pytest.approx(2 * 1.96 * np.sqrt(0.75 * 0.25 / 20), 0.15)
    worse = np.where(np.arange(1000) % 50 == 0, 0, right)
    assert 0 < interval(shares(right), shares(worse)).low < 0.015


@given(seed=st.integers(0, 10**6))
def test_the_headline_of_the_bootstrap_is_the_tasks_own(seed):
    random, task = np.random.default_rng(seed), Segmentation(scheme=BINARY)
    masks = random.random((12, 2, 1, 5)) * random.integers(2, size=(12, 2, 1, 1))
    counts = np.stack([task.count(found, real > 0.5) for found, real in masks])
    patients = random.integers(5, size=12)
    expected = task.scores(counts, patients)[task.headline] or 0
    assert interval(task.shares(counts, patients)).value == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hd95_agrees_with_monai():
    one, other = np.zeros((2, 20, 24, 12), bool)
    one[3:11, 4:15, 2:8], other[5:16, 4:12, 3:10], other[18, 20, 1] = True, True, True
    pair = (torch.from_numpy(mask)[None, None] for mask in (one, other))
    expected = compute_hausdorff_distance(*pair, True, percentile=95, spacing=[1, 2, 3]).item()
    assert hausdorff_95(one, other, (1, 2, 3)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("model", ["resnet10t", "test_vit"])
def test_grad_cam_from_onnx_is_grad_cam_by_autograd(model, tmp_path):
    torch.manual_seed(1)
    network = timm.create_model(model, num_classes=3, in_chans=1).eval()
    tokens, image, seen = model == "test_vit", torch.rand(2, 1, 160, 160) * 4, []
    export_member("member", network, image.numpy(), tmp_path)
    layer = network.blocks[-2] if tokens else network.layer4
    layer.register_forward_hook(lambda _, __, output: seen.append(output))
    logits = network(image[:1])[0]
    maps = []
    for target in range(3):
        (gradient,) = torch.autograd.grad(logits[target] - logits.mean(), seen, retain_graph=True)
        slopes, features = (
            one[0, 1:].T.reshape(-1, 10, 10) if tokens else one[0] for one in (gradient, seen[0])
        )
        maps.append((slopes.mean((1, 2), keepdim=True) * features).sum(0).relu().detach())
    target = int(np.argmax([one.max() for one in maps]))
    ours = GradCam(tmp_path / "model.onnx", (1, 160, 160))(image[0].numpy(), target, 3)
    assert ours == pytest.approx((maps[target] / maps[target].max()).numpy(), abs=0.05)
