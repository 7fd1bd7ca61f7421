"""Device mistakes, caught without a card.

PyTorch's fake CUDA tensors cannot go through a backward pass, so the meta device stands in for the
card. Precision and speed need a real one: see benchmarks/gpu.py.
"""

import contextlib
import copy
import itertools
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tumorboard.ensemble.predictions import unpack
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.members.adapters import Standardised
from tumorboard.members.build import assemble, build_member
from tumorboard.members.heads import MODELS as HEADS
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.training import loop
from tumorboard.training.checkpoints import Checkpoint
from tumorboard.training.distributed import ProcessGroup
from tumorboard.training.trainer import Trainer, move_to

BENCHMARK = str(Path(__file__).parents[2] / "benchmarks/gpu.py")
META = torch.device("meta")
aten = torch.ops.aten

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")


class MixedDevicesError(Exception):
    pass


class LikeACard(TorchDispatchMode):
    """Refuses what CUDA refuses, which the meta device often lets pass. Values read back are 0."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        if not any(one.is_meta for one in tensors):
            return operation(*args, **kwargs)
        self.operations.add(operation)
        if operation is aten._local_scalar_dense.default:
            return torch.zeros((), dtype=args[0].dtype).item()
        if operation is aten._to_copy.default and kwargs.get("device", META) != META:
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        # A card also takes copies, indices and single numbers from the CPU.
        indexed = operation is aten.index.Tensor and args[0].is_meta
        mixed = any(one.ndim and not one.is_meta for one in tensors)
        if mixed and not indexed and operation is not aten.copy_.default:
            raise MixedDevicesError(operation)
        # The fused optimiser only changes values, and on this device takes seconds to do so.
        return None if operation is aten._fused_adamw_.default else operation(*args, **kwargs)


@pytest.fixture
def card(monkeypatch):
    # The optimiser asks whether the device has a fused kernel.
    monkeypatch.setitem(
        torch.optim.Adam._init_group.__globals__, "_device_dtype_check_for_fused", lambda one: None
    )
    return LikeACard()


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    make, folder = runpy.run_path(BENCHMARK)["planned"], tmp_path_factory.mktemp("cases")
    return lambda *arguments, **options: make(folder, *arguments, small=True, **options)


@pytest.fixture(scope="module")
def lean(planned):
    spec = MemberSpec(model="lean/unet", options={"widths": [4, 8, 8]})
    return planned(3, "segment", members=[spec])[0][1]


def step(network, config, resident=False):
    trainer = Trainer(move_to(network, META), config, META, ProcessGroup())
    loader = config.loader(META)
    if resident:
        loader.keep_on_device()
    loss = trainer.step(next(loader.batches(0, 2, slice(None))), 0, 1)
    assert loss.is_meta and loss.shape == ()
    return trainer


@pytest.mark.parametrize(("dimensions", "task"), [(2, None), (3, "classify"), (3, "segment")])
def test_every_default_member_learns_and_predicts_on_the_device(planned, card, dimensions, task):
    work = planned(dimensions, task)
    assert len(work) >= 3
    assert any(validation.config.auxiliary for _, validation in work) == (dimensions == 2)
    for member, validation in work:
        config, network = validation.config, validation.network
        weights, case = network.state_dict(), config.held_out[-1]
        with card:
            if not member.spec.shares:
                step(network, config)
                assert any(weight.grad is not None for weight in network.parameters())
            ((_, arrays),) = validation.predict([case], weights, META, "float32")
        assert unpack(arrays["probabilities"]).shape == config.cache.shape(case, "target")
    warp = aten.grid_sampler_2d if dimensions == 2 else aten.grid_sampler_3d
    assert {warp.default, aten._fused_adamw_.default} <= card.operations


@pytest.mark.parametrize(
    ("dimensions", "task", "model"),
    [(3, "segment", "lean/unet"), (2, "classify", "locator/resnet18")],
)
def test_ignored_voxels_stay_on_the_device_with_a_resident_cache(
    planned, card, dimensions, task, model
):
    ((_, one),) = planned(dimensions, task, members=[MemberSpec(model=model)], ignored=True)
    with card:
        step(one.network, one.config, resident=True)
    assert aten.softplus.default in card.operations


def test_a_checkpoint_is_restored_to_the_device(lean, card):
    with card:
        state = step(copy.deepcopy(lean.network), lean.config).state()
        saved = Checkpoint.from_bytes(Checkpoint(state, {}).to_bytes())
        network = move_to(copy.deepcopy(lean.network), META)
        trainer = Trainer(network, lean.config, META, ProcessGroup())
        trainer.restore(saved)
        trainer.step(lean.config.loader(META).batch(1, 2), 1, 1)
    assert trainer.state().keys() == state.keys()
    assert all(one.is_meta for one in trainer.state().values())


def test_folds_and_mirroring_are_served_on_the_device(lean, card):
    spec, images = lean.spec.model_copy(update={"mirror": True}), lean.config.examples()
    network = assemble(spec, [copy.deepcopy(lean.network) for _ in range(2)], lean.io)
    with card:
        assert TorchRuntime(network, "meta")(images).shape == (2, 3, 32, 32, 32)
    assert {aten.flip.default, aten.stack.default} <= card.operations


@pytest.mark.parametrize("kind", HEADS)
def test_every_head_moves_to_the_device_whole(card, kind):
    built = build_member(MemberSpec(model=f"head/{kind}"), IOSpec(1, 3, (4, 1), False), 0)
    ones = np.ones(4, np.float32)
    head = Standardised(built.network, np.arange(4), ones, ones)
    with card:
        assert TorchRuntime(head, "meta")(np.ones((2, 6), np.float32)).shape == (2, 3)


class Careless(nn.Conv3d):
    def forward(self, batch):
        return self.mistake(super().forward(batch))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda logits: logits + torch.ones(logits.shape[-1]),
        lambda logits: nn.functional.conv3d(logits, torch.ones(3, 3, 1, 1, 1)),
        lambda logits: logits.cpu(),
    ],
)
def test_a_network_that_makes_a_cpu_tensor_is_caught(lean, card, mistake):
    network = Careless(4, 3, 1)
    network.mistake = mistake
    with card, pytest.raises(MixedDevicesError):
        step(network, lean.config)


class CalledCuda(str):
    """The CPU to PyTorch, and a card to code that asks for the device's type."""

    type = "cuda"


