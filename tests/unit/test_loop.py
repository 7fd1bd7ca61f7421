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
from tumorboard.planning.configs import weights_key
from tumorboard.planning.plan import MemberPlan
from tumorboard.planning.saved_job import as_trained
from tumorboard.storage import Folder
from tumorboard.tasks import Classification, Segmentation
from tumorboard.training import loop, trainer
from tumorboard.training.checkpoints import Checkpoint, Checkpointer
from tumorboard.training.config import Outcome, TrainConfig
from tumorboard.training.failures import OUT_OF_MEMORY, TrainingError
from tumorboard.training.options import Augmentation
from tumorboard.training.work_item import WorkItem

CPU = torch.device("cpu")


def config_in(folder, held_out_label=1):
    labels = [0, 1] * 8 + [held_out_label] * 4
    cases = (
        {
            "image": (np.random.default_rng(number).random((1, 16, 16)) + number % 2).astype("f2"),
            "target": np.eye(2, dtype=np.uint8)[label] * 255,
            "amounts": np.eye(2)[label],
        }
        for number, label in enumerate(labels)
    )
    return TrainConfig(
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


@pytest.mark.parametrize("stop_at", [12, 30, 55])
def test_a_run_resumed_from_a_checkpoint_ends_with_the_very_same_weights(
    tmp_path, monkeypatch, stop_at
):
    ticks = itertools.count(step=2)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    config, whole, resumed = config_in(tmp_path), network(), network()
    uninterrupted = loop.train_network(whole, config, CPU)

    def stop(progress):
        if progress.step > stop_at:
            raise KeyboardInterrupt

    checkpoints = Checkpointer(Folder(tmp_path), 0)
    checkpoints.due = lambda: True
    with pytest.raises(KeyboardInterrupt):
        loop.train_network(network(), config, CPU, on_progress=stop, checkpointer=checkpoints)
    result = loop.train_network(resumed, config, CPU, checkpointer=checkpoints)
    assert (result.notes["resumed_at"], result.notes["steps"]) == (stop_at, 60)
    assert same(whole.state_dict(), resumed.state_dict())
    assert uninterrupted.under("out_of_fold") and same(uninterrupted.tensors, result.tensors)


def test_held_out_labels_reach_the_last_fit_and_never_the_out_of_fold_weights(tmp_path):
    results = [
        loop.train_network(network(), replace(config_in(tmp_path, label), last_fit=last_fit), CPU)
        for last_fit, label in itertools.product([True, False], [0, 1])
    ]
    weights = [one.under("network") for one in results]
    assert same(*(one.out_of_fold for one in results[:2])) and not same(*weights[:2])
    assert same(*weights[2:]) and same(weights[2], results[3].out_of_fold)


def test_a_network_that_had_time_for_only_a_few_steps_leaves_nothing_to_reuse(tmp_path):
    checkpointer = Checkpointer(Folder(tmp_path), 0)
    with pytest.raises(TrainingError, match="had time for only"):
        loop.train_network(network(), config_in(tmp_path), CPU, lambda: -1, print, checkpointer)
    assert checkpointer.load() is None


@pytest.mark.parametrize(("has_bfloat16", "saved"), [(True, "float16"), (False, "bfloat16")])
def test_a_precision_that_this_processor_lacks_is_not_replayed(
    tmp_path, monkeypatch, has_bfloat16, saved
):
    monkeypatch.setattr(trainer, "cpu_has_bfloat16", lambda: has_bfloat16)
    config = replace(config_in(tmp_path), precision=saved)
    assert trainer.choose_precision(network(), config, CPU) == "float32"


def test_a_saved_job_keeps_a_cpus_precision_and_not_a_gpus():
    def saved(device):
        outcome = Outcome(5, "bfloat16", False, 1, 0, device, 2, 0.1)
        return as_trained(MemberSpec(model="m"), [outcome]).precision

    assert (saved("cpu"), saved("NVIDIA L4")) == ("bfloat16", None)


def test_each_retry_for_memory_shrinks_the_batch_until_nothing_is_left_to_try(tmp_path):
    item = WorkItem("key", network(), replace(config_in(tmp_path), batch_size=2), {}, None, 60)
    assert item.after([OUT_OF_MEMORY]).config.batch_size == 1
    with pytest.raises(TrainingError, match="on one example"):
        item.after([OUT_OF_MEMORY] * 2)


def test_prefetched_batches_are_those_of_their_steps(tmp_path):
    loader = config_in(tmp_path).loader()
    for step, batch in zip(range(7, 12), loader.batches(7, 4, slice(None)), strict=False):
        assert same(batch, loader.batch(step, 4))


@given(step=st.integers(0, 1000), workers=st.integers(1, 4))
def test_workers_share_out_the_batch_that_one_would_get_from_memory_or_disk(
    tmp_path_factory, step, workers
):
    config = config_in(tmp_path_factory.mktemp("loader"))
    whole, resident = config.loader().batch(step, 12)["image"], config.loader()
    resident.keep_on_device()
    for rank in range(workers):
        part = slice(rank, None, workers)
        assert torch.equal(resident.batch(step, 12, part)["image"], whole[part])


def test_any_change_of_data_settings_or_network_gives_another_key(tmp_path):
    config = config_in(tmp_path)

    def key(data="data", limit=None, start=network, **changes):
        member = MemberPlan(MemberSpec(model="m"), Built(start()), "m", 0)
        return weights_key(member, replace(config, **changes), data, limit)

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
    content = Checkpoint({"weight": torch.ones(9)}, {"step": 4}).to_bytes()
    assert Checkpoint.from_bytes(content).notes == {"step": 4}
    assert Checkpoint.from_bytes(content[:-3]) is None


def test_a_config_with_a_patch_learns_from_patches_and_is_exported_for_its_window(tmp_path):
    case = {
        "image": np.ones((1, 16, 16), "f2"),
        "target": np.full((1, 16, 16), 255, np.uint8),
        "amounts": np.array([256]),
        "points": np.full((1, 1, 2), 8),
    }
    config = replace(
        config_in(tmp_path),
        task=Segmentation(scheme=BINARY),
        cache=Cache.write(tmp_path / "masks", [case] * 20),
        patch=(8, 12),
    )
    segmenter, shapes = tiny(1, 1, 2, True), set()
    segmenter.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[2:]))
    loop.train_network(segmenter, config, CPU)
    assert shapes == {(8, 12)} and config.examples().shape[2:] == (16, 16)
