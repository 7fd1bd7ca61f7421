import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tumorboard
from scans.heads import SIGNAL, STILL, dice, grid, image, tissues, write_study
from scans.scan_files import phantom, reoriented
from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.bundles.skulls import LICENCE_FILE, Skulls
from tumorboard.bundles.store import open_bundle
from tumorboard.export import brain_extraction
from tumorboard.export.brain_extraction import export_skulls
from tumorboard.inference.brain_extraction import (
    MISSING_SKULL,
    NO_BRAIN,
    UNSEEN_SKULL,
    SkullMatcher,
)
from tumorboard.scans import Scan
from tumorboard.scans.geometry import placed_grid
from tumorboard.scans.skull import has_skull

RELEASED = Path(__file__).parents[1] / "released/format_1/volumes/store"
ON = grid((2, 2, 4))


def head(*sequences, skull=True, codes="RAS"):
    stored = [reoriented(image(name, ON, skull=skull), ON[1], codes) for name in sequences]
    array = np.array([one for one, _ in stored])
    return Scan("head", array, placed_grid(array.shape[1:], stored[0][1]), sequences)


def cases(*skulls):
    return [SimpleNamespace(has_skull=skull) for skull in skulls]


def matcher(folder, skulls):
    manifest = open_bundle(RELEASED).manifest
    changes = {"skulls": skulls, "checksums": checksums(folder)}
    return SkullMatcher(Bundle(folder, draft=manifest.model_copy(update=changes)))


@pytest.mark.parametrize("sequence", SIGNAL)
def test_a_skull_is_seen_on_any_sequence_even_where_the_air_was_zeroed(sequence):
    whole, brain = head(sequence), head(sequence, skull=False)
    assert (has_skull(whole), has_skull(brain)) == (True, False)
    whole.array[0, tissues(ON, skull=True) == 0] = 0
    assert has_skull(whole)


def test_a_crop_is_neither_a_head_nor_a_brain():
    assert (
        has_skull(Scan("crop", phantom((20, 30, 25))[None], placed_grid((20, 30, 25), STILL), ()))
        is None
    )


@pytest.mark.parametrize(
    ("skulls", "expected"),
    [((True, True), "present"), ((True, False), "mixed"), ((None, None, False), "unknown")],
)
def test_only_a_model_of_extracted_brains_carries_the_networks(tmp_path, skulls, expected):
    assert export_skulls(tmp_path, cases(*skulls)) == Skulls(in_training=expected)
    assert not any(tmp_path.iterdir())


def test_the_skull_is_removed_from_the_bundle_and_a_brain_is_left_alone(tmp_path):
    skulls = export_skulls(tmp_path, cases(False, False, None))
    assert (skulls.in_training, skulls.extractor.licence) == ("removed", "MIT")
    assert "Permission is hereby granted" in (tmp_path / LICENCE_FILE).read_text()
    match, whole = matcher(tmp_path, skulls), head("flair", "t1ce", codes="PSL")
    stripped, doubts = match(whole)
    assert (doubts, has_skull(stripped)) == ((), False)
    assert "going by t1ce" in stripped.repairs[-1]
    brain = reoriented(tissues(ON).astype(np.uint8), ON[1], "PSL")[0] > 0
    assert dice(stripped.array[0] > stripped.array[0].min(), brain) > 0.9
    assert match(already := head("t1", skull=False)) == (already, ())

    match.brain_in = lambda volume: np.zeros(volume.shape, bool)
    assert match(whole) == (whole, (NO_BRAIN,))


def test_weights_that_are_not_deepbets_are_never_loaded(tmp_path, monkeypatch):
    (tmp_path / "other.pt").write_bytes(b"another wheel's file")
    package = SimpleNamespace(locate_file=lambda _: tmp_path / "other.pt")
    monkeypatch.setattr(brain_extraction, "distributions", lambda name: [package])
    skulls = export_skulls(tmp_path, cases(False))
    assert matcher(tmp_path, skulls)(head("t1"))[1] == (UNSEEN_SKULL,)


def test_a_model_of_whole_heads_doubts_an_extracted_brain(tmp_path):
    match = matcher(tmp_path, Skulls(in_training="present"))
    assert [match(head("t1", skull=skull))[1] for skull in (True, False)] == [(), (MISSING_SKULL,)]


def test_a_released_bundle_flags_a_skull_and_names_the_reference(tmp_path):
    store = shutil.copytree(RELEASED, tmp_path / "store")
    placements = dict.fromkeys(SIGNAL, (grid((3, 3, 4)), STILL)) | {"t2": (grid((3, 5, 3)), STILL)}
    answer = tumorboard.load(store).predict(write_study(tmp_path / "a", placements, skull=True))
    assert UNSEEN_SKULL in answer.review_reasons
    assert (answer.reference, answer.mask.shape) == ("t1ce", placements["t1ce"][0][0])
