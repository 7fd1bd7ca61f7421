"""From a member's description to a network with the right input and output."""

from dataclasses import replace

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tumorboard.errors import TumorboardError
from tumorboard.members.adapters import Averaged, Mirrored, Padded, Resized, SliceWise
from tumorboard.members.fuzzy import Fuzzy
from tumorboard.members.registry import Built, find_family
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.scans.orientation import left_right_axis


def build_member(spec: MemberSpec, io: IOSpec, seed: int) -> Built:
    """Build the network and try it once, so that a misfit shows before any training."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            built = _fitted(spec, io)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            shape = tuple(built.network.eval()(torch.zeros(1, io.channels, *io.shape)).shape)
    except TumorboardError:
        raise
    except Exception as error:
        raise TumorboardError(
            f"Model '{spec.model}' does not work on input of shape {(io.channels, *io.shape)}: "
            f"{error}. Check its options and size."
        ) from error
    wanted = (1, io.outputs, *(io.shape if io.dense else ()))
    if shape != wanted:
        raise TumorboardError(
            f"Model '{spec.model}' gives output of shape {shape} where the task needs {wanted}. "
            "Correct it, or give the member the `task` that it is for."
        )
    return replace(built, operations=counter.get_total_flops())


def assemble(spec: MemberSpec, networks: list[nn.Module], io: IOSpec) -> nn.Module:
    """The member as it is served, from the trained network of each fold."""
    network = networks[0] if len(networks) == 1 else Averaged(networks)
    if spec.mirror:
        return Mirrored(network, left_right_axis(len(io.shape)), io.dense)
    return network


def _fitted(spec: MemberSpec, io: IOSpec) -> Built:
    family, name = find_family(spec)
    by_slice = family.is_flat(name) and len(io.shape) == 3
    shape, channels = io.shape, io.channels
    if by_slice:
        shape = tuple(side for axis, side in enumerate(shape) if axis != io.slice_axes[0])
        channels *= 2 * spec.context + 1
    seen = tuple(max(1, side * spec.size // max(shape)) for side in shape) if spec.size else shape
    built = family.build(name, spec, replace(io, channels=channels, shape=seen))
    network = built.network
    if spec.fuzzy:
        if not built.stages:
            raise TumorboardError(f"Model '{spec.model}' has no encoder stages to make fuzzy.")
        example = torch.zeros(1, channels, *(side + -side % built.multiple for side in seen))
        network = Fuzzy(network, built.stages, example)
    if any(side % built.multiple for side in seen):
        network = Padded(network, seen, built.multiple, io.dense)
    if seen != shape:
        network = Resized(network, seen, io.dense)
    if by_slice:
        depth = io.shape[io.slice_axes[0]]
        network = SliceWise(network, io.slice_axes[0], depth, spec.context, io.dense)
    return replace(built, network=network, any_size=built.any_size and network is built.network)
