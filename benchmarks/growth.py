"""Whether `compare` recovers a known growth, and reports none where there is none.

python benchmarks/growth.py MODEL BRATS [--cases 6] [--only NAME ...] [--thick]

Each BraTS case is scanned again in software three times, in other positions and with other noise.
For the third, a smooth warp has enlarged its tumour. The true change is that of the experts' mask.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from raw_studies import CLINICAL, centre_of, load_brats, movement, raw_study, save_study
from scipy import ndimage

import tumorboard

_STRETCH = 0.18


def grown(images):
    """Stretched about the tumour's centre, fading out by twice its radius, and inside the brain."""
    tumour = np.argwhere(images["seg"] > 0)
    centre = tumour.mean(0)[:, None, None, None].astype(np.float32)
    offsets = np.indices(images["seg"].shape, np.float32) - centre
    radius = np.quantile(np.linalg.norm(tumour - tumour.mean(0), axis=1), 0.95)
    fading = np.exp(-((np.linalg.norm(offsets, axis=0) / (1.5 * radius)) ** 4))
    depth = ndimage.gaussian_filter((images["t1ce"] > 0).astype(np.float32), 6)
    sources = centre + offsets / (1 + _STRETCH * fading * (2 * depth - 1).clip(0))
    return {
        name: ndimage.map_coordinates(image, sources, order=int(name != "seg"))
        for name, image in images.items()
    }


def main(arguments, scratch):
    model, random = tumorboard.load(arguments.model), np.random.default_rng(0)
    spacings = CLINICAL if arguments.thick else dict.fromkeys(CLINICAL, CLINICAL["t1ce"])
    folders = [
        f for f in sorted(arguments.brats.iterdir()) if f.name in (arguments.only or [f.name])
    ]
    rows = []
    for folder in folders[: arguments.cases]:
        images, affine = load_brats(folder)
        larger, visits = grown(images), []
        for name, head in (("first", images), ("again", images), ("grown", larger)):
            placed = movement(random, centre_of(images["t1ce"], affine)) @ affine
            study = raw_study(head, placed, random, spacings)[0]
            visits.append(save_study(scratch / f"{folder.name}-{name}", study))
        true = 100 * (np.count_nonzero(larger["seg"]) / np.count_nonzero(images["seg"]) - 1)
        again, growth = (tumorboard.compare(model, visits[0], later) for later in visits[1:])
        if arguments.out:
            growth.save(arguments.out / folder.name)
        found = [one.regions["whole_tumour"].volume_change_percent for one in (again, growth)]
        rows.append(
            [
                abs(found[0]),
                100 * abs((100 + found[1]) / (100 + true) - 1),
                100 * abs(found[1] / true - 1),
            ]
        )
        print(
            f"{folder.name}: {found[0]:+.1f}% scanned again; "
            f"{found[1]:+.1f}% for a true {true:+.1f}%",
            flush=True,
        )
    names = (
        "Change when scanned again",
        "Error in the ratio of volumes",
        "Error as a share of the growth",
    )
    for name, column in zip(names, np.transpose(rows), strict=True):
        print(f"{name}: mean {column.mean():.1f}%, worst {column.max():.1f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("brats", type=Path)
    parser.add_argument("--cases", type=int, default=6)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--thick", action="store_true", help="4 to 5 mm slices but for the T1c")
    parser.add_argument("--out", type=Path, help="keep the pictures here")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
