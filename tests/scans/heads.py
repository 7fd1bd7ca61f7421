"""Synthetic heads that can be scanned on any grid, in any position."""

from functools import cache

import nibabel
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from scans.scan_files import write_nifti

# White matter, cortex, fluid, oedema, the enhancing rim, the necrotic core, bone and scalp.
SIGNAL = {
    "t1": (600, 450, 150, 420, 430, 300, 60, 900),
    "t1ce": (600, 470, 150, 430, 1150, 300, 60, 950),
    "t2": (350, 520, 1200, 850, 700, 1050, 60, 700),
    "flair": (400, 520, 100, 900, 780, 620, 60, 600),
}
LESION = ((22, 18, 9), 24)
RADII = (62, 78, 54)
STILL = np.eye(4)


def moved(degrees=(0, 0, 0), shift=(0, 0, 0)):
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(turn, np.array(shift, float))


def grid(spacing=(3, 3, 3), degrees=(0, 0, 0), sides=(176, 208, 160), centre=(0, 0, 0)):
    shape = np.round(np.divide(sides, np.abs(spacing))).astype(int)
    axes = moved(degrees)[:3, :3] * spacing
    return tuple(shape), nibabel.affines.from_matvec(axes, centre - axes @ (shape - 1) / 2)


@cache
def _folds(patient):
    field = ndimage.gaussian_filter(np.random.default_rng(patient).normal(size=(60, 70, 56)), 1.6)
    return field / field.std()


def tissues(on, movement=STILL, patient=0, lesions=(LESION,), skull=False):
    """For each voxel, 0 for air, or else one more than its place in `SIGNAL`."""
    shape, affine = on
    index = np.moveaxis(np.indices(shape), 0, -1)
    points = nibabel.affines.apply_affine(np.linalg.solve(movement, affine), index)
    radius = np.linalg.norm(points / RADII, axis=-1)
    folds = ndimage.map_coordinates(_folds(patient), (points / 3 + (30, 35, 28)).T, order=1).T
    tumour = np.min(
        [np.full(shape, 9), *(np.linalg.norm(points - at, axis=-1) / r for at, r in lesions)], 0
    )
    layers = {
        0: radius > (1.22 if skull else 1),
        8: radius > 1.11,
        7: radius > 1,
        6: tumour < 0.35,
        5: tumour < 0.65,
        4: tumour < 1,
        3: folds > 1.7,
        2: folds > 0.3,
    }
    return np.select([*layers.values()], [*layers], 1)


def image(sequence, on, movement=STILL, **head):
    tissue = tissues(on, movement, **head)
    noise = np.random.default_rng([*sequence.encode()]).normal(0, 15, tissue.shape)
    values = np.abs(np.take((0, *SIGNAL[sequence]), tissue) + noise) + 1
    return (values * (tissue > 0 if not head.get("skull") else 1)).astype(np.int16)


def lesion(on, movement=STILL, **head):
    return np.isin(tissues(on, movement, **head), (4, 5, 6))


def write_study(folder, placements, **head):
    """`placements` has a grid and a movement for each sequence."""
    for name, (on, movement) in placements.items():
        write_nifti(folder / f"{folder.name}_{name}.nii", image(name, on, movement, **head), on[1])
    return folder


def dice(first, second):
    return 2 * np.sum(first & second) / (np.sum(first) + np.sum(second))
