"""Raw studies with a known answer, made from public data. Three benchmarks share it."""

import nibabel
import numpy as np
import tifffile
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumorboard.scans import natural_key

BRATS_SEQUENCES = ("t1ce", "t1", "t2", "flair")
# Voxel sizes in millimetres: a 3D T1c, and three sequences of thick slices, one of them coronal.
CLINICAL = {"t1ce": (1, 1, 1.2), "t1": (0.9, 0.9, 5), "t2": (0.7, 4, 0.7), "flair": (0.9, 0.9, 5)}


def load_brats(folder):
    """The images by name, with the labels under `seg`, and their affine."""
    files = {n: nibabel.load(next(folder.glob(f"*_{n}.nii*"))) for n in (*BRATS_SEQUENCES, "seg")}
    return {n: np.asarray(f.dataobj, np.float32) for n, f in files.items()}, files["seg"].affine


def load_lgg(folder):
    """A Kaggle LGG patient's slices as a head. The spacing was not kept, and is estimated."""
    names = sorted((f.name for f in folder.glob("*.tif") if "mask" not in f.name), key=natural_key)
    pictures = np.stack([tifffile.imread(folder / name) for name in names]).T
    masks = np.stack([tifffile.imread(folder / n.replace(".tif", "_mask.tif")) for n in names]).T
    images = {"flair": pictures[1], "seg": (masks > 0).astype(np.uint8)}
    for name, image in (("t1", pictures[0]), ("t1ce", pictures[2])):
        # A missing sequence was filled with FLAIR.
        if np.corrcoef(image.ravel()[::7], pictures[1].ravel()[::7])[0, 1] < 0.99:
            images[name] = image
    across = (pictures[1] > 25).sum((1, 2))
    pixel = 155 / np.count_nonzero(across > 0.02 * across.max())
    return images, np.diag([-pixel, -pixel, min(7, 160 / len(names)), 1])


def centre_of(image, affine):
    return nibabel.affines.apply_affine(affine, ndimage.center_of_mass(image > 0))


def movement(random, centre, degrees=6, millimetres=10):
    """A turn about any axis and a shift in any direction, each from half its limit to all of it."""
    turn, shift = (
        v / np.linalg.norm(v) * random.uniform(0.5, 1) for v in random.normal(size=(2, 3))
    )
    matrix = Rotation.from_rotvec(degrees * turn, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(matrix, centre - matrix @ centre + millimetres * shift)


def tilted_grid(random, centre, spacing, sides=(200, 230, 180)):
    shape = np.round(np.divide(sides, spacing)).astype(int)
    axes = movement(random, np.zeros(3), degrees=12)[:3, :3] * spacing
    return tuple(shape), nibabel.affines.from_matvec(axes, centre - axes @ (shape - 1) / 2)


def acquire(image, affine, moved, grid, order=1):
    """What a scanner sees on this grid after the head has moved. A slice averages its thickness."""
    shape, own = grid
    to_source = np.linalg.solve(moved @ affine, own)
    spacing = nibabel.affines.voxel_sizes(own)
    count = round(spacing.max()) if order else 1
    total = np.zeros(shape, np.float32)
    for depth in (np.arange(count) + 0.5) / count - 0.5:
        offset = nibabel.affines.from_matvec(np.eye(3), depth * np.eye(3)[spacing.argmax()])
        total += ndimage.affine_transform(
            image, to_source @ offset, output_shape=shape, order=order
        )
    return total / count


def save_study(folder, images):
    """`images` has an array and an affine for each name."""
    folder.mkdir(parents=True)
    for name, (array, affine) in images.items():
        image = nibabel.Nifti1Image(np.rint(array).astype(np.int16), affine)
        nibabel.save(image, folder / f"{folder.name}_{name}.nii.gz")
    return folder


def raw_study(images, affine, random, spacings=CLINICAL):
    """Each sequence on its own tilted grid, and how the head had moved for each."""
    centre = centre_of(images["t1ce"], affine)
    study, movements = {}, {}
    for name, spacing in spacings.items():
        movements[name], grid = movement(random, centre), tilted_grid(random, centre, spacing)
        if not study:
            movements[name] = np.eye(4)
        image = acquire(images[name], affine, movements[name], grid)
        noise = random.normal(0, 0.02 * np.median(image[image > 0]), image.shape)
        study[name] = np.abs(image + noise) * min(1, 30_000 / image.max()), grid[1]
    return study, movements


def dice(first, second):
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / total if total else 1.0
