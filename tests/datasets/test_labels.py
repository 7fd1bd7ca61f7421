"""What labels mean in each source, on synthetic studies whose enhancing rim is bright on T1c."""

import io
import json
import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import tumorboard
from datasets.dataset_files import (
    VOLUME,
    add_masks,
    add_scans,
    anatomy,
    audit,
    blocks,
    problem_kinds,
    save,
)
from datasets.truths import truths
from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import write_nifti
from tumorboard.datasets.mask_scheme import BRATS_2021, BRATS_POST_TREATMENT
from tumorboard.errors import TumorboardError
from tumorboard.reports.audit_text import audit_summary, print_audit
from tumorboard.scans import read_scan
from tumorboard.tasks import Segmentation

RELEASED = Path(__file__).parents[1] / "released/format_1/volumes/store"
OLD = ("_t1", "_t1ce", "_t2", "_flair", "_seg")
NEW = ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")
PLAIN = ("_t1", "_t1ce", "_t2", "_flair", "_outline")
# The values of the core, the oedema and the enhancing rim.
Y2021, Y2023, DECATHLON, PED, RIM_AS_CORE = (1, 2, 4), (1, 2, 3), (2, 1, 3), (2, 4, 1), (4, 2, 1)
study = cache(draw_study)


def add_study(folder, name, seed, numbering, endings=OLD, corner=0, **images):
    """`corner` is the value of a block outside the tumour."""
    drawn, labels = study(seed)
    core, oedema, rim = numbering
    mask = np.take([0, core, oedema, 0, rim], labels)
    mask[1:4, 1:5, 1:3] = corner
    for ending, array in zip(endings, [*(drawn | images).values(), mask], strict=True):
        write_nifti(folder / name / f"{name}{ending}.nii", array.astype(np.int16), AFFINE)


def regions(seed):
    labels = study(seed)[1]
    return np.stack([labels > 0, np.isin(labels, (1, 4)), labels == 4])


def write_table(root, endings=PLAIN, schemes=None):
    rows = ["t1,t1ce,t2,flair,mask,label_scheme"]
    for case in sorted(each.name for each in root.iterdir() if each.is_dir()):
        cells = [f"{case}/{case}{ending}.nii" for ending in endings]
        rows.append(",".join([*cells, (schemes or {}).get(case, "")]))
    (root / "cases.csv").write_text("\n".join(rows))
    return root / "cases.csv"


def mappings(found):
    return {m["scheme"]: m["masks"] for m in found.to_json()["label_mappings"]}


def assert_right(found, seeds):
    assert found.problems == []
    np.testing.assert_array_equal(truths(found), [regions(seed) for seed in seeds])


def test_paediatric_labels_have_their_own_scheme_with_a_4_in_only_some_cases(tmp_path):
    add_study(tmp_path, "BraTS-PED-00001-000", 1, PED, NEW)
    add_study(tmp_path, "BraTS-PED-00002-000", 2, (3, 2, 1), NEW)
    found = audit(tmp_path)
    assert found.to_json()["label_mappings"] == [
        {
            "source": "BraTS-PED",
            "scheme": "brats-ped",
            "labels": {"1": "enhancing", "2": "non_enhancing_core", "3": "cyst", "4": "oedema"},
            "masks": 2,
        }
    ]
    np.testing.assert_array_equal(truths(found), [regions(1), regions(2)[[0, 0, 2]]])


def test_the_images_tell_the_two_paediatric_years_apart(tmp_path):
    add_study(tmp_path / "BraTS2023", "BraTS-PED-00001-000", 1, Y2023, NEW)
    add_study(tmp_path / "BraTS2024", "BraTS-PED-00002-000", 2, (3, 2, 1), NEW)
    found = audit(tmp_path)
    assert mappings(found) == {"brats2023": 1, "brats-ped": 1}
    np.testing.assert_array_equal(truths(found), [regions(1), regions(2)[[0, 0, 2]]])


