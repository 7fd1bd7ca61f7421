import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scans.scan_files import AFFINE, phantom, reoriented
from tumorboard.datasets.cache import Cache
from tumorboard.errors import LimitError
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.preprocess.resample import resize
from tumorboard.preprocess.windows import run_windows
from tumorboard.scans import Channels
from tumorboard.scans.scan import Grid, Scan
from tumorboard.training.augment import augment
from tumorboard.training.options import Augmentation

GREY = Channels(names=("grey",))
AXIS_CODES = st.tuples(*map(st.sampled_from, ("LR", "AP", "IS"))).flatmap(st.permutations)


def scan_of(array, affine=None):
    spacing = None if affine is None else tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    return Scan("scan", array[None], Grid(array.shape, spacing, affine), ("grey",))


@given(codes=AXIS_CODES)
def test_a_volume_is_prepared_alike_in_any_orientation_and_returns_to_its_own(codes):
    steps = Preprocessing(channels=GREY, window=(16, 16, 16), spacing=(1, 2, 3), crop=False)
    stored, affine = reoriented(phantom(), AFFINE, "".join(codes))
    image, placement = steps.prepare(scan_of(stored, affine))
    assert np.array_equal(image, steps.prepare(scan_of(phantom(), AFFINE))[0])
    assert np.array_equal(placement.undo(placement.apply(stored[None]))[0], stored)


@given(rows=st.integers(40, 200), columns=st.integers(40, 200))
def test_a_mask_survives_cropping_and_resizing(rows, columns):
    picture = np.zeros((rows, columns), np.uint8)
    picture[rows // 8 : -3, 2 : 3 * columns // 4] = 100
    mask = np.zeros((1, rows, columns), bool)
    mask[0, rows // 4 : rows // 2, columns // 3 : 2 * columns // 3] = True
    steps = Preprocessing(channels=GREY, window=(96, 96))
    image, placement = steps.prepare(scan_of(picture + 80 * mask[0].astype(np.uint8)))
    moved = placement.apply(mask)
    assert image.shape == moved.shape == (1, 96, 96)
    assert image[moved > 0.99].min() > 1.7
    assert ((placement.undo(moved) > 0.5) != mask).sum() < 0.12 * mask.sum()


@given(shape=st.tuples(*[st.integers(8, 20)] * 3))
def test_enlarging_agrees_with_pytorch(shape):
    array = np.random.default_rng(0).random((2, 5, 8, 6), np.float32)
    expected = torch.nn.functional.interpolate(torch.tensor(array[None]), shape, mode="trilinear")
    assert np.allclose(resize(array, shape), expected[0], atol=1e-5)


def test_mr_loses_its_scale_and_ct_keeps_it():
    mr = Preprocessing(channels=GREY, window=(8, 8, 10), spacing=(1, 2, 3), crop=False)
    ct = mr.model_copy(update={"ct_window": (0, 2000)})
    plain, doubled = scan_of(phantom(), AFFINE), scan_of(2 * phantom(), AFFINE)
    assert np.array_equal(mr.prepare(plain)[0], mr.prepare(doubled)[0])
    assert np.allclose((2 * ct.prepare(plain)[0]).clip(0, 4), ct.prepare(doubled)[0], atol=0.01)


def test_a_spacing_that_would_fill_the_memory_is_refused():
    steps = Preprocessing(channels=GREY, window=(16, 16, 16), spacing=(1, 1, 1))
    with pytest.raises(LimitError, match="spacing in millimetres"):
        steps.prepare(scan_of(phantom(), np.diag([1000.0, 1000, 1000, 1])))


@given(shapes=st.lists(st.tuples(*[st.integers(8, 30)] * 3), min_size=1, max_size=3))
def test_sliding_windows_put_each_voxels_answer_where_it_came_from(shapes):
    images = [np.random.default_rng(0).random((2, *shape), np.float32) for shape in shapes]
    outputs = run_windows(lambda batch: 3 * batch[:, 1:], images, (8, 8, 8))
    for image, output in zip(images, outputs, strict=True):
        assert np.allclose(output, 3 * image[1:], atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 40), (16, 24, 12)])
def test_augmentation_moves_masks_with_their_images(shape):
    masks = torch.zeros(8, 1, *shape)
    masks[(..., *[slice(2, 9)] * len(shape))] = 1
    amounts, random = Augmentation(intensity=0, flip=True), torch.Generator().manual_seed(0)
    images, moved = augment(masks.clone(), masks.clone(), amounts, None, random)
    assert torch.allclose(images, moved, atol=1e-4)
    assert (moved - masks).abs().sum() > 0.3 * masks.sum()


def test_the_cache_gives_back_its_arrays_and_pickles_without_them(tmp_path):
    cases = [{"a": np.arange(n, dtype=np.uint8), "b": np.full((n, 900), n / 2)} for n in (3, 0, 50)]
    cache = Cache.write(tmp_path / "cache", cases)
    cache.get(0, "a")
    sent = pickle.dumps(cache)
    assert len(sent) < 2000
    for number, case in enumerate(cases):
        for name, array in case.items():
            assert np.array_equal(pickle.loads(sent).get(number, name), array)
