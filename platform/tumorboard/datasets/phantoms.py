"""Synthetic head slices with lesions, for the demo and for tests."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

_CORE_AND_RIM = {"bright": (0.85, 0.85), "dark": (0.15, 0.15), "ring": (0.15, 0.85)}
KINDS = tuple(_CORE_AND_RIM)


def draw_phantom(
    kind: str, random: np.random.Generator, shape: tuple[int, int] = (96, 88)
) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit slice and the mask of its lesion."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    head = np.hypot(rows / random.uniform(0.8, 0.95), columns / random.uniform(0.75, 0.9))
    folds = np.sin(rows * random.uniform(8, 16) + 2 * np.sin(columns * random.uniform(5, 11)))
    image = np.select([head < 0.88, head < 1], [0.45 + 0.06 * folds, 0.8], 0.0)
    centre, radii = random.uniform(-0.32, 0.32, 2), random.uniform(0.14, 0.27, 2)
    distance = np.hypot((rows - centre[0]) / radii[0], (columns - centre[1]) / radii[1])
    core, rim = _CORE_AND_RIM[kind]
    inside = np.where(distance < 0.6, core, rim)
    image = np.where(distance < 1, inside, image) * random.uniform(0.8, 1.1)
    image += random.normal(0, 0.04, shape) * (head < 1)
    return (image.clip(0, 1) * 255).astype(np.uint8), distance < 1


def write_phantoms(folder: Path, patients: int = 60, slices: int = 5, seed: int = 0) -> Path:
    """Write a data set with labels, masks and patients, and return its folder."""
    random = np.random.default_rng(seed)
    for kind_of_file in ("images", "masks"):
        (folder / kind_of_file).mkdir(parents=True, exist_ok=True)
    with (folder / "index.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "mask", "label", "patient"])
        for number in range(patients):
            patient, kind = f"phantom-{number:03}", KINDS[number % len(KINDS)]
            for position in range(slices):
                name = f"{patient}-{position}.png"
                image, mask = draw_phantom(kind, random)
                Image.fromarray(image).save(folder / "images" / name)
                Image.fromarray(mask.astype(np.uint8) * 255).save(folder / "masks" / name)
                table.writerow([f"images/{name}", f"masks/{name}", kind, patient])
    return folder