@pytest.mark.parametrize("name", ["BraTS-GLI-0000{}-100", "BraTS-MET-0000{}-000"])
def test_a_resection_cavity_is_a_region_outside_the_tumour(tmp_path, name):
    for seed, corner in enumerate([4, 4, 0]):
        add_study(tmp_path, name.format(seed), seed, Y2023, NEW, corner)
    found = audit(tmp_path)
    assert found.mask_scheme == BRATS_POST_TREATMENT
    truth = np.stack(truths(found))
    assert truth[:, 3].sum((1, 2, 3)).tolist() == [24, 24, 0]
    np.testing.assert_array_equal(truth[:, :3], [regions(seed) for seed in range(3)])
    np.testing.assert_array_equal(truths(found, BRATS_2021), truth[:, :3])


def test_one_stray_4_is_reported_and_makes_no_cavity(tmp_path):
    for seed, corner in enumerate([4, 0, 0]):
        add_study(tmp_path, f"BraTS-GLI-0000{seed}-000", seed, Y2023, NEW, corner)
    found = audit(tmp_path)
    assert (mappings(found), [p.kind for p in found.problems]) == ({"brats2023": 2}, ["bad_mask"])


def test_meningioma_radiotherapy_masks_end_in_gtv(tmp_path):
    for case in ("BraTS-MEN-RT-0002-1", "BraTS-MEN-RT-0002-2", "BraTS-MEN-RT-0003-1"):
        add_scans(tmp_path, f"{case}/{case}_t1c.nii.gz")
        add_masks(tmp_path, f"{case}/{case}_gtv.nii.gz")
    found = audit(tmp_path)
    assert (found.task, found.patients, found.channels.names) == ("segment", 2, ("t1ce",))
    assert found.mask_scheme.regions == {"gross_tumour_volume": (1,)}
    np.testing.assert_array_equal(truths(found), [[blocks(1, shape=VOLUME)]] * 3)


def add_releases(root):
    add_study(root / "earlier", "BraTS20_001", 101, Y2021)
    add_study(root / "later", "BraTS-GLI-00002-000", 102, Y2023, NEW)
    add_study(root / "later", "BraTS-PED-00003-000", 103, PED, NEW)


def test_releases_pool_as_they_are_and_the_mapping_is_printed(tmp_path):
    add_releases(tmp_path)
    found = audit(tmp_path)
    assert_right(found, [101, 102, 103])
    assert found.task == "segment"
    console = Console(file=io.StringIO(), width=200)
    print_audit(found, console, brief=True)
    assert "BraTS-PED, 1 read as brats-ped: 1 = enhancing, 2 = non_enh" in console.file.getvalue()
    assert "2 = oedema, 4 = enhancing" in console.file.getvalue()
    shared = str(list(audit_summary(found, brief=False)))
    assert not any(word in shared for word in ("001", "00002", "00003", "earlier", "later"))

    # Another node gets one case, and the audit without the others.
    case, small = pickle.loads(pickle.dumps((found.cases[2].case, replace(found, cases=[]))))
    task, case = Segmentation(scheme=found.mask_scheme), case.located(lambda path: path)
    np.testing.assert_array_equal(task.truth(case, read_scan(case.source), small), regions(103))


def test_a_released_bundle_is_scored_on_pooled_releases(tmp_path):
    add_releases(tmp_path)
    evaluation = tumorboard.evaluate(RELEASED, tmp_path)
    assert evaluation.cases + evaluation.seen_cases == 3
    assert min(evaluation.scores["segment"]["dice_per_patient_by_region"].values()) > 0.9


@pytest.mark.parametrize(("endings", "as_table"), [(OLD, False), (NEW, False), (PLAIN, True)])
def test_years_pool_under_names_that_do_not_tell_them_apart(tmp_path, endings, as_table):
    for seed, numbering in enumerate([Y2021, Y2023, Y2023]):
        add_study(tmp_path, f"case_{seed}", seed, numbering, endings)
    found = audit(write_table(tmp_path) if as_table else tmp_path)
    assert mappings(found) == {"brats2021": 1, "brats2023": 2}
    assert_right(found, range(3))


