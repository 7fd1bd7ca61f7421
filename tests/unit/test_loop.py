import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from support.tiny_models import tiny
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.course import Pupil
from tumorboard.planning.keys import lesson_keys
from tumorboard.storage import Folder
from tumorboard.tasks import Classification, Segmentation
from tumorboard.training import loop
from tumorboard.training.lesson import Lesson
from tumorboard.training.options import Augmentation
from tumorboard.training.workspace import Checkpoints, Saved

CPU = torch.device("cpu")


def lesson_in(folder, held_out_label=1):
    labels = [0, 1] * 8 + [held_out_label] * 4
    cases = (
        {
            "image": (np.random.default_rng(number).random((1, 16, 16)) + number % 2).astype("f2"),
            "target": np.eye(2, dtype=np.uint8)[label] * 255,
            "amounts": np.eye(2)[label],
        }
        for number, label in enumerate(labels)
    )
    return Lesson(
        name="member",
        task=Classification(classes=("a", "b")),
        window=(16, 16),
        spacing=None,
        cache=Cache.write(folder / f"cache-{held_out_label}", cases),
        augmentation=Augmentation(flip=True),
        batch_size=4,
        learning_rate=0.01,
        steps=60,
        most_steps=60,
        precision="float32",
        seed=3,
        held_out=(16, 17, 18, 19),
        last_fit=True,
    )


def network():
    torch.manual_seed(0)
    return nn.Sequential(tiny(1, 2, 2, False), nn.Dropout(0.2))


def same(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("stop_at", [5, 30, 55])
def test_a_run_resumed_from_a_checkpoint_ends_with_the_very_same_weights(
    tmp_path, monkeypatch, stop_at
):
    ticks = itertools.count(step=2)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    lesson, whole, resumed = lesson_in(tmp_path), network(), network()
    _, witness = loop.train_network(whole, lesson, CPU)

    def stop(progress):
        if progress.step > stop_at:
            raise KeyboardInterrupt

    checkpoints = Checkpoints(Folder(tmp_path), 0)
    checkpoints.due = lambda: True
    with pytest.raises(KeyboardInterrupt):
        loop.train_network(network(), lesson, CPU, None, stop, checkpoints)
    outcome, resumed_witness = loop.train_network(resumed, lesson, CPU, checkpoints=checkpoints)
    assert (outcome.resumed_at, outcome.steps) == (stop_at, 60)
    assert same(whole.state_dict(), resumed.state_dict()) and same(witness, resumed_witness)


def test_held_out_labels_reach_the_last_fit_and_never_its_witness(tmp_path):
    networks = [network() for _ in range(4)]
    witnesses = [
        loop.train_network(one, replace(lesson_in(tmp_path, label), last_fit=last_fit), CPU)[1]
        for one, (last_fit, label) in zip(
            networks, itertools.product([True, False], [0, 1]), strict=True
        )
    ]
    weights = [one.state_dict() for one in networks]
    assert same(*witnesses[:2]) and not same(*weights[:2])
    assert same(*weights[2:]) and witnesses[2:] == [None, None]


@given(step=st.integers(0, 1000), workers=st.integers(1, 4))
def test_workers_share_out_the_batch_that_one_would_get_from_memory_or_disk(
    tmp_path_factory, step, workers
):
    lesson = lesson_in(tmp_path_factory.mktemp("feed"))
    whole, resident = lesson.feed().batch(step, 12)["image"], lesson.feed()
    resident.keep_on_device()
    for rank in range(workers):
        part = slice(rank, None, workers)
        assert torch.equal(resident.batch(step, 12, part)["image"], whole[part])


def test_any_change_of_data_settings_or_network_gives_another_key(tmp_path):
    lesson = lesson_in(tmp_path)

    def key(data="data", limit=None, start=network, **changes):
        pupil = Pupil(MemberSpec(model="m"), Built(start()), (replace(lesson, **changes),))
        return lesson_keys(pupil, data, limit)

    assert key() == key(limit=60)
    changed = [
        key(),
        key(data="other"),
        key(seed=4),
        key(held_out=(16,)),
        key(augmentation=Augmentation(flip=False)),
        key(steps=None, limit=60),
        key(steps=None, limit=90),
        key(start=lambda: nn.Sequential(network()[0], nn.Dropout(0.5))),
    ]
    assert len(set(changed)) == len(changed)


def test_a_cut_off_checkpoint_counts_as_none():
    content = Saved({"weight": torch.ones(9)}, {"step": 4}).to_bytes()
    assert Saved.from_bytes(content).notes == {"step": 4}
    assert Saved.from_bytes(content[:-3]) is None


def test_a_lesson_with_a_patch_learns_from_patches_and_is_exported_for_its_window(tmp_path):
    case = {
        "image": np.ones((1, 16, 16), "f2"),
        "target": np.full((1, 16, 16), 255, np.uint8),
        "amounts": np.array([256]),
        "points": np.full((1, 1, 2), 8),
    }
    lesson = replace(
        lesson_in(tmp_path),
        task=Segmentation(scheme=BINARY),
        cache=Cache.write(tmp_path / "masks", [case] * 20),
        patch=(8, 12),
    )
    segmenter, shapes = tiny(1, 1, 2, True), set()
    segmenter.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[2:]))
    loop.train_network(segmenter, lesson, CPU)
    assert shapes == {(8, 12)} and lesson.examples().shape[2:] == (16, 16)
