"""Rigid registration of volumes, with SimpleITK. Positions are in RAS millimetres.

A movement is a 4 x 4 matrix from where a point of the head lies in the reference to where it lies
in the other volume.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import SimpleITK
from scipy import ndimage

from tumorboard.scans.scan import Grid

SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)

_VOXEL_MM = 2.0
_BINS, _MOST_STEPS = 32, 60
_BLUR_MM = 3.0
# For each level: the first and the last step in millimetres, and how many voxels are sampled.
_COARSE, _FINE = (3.0, 0.3, 4_000), (0.6, 0.03, 30_000)
_LEVER_MM = 60.0
"""About how far a point of a head lies from its centre, which makes a turn a distance."""
_TISSUE = 0.12


class Registrand:
    """A volume as registration sees it: binned to about 2 mm, with air at 0 and tissue up to 1."""

    def __init__(self, array: np.ndarray, grid: Grid) -> None:
        assert grid.affine is not None and grid.spacing is not None
        factors = [max(1, round(_VOXEL_MM / side - 0.01)) for side in grid.spacing]
        binned = _binned(array, np.minimum(factors, np.maximum(1, np.array(array.shape) // 8)))
        scale = np.array(array.shape) // binned.shape
        shrink = np.diag([*scale, 1.0])
        shrink[:3, 3] = (scale - 1) / 2
        self.affine = grid.affine @ shrink
        self.spacing = np.linalg.norm(self.affine[:3, :3], axis=0)
        low, high = np.percentile(binned[::2, ::2, ::2], (0.5, 99.7))
        high = high if high > low else binned.max()
        self.array = ((binned - low) / (high - low or 1)).clip(0, 1).astype(np.float32)

    @cached_property
    def tissue(self) -> np.ndarray:
        return self.array >= min(_TISSUE, self.array.max())

    @cached_property
    def centre(self) -> np.ndarray:
        return self.affine[:3] @ [*ndimage.center_of_mass(self.tissue), 1]

    @cached_property
    def sharp(self) -> SimpleITK.Image:
        return self._image(self.array)

    @cached_property
    def blurred(self) -> SimpleITK.Image:
        return self._image(ndimage.gaussian_filter(self.array, _BLUR_MM / self.spacing, truncate=2))

    @cached_property
    def head(self) -> SimpleITK.Image:
        """Where to sample: the head and a margin of air."""
        reach = 2 * np.ceil(4 / self.spacing).astype(int) + 1
        return self._image(ndimage.maximum_filter(self.tissue, reach).astype(np.uint8))

    def at(self, points: np.ndarray) -> np.ndarray:
        """Its values at (4, count) points, and NaN outside its field of view."""
        index = np.linalg.solve(self.affine, points)[:3]
        values = ndimage.map_coordinates(self.array, index, order=1, mode="nearest")
        in_view = ((index.T > -0.5) & (np.array(self.array.shape) - 0.5 > index.T)).all(1)
        return np.where(in_view, values, np.nan)

    def _image(self, array: np.ndarray) -> SimpleITK.Image:
        image = SimpleITK.GetImageFromArray(array)
        image.SetSpacing(self.spacing[::-1].tolist())
        image.SetDirection((self.affine[:3, :3] / self.spacing)[:, ::-1].ravel().tolist())
        image.SetOrigin(self.affine[:3, 3].tolist())
        return image


def _binned(array: np.ndarray, factors: Sequence[int] | np.ndarray) -> np.ndarray:
    for axis, factor in enumerate(factors):
        rows = np.moveaxis(array, axis, 0)
        total = rows[: len(rows) - factor + 1 : factor].astype(np.float32)
        for start in range(1, factor):
            total += rows[start::factor][: len(total)]
        array = np.moveaxis(total, 0, axis)
    return array


def register(fixed: Registrand, moving: Registrand, start: np.ndarray) -> np.ndarray | None:
    """The movement of most mutual information, or None where the volumes do not overlap."""
    transform = SimpleITK.Euler3DTransform()
    transform.SetCenter(fixed.centre.tolist())
    transform.SetMatrix(start[:3, :3].ravel().tolist(), 1e-6)
    transform.SetTranslation((start[:3] @ [*fixed.centre, 1] - fixed.centre).tolist())
    try:
        _optimise(transform, fixed.blurred, moving.blurred, fixed.head, *_COARSE)
        _optimise(transform, fixed.sharp, moving.sharp, fixed.head, *_FINE)
    except RuntimeError:
        return None
    movement = np.eye(4)
    movement[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    movement[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
    return movement


def _optimise(
    transform: SimpleITK.Transform,
    fixed: SimpleITK.Image,
    moving: SimpleITK.Image,
    head: SimpleITK.Image,
    first_step: float,
    last_step: float,
    samples: int,
) -> None:
    method = SimpleITK.ImageRegistrationMethod()
    # Sums over threads come in any order, and a study must always give the same voxels.
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(_BINS)
    method.SetMetricFixedMask(head)
    method.SetMetricSamplingStrategy(method.RANDOM)
    voxels = int(np.count_nonzero(SimpleITK.GetArrayViewFromImage(head)))
    method.SetMetricSamplingPercentage(min(1, samples / max(voxels, 1)), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SmoothingSigmasAreSpecifiedInPhysicalUnitsOff()
    method.SetSmoothingSigmasPerLevel([0])
    method.SetOptimizerAsRegularStepGradientDescent(
        first_step, last_step, _MOST_STEPS, 0.6, 1e-12, method.Never
    )
    method.SetOptimizerScales([_LEVER_MM**2] * 3 + [1] * 3)
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, moving)