def test_without_t1c_pooled_years_must_be_named(tmp_path):
    add_scans(tmp_path, "a.png", "b.png")
    add_masks(tmp_path, "a_mask.png", values=Y2021)
    add_masks(tmp_path, "b_mask.png", values=Y2023)
    with pytest.raises(TumorboardError, match="label_scheme=brats;"):
        audit(tmp_path)
    np.testing.assert_array_equal(*truths(audit(tmp_path, label_scheme="brats")))
    assert len(audit(tmp_path, label_scheme="values").mask_scheme.regions) == 4
    add_scans(tmp_path, "c.png")
    add_masks(tmp_path, "c_mask.png", values=(3, 4))
    assert len(audit(tmp_path).mask_scheme.regions) == 4


def test_a_table_names_a_scheme_for_each_row(tmp_path):
    for seed, numbering in enumerate([DECATHLON, PED]):
        add_study(tmp_path, f"case_{seed}", seed, numbering, PLAIN)
    schemes = {"case_0": "brats-decathlon", "case_1": "BraTS-PED"}
    assert_right(audit(write_table(tmp_path, schemes=schemes)), range(2))
    with pytest.raises(TumorboardError, match="cannot be matched by name"):
        audit(write_table(tmp_path, schemes={"case_1": "brats-ped"}))
    with pytest.raises(TumorboardError, match=r"line 3: .* Did you mean 'brats-ped'"):
        audit(write_table(tmp_path, schemes={"case_1": "brats-pd"}))


def test_one_study_in_two_releases_is_a_copy_without_a_conflict(tmp_path):
    add_study(tmp_path, "BraTS2021_00001", 1, Y2021)
    add_study(tmp_path, "BraTS-GLI-00001-000", 1, Y2023, NEW)
    found = audit(tmp_path)
    assert (found.groups, len(found.duplicates), found.conflicts) == (1, 1, [])


@pytest.mark.parametrize(
    ("numbering", "cause"),
    [(RIM_AS_CORE, "darker on T1c"), ((1, 4, 2), "darker on T1c"), ((2, 1, 4), "oedema lies")],
)
def test_renumbered_masks_are_left_out_or_stop_the_set(tmp_path, numbering, cause):
    for seed, own in enumerate([Y2021, Y2021, numbering]):
        add_study(tmp_path, f"case_{seed}", seed, own)
    found = audit(tmp_path)
    assert problem_kinds(found) == {"case_2/case_2_seg.nii": "labels"}
    assert (len(found.cases), cause in found.problems[0].cause) == (2, True)
    add_study(tmp_path, "case_1", 1, numbering)
    with pytest.raises(TumorboardError, match=f"2 of 3 masks disagree.*{cause}"):
        audit(tmp_path)
    assert len(audit(tmp_path, check_labels=False).cases) == 3


def test_blood_that_is_bright_before_contrast_is_no_fault(tmp_path):
    images, labels = study(0)
    bleeding = {name: np.where(labels == 1, 1500, images[name]) for name in ("t1", "t1ce")}
    add_study(tmp_path, "case_0", 0, Y2021, **bleeding)
    assert_right(audit(tmp_path, check_sequences=False), [0])


def test_one_wrong_release_stops_a_set_whose_others_are_right(tmp_path):
    for seed in range(5):
        add_study(tmp_path, f"case_{seed}", seed, *((Y2021, OLD) if seed < 3 else ((3, 2, 1), NEW)))
    with pytest.raises(TumorboardError, match=r"2 of 2 masks \(BraTS with the new names\)"):
        audit(tmp_path)


