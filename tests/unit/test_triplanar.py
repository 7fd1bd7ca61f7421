from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tumorboard.datasets.cache import Cache
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.members.triplanar import Triplanar
from tumorboard.planning.hardware import ASSUMED, Hardware
from tumorboard.planning.planner import Planner
from tumorboard.tasks import Segmentation
from tumorboard.training.config import slice_axes
from unit.test_loop import config_in


class Across(nn.Module):
    def forward(self, slices):
        return slices.cumsum(-1)


@pytest.mark.parametrize(("axis", "across"), [(2, 0), (1, 0), (0, 1)])
def test_a_slice_is_seen_the_same_way_round_in_training_and_afterwards(tmp_path, axis, across):
    volume = torch.rand(1, 1, 5, 6, 7)
    assert torch.allclose(Triplanar(Across(), [axis])(volume), volume.cumsum(2 + across))

    ramp = np.indices((20, 18, 16), "f2")[across][None]
    case = {"image": ramp, "target": np.full(ramp.shape, 255, np.uint8), "amounts": np.ones(1)}
    config = replace(
        config_in(tmp_path),
        task=Segmentation(scheme=BINARY),
        cache=Cache.write(tmp_path / "volumes", [case | {"points": np.full((1, 1, 3), 8)}] * 20),
        window=(16, 16),
        spacing=tuple(np.where(np.arange(3) == axis, 5.0, 1.0)),
    )
    assert (config.loader().batch(0, 8)["image"].diff(dim=-1) == 1).all()


def test_thick_slices_are_cut_only_as_they_were_taken():
    assert slice_axes((1, 1, 1.2)) == (2, 0, 1) and slice_axes((1, 4, 1)) == (1,)


def test_large_volumes_get_slice_members_on_cores_and_small_ones_get_3d_members():
    def models(side, seconds, at_hand=True):
        cases = [SimpleNamespace(extent=(side,) * 3, case=SimpleNamespace(mask="mask"))]
        tasks = [Segmentation(scheme=BINARY)]
        planner = Planner(tasks, cases, 3, Hardware(2), ASSUMED[False], seconds)
        return [
            (one.model.split("/")[0], one.pretrained)
            for one in planner.members(1, lambda _: at_hand)
        ]

    assert models(150, 900) == [("triplanar", None)] * 2
    assert models(150, 900, at_hand=False) == [("triplanar", False)] * 2
    assert models(150, 20_000) == [("triplanar", None), ("lean", None)]
    assert models(40, 900) == [("lean", None)] * 2
