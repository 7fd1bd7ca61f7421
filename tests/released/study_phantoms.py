"""Synthetic four-sequence studies, in the layout of BraTS 2021."""

import nibabel
import numpy as np

AFFINE = np.array([[-4.0, 0, 0, 80], [0, -4, 0, 90], [0, 0, 5, -60], [0, 0, 0, 1]])
SHAPE = (36, 44, 26)
# White matter, cortex, fluid, oedema, the enhancing rim and the necrotic core.
_SIGNAL = {
    "t1": (600, 450, 150, 420, 430, 300),
    "t1ce": (600, 470, 150, 430, 1150, 300),
    "t2": (350, 520, 1200, 850, 700, 1050),
    "flair": (400, 520, 100, 900, 780, 620),
}


def draw_study(seed):
    """The image of each sequence, and the labels."""
    random = np.random.default_rng(seed)
    position = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij"), -1)
    brain = np.linalg.norm(position / random.uniform(0.8, 0.95, 3), axis=-1)
    folds = 0.1 * np.sin(position @ random.uniform(-11, 11, 3))
    ventricle = np.linalg.norm(position / (0.15, 0.35, 0.2), axis=-1) < 1
    centre = random.uniform(0.2, 0.35, 3) * random.choice([-1, 1], 3)
    lesion = np.linalg.norm((position - centre) / random.uniform(0.35, 0.45, 3), axis=-1)
    layers = [lesion < 0.35, lesion < 0.65, lesion < 1, ventricle, brain + folds > 0.75]
    tissue, inside = np.select(layers, [5, 4, 3, 2, 1]), brain < 1
    images = {
        name: ((np.take(signal, tissue) + random.normal(0, 25, SHAPE)).clip(1) * inside)
        for name, signal in _SIGNAL.items()
    }
    return images, np.take([0, 0, 0, 2, 4, 1], tissue) * inside


def write_study(folder, seed, with_mask=True):
    images, labels = draw_study(seed)
    name = f"phantom_{seed:03}"
    (folder / name).mkdir(parents=True)
    for ending, array in (images | {"seg": labels} if with_mask else images).items():
        image = nibabel.Nifti1Image(array.astype(np.int16), AFFINE)
        nibabel.save(image, folder / name / f"{name}_{ending}.nii.gz")
    return folder / name