@pytest.mark.parametrize("wrong", [{"t1ce": "t1"}, {"t1ce": "t1", "t1": "t1ce"}])
def test_a_swapped_or_repeated_sequence_is_left_out(tmp_path, wrong):
    for seed in range(3):
        images = {name: study(seed)[0][other] for name, other in wrong.items() if seed == 2}
        add_study(tmp_path, f"case_{seed}", seed, Y2021, **images)
    found = audit(tmp_path)
    found.require_usable()
    assert [c.case.name for c in found.cases] == ["case_0", "case_1"]
    assert [problem.file[:6] for problem in found.problems] == ["case_2"]
    assert len(audit(tmp_path, check_sequences=False, check_labels=False).cases) == 3


def test_repeated_sequences_in_most_cases_are_reported_and_rule_the_set_out(tmp_path):
    for seed in range(3):
        images = {"t1ce": study(seed)[0]["t1"]} if seed else {}
        add_study(tmp_path, f"case_{seed}", seed, Y2021, **images)
    found = audit(tmp_path)
    assert found.to_json()["objections"][0].startswith("2 of 3 scans")
    with pytest.raises(TumorboardError, match=r"reading\.check_sequences=false"):
        found.require_usable()
    assert audit(tmp_path, check_sequences=False, check_labels=False).objections == ()


def add_decathlon(root, masks, labels=None):
    for at, mask in enumerate(masks):
        save(root / f"imagesTr/case_{at}.nii", anatomy(at, mask.shape))
        save(root / f"labelsTr/case_{at}.nii", mask)
    if labels:
        (root / "dataset.json").write_text(json.dumps({"labels": {"background": 0} | labels}))


def test_masks_unlike_those_declared_are_one_error(tmp_path):
    masks = [blocks(*values, shape=VOLUME) for values in [(1, 2), (2, 3), (2, 3), (), ()]]
    add_decathlon(tmp_path, masks, {"front": 1, "back": 2})
    with pytest.raises(TumorboardError, match=r"^2 of 3 masks disagree.*values 2, 3, but"):
        audit(tmp_path)


@pytest.mark.parametrize("ignore", [3, 255])
def test_the_ignore_label_is_a_last_channel_for_every_case(tmp_path, ignore):
    masks = [blocks(1, 2, ignore, shape=VOLUME), blocks(1, shape=VOLUME)]
    unlabelled = np.full(VOLUME, ignore, np.uint8)
    add_decathlon(tmp_path, [*masks, unlabelled], {"front": 1, "back": 2, "ignore": ignore})
    found = audit(tmp_path)
    assert (list(found.mask_scheme.regions), found.partly_labelled) == (["front", "back"], 1)
    assert problem_kinds(found) == {"labelsTr/case_2.nii": "bad_mask"}
    np.testing.assert_array_equal(truths(found), [[m == 1, m == 2, m == ignore] for m in masks])


@pytest.mark.parametrize("axis", [0, 2])
def test_every_fourth_slice_is_pointed_out_and_can_be_ignored(tmp_path, axis):
    def drawn_on(*slices):
        mask = np.zeros((22, 12, 16), np.uint8)
        mask[list(slices), 3:8, 2:11] = 1
        return np.moveaxis(mask, 0, axis)

    masks = [drawn_on(5, 9, 13), drawn_on(2, 6, 10, 14), drawn_on(7), drawn_on(3, 4, 5, 9, 10)]
    add_decathlon(tmp_path, masks)
    with pytest.raises(TumorboardError, match=r"2 of 3 masks .* one slice in 4 .*=ignore"):
        audit(tmp_path).require_usable()

    ignoring = audit(tmp_path, undrawn_slices="ignore")
    counted = [np.flatnonzero(~np.moveaxis(t[1], axis, 0).any((1, 2))) for t in truths(ignoring)]
    expected = [range(1, 22, 4), range(2, 22, 4), range(3, 22, 4), range(22)]
    assert [own.tolist() for own in counted] == [list(own) for own in expected]
    as_drawn = audit(tmp_path, undrawn_slices="background")
    np.testing.assert_array_equal(truths(as_drawn), [[mask] for mask in masks])
    assert ignoring.objections == as_drawn.objections == ()
    assert ignoring.fingerprint != as_drawn.fingerprint
    assert not {c.digest for c in ignoring.cases} & {c.digest for c in as_drawn.cases}


