import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scans.scan_files import write_nifti
from support.sandbox import TINY
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.errors import TumorboardError
from tumorboard.job import load_job
from tumorboard.pipeline.run import open_run
from tumorboard.pipeline.stages.audit import audit_and_split
from tumorboard.pipeline.stages.cache import cache_cases
from tumorboard.pipeline.work_items import assign
from tumorboard.planning.budget import Budget
from tumorboard.planning.configs import is_one_sided
from tumorboard.planning.hardware import ASSUMED, Hardware, Speed
from tumorboard.planning.plan import make_plan
from tumorboard.planning.planner import Planner
from tumorboard.planning.preprocessing import choose_patch
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.reports.screen import Screen
from tumorboard.scans import GREY, Channels
from tumorboard.tasks import Classification, Segmentation


def planned(folder, air=0, tissue=400, lesion=800, lesion_x=lambda case: 8 + 7 * case):
    for case in range(10):
        image = np.full((90, 60, 40), air, np.int16)
        noise = np.random.default_rng(case).integers(0, 30, (82, 40, 32))
        image[4:-4, 4:44, 4:-4] = tissue + noise
        mask = np.zeros(image.shape, np.uint8)
        y = 52 if lesion == air else 6 + 3 * case
        mask[lesion_x(case) : lesion_x(case) + 4, y : y + 4, 18:22] = 1
        image[mask > 0] = lesion
        write_nifti(folder / f"data/imagesTr/case_{case}.nii", image)
        write_nifti(folder / f"data/labelsTr/case_{case}.nii", mask)
    settings = {"members": [TINY], "preprocess.size": 16, "split.test": 0, "split.validation": 0}
    job = load_job(None, (settings | {"data": folder / "data", "store": folder / "store"}).items())
    with open_run(job, Screen(quiet=True), time.monotonic()) as run:
        data = audit_and_split(run)
        plan = make_plan(job, data.audit, data.split, Hardware(2), ASSUMED[False], 60)
        (assignment,) = assign(run, cache_cases(run, plan))
    return SimpleNamespace(
        config=assignment.config, preprocessing=assignment.task.plan.preprocessing
    )


def test_mr_is_cropped_and_mirrored_and_patches_are_drawn_to_small_lesions(tmp_path):
    plan = planned(tmp_path)
    config, chosen = plan.config, plan.preprocessing
    assert (chosen.spacing, chosen.crop, chosen.ct_window) == ((1, 2, 3), True, None)
    assert config.augmentation.flip
    images, targets = (tensor.numpy() for tensor in config.loader().batch(0, 100).values())
    assert 40 < targets.any((1, 2, 3, 4)).sum() < 80
    assert images[targets == 1].min() > 1.7


@pytest.mark.parametrize(
    ("extent", "patch"), [((35, 50, 35), (32, 48, 32)), ((200, 200, 9), (40, 56, 16))]
)
def test_a_patch_fits_in_a_typical_volume_and_in_the_window(extent, patch):
    chosen = Preprocessing(channels=Channels(names=GREY), window=(40, 56, 48), spacing=(1, 1, 1))
    assert choose_patch(chosen, [SimpleNamespace(extent=extent, spacing=(1, 1, 1))], 8) == patch


def test_ct_is_recognised_and_windowed_round_the_labelled_tissue(tmp_path):
    low, high = planned(tmp_path, air=-1024, tissue=20, lesion=90).preprocessing.ct_window
    assert -200 < low < 20 and 90 < high < 300


def test_a_structure_that_is_always_on_one_side_is_not_mirrored(tmp_path):
    assert not planned(tmp_path, lesion_x=lambda case: 20).config.augmentation.flip


@pytest.mark.parametrize(
    ("name", "sided"),
    [
        ("left_lobe", True),
        ("lobeRight", True),
        ("lobe R", True),
        ("bright", False),
        ("ring", False),
    ],
)
def test_a_class_that_is_named_for_a_side_is_not_mirrored(name, sided):
    no_regions = SimpleNamespace(shape=lambda case, name: (2, 32, 0))
    assert is_one_sided(Classification(classes=(name, "other")), no_regions) == sided


def test_nothing_is_cropped_if_masks_lie_in_the_dark(tmp_path):
    assert not planned(tmp_path, lesion=0).preprocessing.crop


@given(st.integers(1, 8), st.integers(1, 64), st.integers(0, 8), st.integers(1, 40))
def test_the_workers_always_fit_on_the_nodes_at_once(nodes, cores, cards, members):
    hardware = Hardware(nodes * cores, nodes * cards, cores)
    on_a_node = min(cores // hardware.threads_each(members), cards or cores)
    assert 1 <= hardware.workers(members) <= min(members, nodes * on_a_node)


@given(st.integers(1, 8), st.integers(1, 64), st.integers(1, 8), st.integers(1, 40))
def test_small_members_share_cards_and_leave_none_idle(nodes, cores, cards, members):
    hardware = Hardware(nodes * cores, nodes * cards, cores)
    wanted, workers = hardware.resources(members, small=True), hardware.workers(members, small=True)
    assert workers <= nodes * min(cores // wanted["CPU"], cards * int(1 / wanted["GPU"]))
    assert workers >= hardware.workers(members)
    assert wanted["GPU"] == 1 or members > hardware.gpus


def planner_for(seconds, hardware, speed, cases=2000, masked=True):
    case = SimpleNamespace(label="a", mask="mask" if masked else None, lesion_free=False)
    training = [SimpleNamespace(case=case, shape=(256, 256), group=n // 10) for n in range(cases)]
    tasks = [Classification(classes=("a", "b")), Segmentation(scheme=BINARY)]
    return Planner(tasks, training, 2, hardware, speed, seconds)


def test_the_plan_grows_with_the_time_and_the_hardware():
    laptop = planner_for(180, Hardware(2), ASSUMED[False])
    quarter_hour = planner_for(900, Hardware(2), Speed(120, 500))
    cluster = planner_for(4 * 3600, Hardware(32, 4, 8), ASSUMED[True])
    plans = [laptop, quarter_hour, cluster]
    assert [plan.picture_side() for plan in plans] == [128, 192, 256]
    assert [plan.folds() for plan in plans] == [1, 1, 5]
    names = [[one.name for one in p.members(1, lambda name: True) if not one.shares] for p in plans]
    assert ["dinov2" in each for each in names] == [False, True, True]
    assert list(map(len, names)) == [2, 2, 4]
    assert "dinov2" not in [one.name for one in quarter_hour.members(1, lambda name: False)]


def test_segmenters_share_weights_only_if_every_case_has_a_mask():
    members = planner_for(900, Hardware(2), ASSUMED[False], masked=False).members(1, bool)
    assert len(members) == 4 and not any(member.shares for member in members)


def test_a_time_limit_that_cannot_be_kept_is_refused():
    with pytest.raises(TumorboardError, match="Give --time-limit 4m or more"):
        Budget(time.monotonic(), 60).training_deadline(reserve=110)
