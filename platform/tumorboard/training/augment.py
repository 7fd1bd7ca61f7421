"""Random changes to whole batches, on the device that trains."""

import math
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from tumorboard.scans.orientation import left_right_axis
from tumorboard.training.options import Augmentation

_CHANCE_TO_BE_LEFT_OUT = 0.35


def augment(
    images: torch.Tensor,
    targets: torch.Tensor,
    amounts: Augmentation,
    spacing: tuple[float, ...] | None,
    random: torch.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Targets with spatial axes move with their images. Both tensors may be changed in place."""
    count, channels = images.shape[:2]

    def within(limit: float, *shape: int) -> torch.Tensor:
        return (torch.rand(count, *shape, generator=random) * 2 - 1) * limit

    dimensions = images.ndim - 2
    spin = within(math.radians(amounts.rotation), dimensions, dimensions).triu(1)
    shear = within(math.tan(math.radians(amounts.shear)), dimensions, dimensions).triu(1)
    matrix = torch.matrix_exp(spin - spin.mT) @ (torch.eye(dimensions) + shear)
    matrix *= within(math.log1p(amounts.zoom), 1, 1).exp()
    # The grid runs from -1 to 1 on every axis, last axis first; rotations must be true in space.
    extent = (torch.tensor(images.shape[2:]) * torch.tensor(spacing or 1.0)).flip(0)
    matrix = matrix * extent / extent[:, None]
    affine = torch.cat([matrix, within(2 * amounts.shift, dimensions, 1)], 2)

    dense = targets.ndim == images.ndim
    moving = torch.cat([images, targets], 1) if dense else images
    # Warping a volume costs about as much as a light network's step, so half are left as they are.
    warped = count if dimensions == 2 else (count + 1) // 2
    grid = functional.affine_grid(
        affine[:warped].to(images.device, non_blocking=True),
        [warped, *moving.shape[1:]],
        align_corners=False,
    )
    moving[:warped] = functional.grid_sample(moving[:warped], grid, align_corners=False)
    if amounts.flip:
        # Not by indexing with the choice, which would make a GPU wait.
        mirrored = (within(1, *[1] * (1 + dimensions)) > 0).to(images.device, non_blocking=True)
        moving = torch.where(mirrored, moving.flip(2 + left_right_axis(dimensions)), moving)

    if amounts.diffusion:
        smoothed = (within(1).abs() < amounts.diffusion).to(images.device, non_blocking=True)
        moving[smoothed, :channels] = diffuse(moving[smoothed, :channels])

    each_channel = (channels, *[1] * dimensions)
    gamma = within(amounts.intensity, *each_channel).exp().to(images.device, non_blocking=True)
    gain = within(amounts.intensity / 2, *each_channel).exp().to(images.device, non_blocking=True)
    images = moving[:, :channels].clamp_min(1e-6).log_().mul_(gamma).exp_().mul_(gain)
    return _as_acquired(images, amounts, within), moving[:, channels:] if dense else targets


def _as_acquired(
    images: torch.Tensor, amounts: Augmentation, within: Callable[..., torch.Tensor]
) -> torch.Tensor:
    """As another scanner and protocol might have given them."""
    channels, dimensions = images.shape[1], images.ndim - 2

    def drawn(limit: float, side: int = 1) -> torch.Tensor:
        return within(limit, channels, *[side] * dimensions).to(images.device, non_blocking=True)

    for axis in range(2, images.ndim) if amounts.blur else ():
        chosen = drawn(1).abs() < amounts.blur / dimensions
        images = torch.where(chosen, _smeared(images, axis), images)
    if amounts.bias:
        mode = "bilinear" if dimensions == 2 else "trilinear"
        images = images * functional.interpolate(
            drawn(amounts.bias, 3).exp(), images.shape[2:], mode=mode, align_corners=True
        )
    if amounts.noise:
        # In proportion to the signal, so that air stays empty.
        images = images * (1 + drawn(amounts.noise) * (torch.rand_like(images) - 0.5) * 12**0.5)
    return images


def vary_sequences(
    images: torch.Tensor,
    targets: torch.Tensor,
    amounts: Augmentation,
    sequences: Sequence[str],
    enhancing: Sequence[int],
    random: torch.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Leaves sequences out, but never all. `enhancing` are the targets that are contrast uptake."""

    def drawn(channels: int) -> torch.Tensor:
        shape = (len(images), channels, *[1] * (images.ndim - 2))
        return torch.rand(shape, generator=random).to(images.device, non_blocking=True)

    if (amounts.fading or amounts.unenhanced) and targets.ndim == images.ndim:
        lesion = targets.amax(1, keepdim=True)
        for axis in range(2, images.ndim):
            lesion = _smeared(lesion, axis)
        if enhancing and {"t1", "t1ce"} <= set(sequences):
            before, after = (images[:, sequences.index(name)] for name in ("t1", "t1ce"))
            plain = (drawn(1)[:, 0] < amounts.unenhanced) & (before > 0)
            after.lerp_(before, plain * (after > 0) * (2 * lesion[:, 0]).clamp_max(1))
            for region in enhancing:
                targets[:, region] *= ~plain
        # Tissue is at one, so a power under one draws the lesion toward it.
        powers = 1 - amounts.fading * (2 * drawn(len(sequences)) - 1).clamp_min(0) * lesion
        images = images.clamp_min(0) ** powers
    present = images.amax(tuple(range(2, images.ndim)), keepdim=True) > 0
    lots = drawn(len(sequences)) * present
    spared = (lots == lots.amax(1, keepdim=True)) | (drawn(1) >= amounts.missing)
    return images * (spared | (lots >= _CHANCE_TO_BE_LEFT_OUT)), targets


def _smeared(images: torch.Tensor, axis: int) -> torch.Tensor:
    return (images.roll(1, axis) + images + images.roll(-1, axis)) / 3


def diffuse(images: torch.Tensor, steps: int = 5, edge: float = 0.25) -> torch.Tensor:
    """Perona-Malik diffusion: smooths where neighbours differ by less than `edge`."""
    rate = 1 / (2 * (images.ndim - 2) + 1)
    for _ in range(steps):
        change = torch.zeros_like(images)
        for axis in range(2, images.ndim):
            gradient = images.diff(dim=axis)
            flow = rate * gradient * torch.exp(-((gradient / edge) ** 2))
            change.narrow(axis, 0, flow.shape[axis]).add_(flow)
            change.narrow(axis, 1, flow.shape[axis]).sub_(flow)
        images = images + change
    return images