@pytest.mark.parametrize(
    ("device", "steps", "compiles"),
    [(CalledCuda("cpu"), 1000, 1), (CalledCuda("cpu"), 800, 0), (torch.device("cpu"), 1000, 0)],
)
def test_a_saved_plan_is_compiled_on_a_card_with_over_15_minutes_ahead(
    lean, monkeypatch, device, steps, compiles
):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda network: compiled.append(network) or network)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    # The clock is read before and after each step, which thus takes one second.
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    config = replace(lean.config, steps=steps, patch=(4, 4, 4), held_out=(), augmentation=None)

    def stop(progress):
        if progress.step > 25:
            raise InterruptedError

    with torch._dynamo.config.patch(suppress_errors=False), pytest.raises(InterruptedError):
        loop.train_network(nn.Conv3d(4, 3, 1), config, device, on_progress=stop)
    assert len(compiled) == compiles


def test_the_gpu_benchmark_imports_no_ray(planned):
    # `planned` has loaded the other libraries, which could not be loaded twice.
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.split(".")[0] in ("tumorboard", "ray")]:
            del sys.modules[name]
        sys.modules["ray"] = None
        assert "volumes" in runpy.run_path(BENCHMARK)["PARTS"]
        with pytest.raises(ImportError, match="ray"):
            runpy.run_module("tumorboard.pipeline.worker")
