"""Making grids, and moving arrays between them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.limits import describe_shape
from tumorboard.scans.scan import Grid

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_SHEAR_COSINE = 0.01  # directions rounded to three decimals stay well under this
_MAX_TILT_COSINE = 0.72  # 46 degrees; a gantry tilts by 30 at most
MAX_OFFSET_VOXELS = 0.25

# Where rows and columns run, in RAS, on a radiologist's screen: sagittal, coronal, axial.
_SCREEN_AXES = np.array(
    [[[0, 0, -1], [0, -1, 0]], [[0, 0, -1], [-1, 0, 0]], [[0, -1, 0], [-1, 0, 0]]]
)


def is_invertible(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def known_spacing(values: Sequence[float]) -> tuple[float, ...] | None:
    spacing = tuple(abs(float(value)) for value in values)
    return spacing if all(0 < value < np.inf for value in spacing) else None


def placed_grid(shape: Sequence[int], affine: np.ndarray, header: object | None = None) -> Grid:
    if not is_invertible(affine):
        raise ScanError("its header gives a voxel no size or direction. Export it again.")
    grid = Grid(
        tuple(map(int, shape)),
        tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist()),
        affine,
        header,
    )
    if _shear(affine) > (MAX_SHEAR_COSINE if 1 in grid.shape else _MAX_TILT_COSINE):
        raise ScanError(
            f"its axes are sheared by {np.degrees(np.arcsin(min(_shear(affine), 1))):.1f} degrees. "
            "Resample it onto a grid with right angles."
        )
    return grid


def _shear(affine: np.ndarray) -> float:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return float(np.abs(directions.T @ directions - np.eye(3)).max())


def straightened(grid: Grid) -> Grid:
    """For a sheared grid, one with right angles that has the same slices and holds all of it."""
    if grid.affine is None or _shear(grid.affine) <= MAX_SHEAR_COSINE:
        return grid
    directions, skew = np.linalg.qr(grid.affine[:3, :3])
    affine = grid.affine.copy()
    affine[:3, :3] = directions * np.diag(skew)
    corners = np.linalg.solve(affine, grid.affine @ _corners(grid.shape))[:3].round()
    affine[:3, 3] += affine[:3, :3] @ corners.min(1)
    return replace(placed_grid(np.ptp(corners, 1) + 1, affine, grid.header), stored=grid)


def resample(
    array: np.ndarray,
    grid: Grid,
    target: Grid,
    movement: np.ndarray | None = None,
    air: float | None = None,
) -> np.ndarray:
    """One volume on the target grid: an image if `air` says what lies outside, or else a mask.

    `movement` takes a position by the target's header to the same anatomy by the volume's.
    """
    import SimpleITK

    assert grid.affine is not None and target.affine is not None
    placed = target.affine if movement is None else movement @ target.affine
    # In voxel indices, last axis first as ITK sees an array, so that a grid may be sheared.
    to_index = np.linalg.solve(grid.affine, placed)[2::-1]
    image = SimpleITK.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
    result = SimpleITK.Resample(
        image,
        target.shape[::-1],
        SimpleITK.AffineTransform(to_index[:, 2::-1].ravel(), to_index[:, 3]),
        SimpleITK.sitkNearestNeighbor if air is None else SimpleITK.sitkLinear,
        defaultPixelValue=air or 0.0,
        outputPixelType=image.GetPixelID() if air is None else SimpleITK.sitkFloat32,
    )
    values = SimpleITK.GetArrayFromImage(result)
    return values.view(array.dtype) if air is None else values


def as_slice(array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """A volume one voxel thick, as the rows and columns that a viewer shows."""
    thin = 2 - grid.shape[::-1].index(1)
    columns, rows = (axis for axis in range(3) if axis != thin)
    flips = [False, False, False]
    if grid.affine is not None:
        directions = (grid.affine[:3, :3] / np.linalg.norm(grid.affine[:3, :3], axis=0)).T
        down, right = _SCREEN_AXES[np.abs(directions[thin]).argmax()]
        if abs(directions[columns] @ down) > abs(directions[rows] @ down):
            rows, columns = columns, rows
        flips[:2] = directions[rows] @ down < 0, directions[columns] @ right < 0
    order = [rows, columns, thin]
    return _rearrange(array, order, flips)[..., 0], replace(
        grid,
        shape=(grid.shape[rows], grid.shape[columns]),
        spacing=grid.spacing and (grid.spacing[rows], grid.spacing[columns]),
        affine=None,
        stored=grid,
        slice_affine=None if grid.affine is None else grid.affine @ _undo(grid.shape, order, flips),
    )


def as_stored(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Undoes `as_slice` or `straightened` for a mask."""
    if grid.stored is None:
        return mask, grid
    if len(grid.shape) == 3:
        return resample(mask, grid, grid.stored), grid.stored
    if grid.stored.affine is None:
        return mask.T.reshape(grid.stored.shape), grid.stored
    return align(mask[None], grid, grid.stored, "its scan")[0], grid.stored