def test_separate_small_lesions_are_not_undrawn_slices(tmp_path):
    mask = np.zeros(VOLUME, np.uint8)
    for at in range(3):
        mask[4 * at : 4 * at + 3, 5 * at : 5 * at + 3, 2 + 4 * at] = 1
    add_decathlon(tmp_path, [mask])
    assert (audit(tmp_path).objections, audit(tmp_path).problems) == ((), [])


def test_a_mask_that_lost_its_header_is_refused_unless_its_order_is_trusted(tmp_path):
    mask = blocks(1, shape=VOLUME)
    add_decathlon(tmp_path, [mask] * 3)
    write_nifti(tmp_path / "labelsTr/case_1.nii", mask, np.eye(4))
    write_nifti(tmp_path / "labelsTr/case_2.nii", mask.T, np.eye(4))
    refused = audit(tmp_path).problems
    assert ["trust_voxel_order=true" in problem.fix for problem in refused] == [True, False]
    found = audit(tmp_path, trust_voxel_order=True)
    assert problem_kinds(found) == {"labelsTr/case_2.nii": "bad_mask"}
    assert "1 mask(s) were placed by voxel order" in found.notes[0]
    np.testing.assert_array_equal(truths(found), [[mask]] * 2)


def test_a_trusted_mask_of_one_slice_is_turned_as_its_scan_is(tmp_path):
    mask = blocks(1, shape=(12, 16, 1))
    add_decathlon(tmp_path, [mask] * 2)
    write_nifti(tmp_path / "labelsTr/case_1.nii", mask, np.diag([-1, 1, 1, 1]))
    np.testing.assert_array_equal(*truths(audit(tmp_path, trust_voxel_order=True)))


def test_declared_labels_are_whole_numbers_and_may_overlap(tmp_path):
    mask = blocks(1, 2, 3, shape=VOLUME)
    add_decathlon(tmp_path, [mask], {"left": [1.0, "2"], "right": [2, 3]})
    np.testing.assert_array_equal(truths(audit(tmp_path)), [[np.isin(mask, (1, 2)), mask > 1]])
    add_decathlon(tmp_path, [], {"left": 1.5})
    with pytest.raises(TumorboardError, match=r"'left' is 1\.5, not a whole number"):
        audit(tmp_path)


def test_digests_follow_what_the_labels_mean(tmp_path):
    add_decathlon(tmp_path, [blocks(1, 2, 3, shape=VOLUME)])
    audits = [audit(tmp_path, label_scheme=n) for n in (None, "brats2023", "brats-decathlon")]
    for labels in (
        {"a": 1, "b": 2, "c": 3},
        {"a": 2, "b": 1, "c": 3},
        {"a": 1, "b": 2, "ignore": 3},
    ):
        add_decathlon(tmp_path, [], labels)
        audits.append(audit(tmp_path))
    assert len({a.fingerprint for a in audits}) == len({a.cases[0].digest for a in audits}) == 6
    assert audit(tmp_path).cases[0].digest == audits[-1].cases[0].digest


def test_a_healthy_scan_without_a_mask_has_an_empty_one(tmp_path):
    add_scans(tmp_path, "glioma/a.png", "no_tumor/b.png", "pituitary/c.png")
    add_masks(tmp_path, "glioma/a_mask.png")
    found = audit(tmp_path)
    task = Segmentation(scheme=found.mask_scheme)
    assert [task.has_truth(c.case) for c in found.cases] == [True, True, False]
    np.testing.assert_array_equal(truths(found), [[blocks(1)], [blocks()]])
