import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scans.scan_files import write_nifti
from support.sandbox import TINY
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.splits import split_cases
from tumorboard.errors import TumorboardError
from tumorboard.job import load_job
from tumorboard.planning.budget import Budget
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.members import choose_members, choose_tasks
from tumorboard.planning.preparation import is_one_sided, prepare_course
from tumorboard.tasks import Classification
from tumorboard.training.examples import draw_batches


def course_for(folder, air=0, tissue=400, lesion=800, lesion_x=lambda case: 8 + 7 * case):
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
    job, hardware = load_job(None, settings.items()), Hardware(2)
    audit = audit_data(folder / "data", folder)
    split = split_cases(audit, job.split, 0)
    (task,) = choose_tasks(job, audit, [one.case for one in split.train])
    specs = choose_members(job, [task], 3, hardware)[task.name]
    return prepare_course(job, audit, split, task, specs, hardware, 60, folder, lambda a, *_: a)


def test_mr_is_cropped_and_mirrored_and_patches_are_drawn_to_small_lesions(tmp_path):
    course = course_for(tmp_path)
    lesson, chosen = course.pupils[0].lesson, course.preprocessing
    assert (chosen.spacing, chosen.crop, chosen.ct_window) == ((1, 2, 3), True, None)
    assert lesson.augmentation.flip
    images, targets = next(draw_batches(lesson.cache, course.task, chosen.window, 100, 0))
    assert 40 < targets.any((1, 2, 3, 4)).sum() < 80
    assert images[targets == 255].min() > 1.7


def test_ct_is_recognised_and_windowed_round_the_labelled_tissue(tmp_path):
    low, high = course_for(tmp_path, air=-1024, tissue=20, lesion=90).preprocessing.ct_window
    assert -200 < low < 20 and 90 < high < 300


def test_a_structure_that_is_always_on_one_side_is_not_mirrored(tmp_path):
    assert not course_for(tmp_path, lesion_x=lambda case: 20).pupils[0].lesson.augmentation.flip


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
    assert is_one_sided(Classification(classes=(name, "other")), None) == sided


def test_nothing_is_cropped_if_masks_lie_in_the_dark(tmp_path):
    assert not course_for(tmp_path, lesion=0).preprocessing.crop


@given(st.integers(1, 8), st.integers(1, 64), st.integers(0, 8), st.integers(1, 40))
def test_the_workers_always_fit_on_the_nodes_at_once(nodes, cores, cards, members):
    hardware = Hardware(nodes * cores, nodes * cards, cores)
    on_a_node = min(cores // hardware.threads_each(members), cards or cores)
    assert 1 <= hardware.workers(members) <= min(members, nodes * on_a_node)


def test_a_time_limit_that_cannot_be_kept_is_refused():
    with pytest.raises(TumorboardError, match="Give --time-limit 4m or more"):
        Budget(time.monotonic(), 60).training_deadline(assessment_seconds=110)