def placement(grid: Grid) -> tuple[tuple[int, ...], np.ndarray | None]:
    """The shape and affine of any grid in three dimensions."""
    if len(grid.shape) == 2:
        return (*grid.shape, 1), grid.slice_affine
    return grid.shape, grid.affine


def align(array: np.ndarray, grid: Grid, target: Grid, target_name: str) -> np.ndarray:
    """Moves (channels, *grid.shape) onto the target by transposing and flipping alone."""
    (shape, affine), (target_shape, target_affine) = placement(grid), placement(target)
    fix = f"Resample it onto the grid of {target_name}, or check that the two belong together."
    wrong_size = ScanError(
        f"it is {describe_shape(grid.shape)}, but {target_name} is "
        f"{describe_shape(target.shape)}. {fix}"
    )
    if affine is None or target_affine is None:
        if grid.shape != target.shape:
            raise wrong_size
        return array
    if sorted(shape) != sorted(target_shape):
        raise wrong_size

    to_own_index = np.linalg.solve(affine, target_affine)
    order = np.abs(to_own_index[:3, :3]).argmax(axis=0).tolist()
    if shape.count(1) == 1:  # which way a lone slice's third axis leans makes no difference
        order[target_shape.index(1)] = shape.index(1)
    if len(set(order)) < 3 or tuple(shape[axis] for axis in order) != target_shape:
        raise ScanError(f"its axes do not run along those of {target_name}. {fix}")
    flips = [bool(to_own_index[own, axis] < 0) for axis, own in enumerate(order)]
    offsets = (to_own_index - _undo(shape, order, flips)) @ _corners(target_shape)
    if np.abs(offsets).max() > MAX_OFFSET_VOXELS:
        distance = np.linalg.norm(affine @ offsets, axis=0).max()
        raise ScanError(f"it lies up to {distance:.3g} mm off the grid of {target_name}. {fix}")
    return _rearrange(array.reshape(-1, *shape), order, flips).reshape(-1, *target.shape)


def _corners(shape: Sequence[int]) -> np.ndarray:
    return np.array(list(itertools.product(*[(0, n - 1) for n in shape], [1]))).T


def _rearrange(array: np.ndarray, order: Sequence[int], flips: Sequence[bool]) -> np.ndarray:
    transposed = array.transpose(0, *(axis + 1 for axis in order))
    return np.flip(transposed, tuple(axis + 1 for axis in range(3) if flips[axis]))


def _undo(shape: Sequence[int], order: Sequence[int], flips: Sequence[bool]) -> np.ndarray:
    """The matrix from an index after `_rearrange` to the index before it."""
    matrix = np.zeros((4, 4))
    matrix[3, 3] = 1
    for axis, (old, flip) in enumerate(zip(order, flips, strict=True)):
        matrix[old, axis] = -1 if flip else 1
        matrix[old, 3] = shape[old] - 1 if flip else 0
    return matrix
