"""How well and how fast raw studies are aligned, and what that costs in Dice.

python benchmarks/alignment.py MODEL BRATS [--cases 6] [--ants 3] [--only NAME ...]

Each BraTS case is scanned again in software: every sequence on its own tilted grid, three with
thick slices, the head moved by up to 6 degrees and 10 mm between them. Name cases that the model
was not trained on with --only. The peer needs `pip install antspyx`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from raw_studies import acquire, dice, load_brats, raw_study, save_study

import tumorboard
from tumorboard.scans import read_mask, read_scan, source_of
from tumorboard.scans.geometry import LPS_TO_RAS, placed_grid
from tumorboard.scans.study import SequenceImage, join_sequences


def timed(function, *arguments):
    """The result, and the wall and CPU seconds."""
    wall, cpu = time.monotonic(), time.process_time()
    result = function(*arguments)
    return result, (time.monotonic() - wall, time.process_time() - cpu)


def own_alignment(fixed, moving):
    """Registered and resampled, as the peer's result is."""
    images = [
        SequenceImage(name, name, array, placed_grid(array.shape, affine))
        for name, (array, affine) in (("t1ce", fixed), ("other", moving))
    ]
    return join_sequences(images, None)[2].acquired[1].movement


def ants_alignment(fixed, moving):
    import ants

    result = ants.registration(fixed, moving, "Rigid")
    transform = ants.read_transform(result["fwdtransforms"][0])
    origin, *axes = (np.array(transform.apply_to_point(p)) for p in np.eye(4, 3, -1).tolist())
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([*(axis - origin for axis in axes), origin])
    return LPS_TO_RAS @ matrix @ LPS_TO_RAS


def region_dice(model, mask, truth):
    regions = model.panels[0].task.scheme.regions.values()
    return [dice(np.isin(mask, values), np.isin(truth, values)) for values in regions]


def main(arguments, scratch):
    model, random = tumorboard.load(arguments.model), np.random.default_rng(0)
    folders = [
        f for f in sorted(arguments.brats.iterdir()) if f.name in (arguments.only or [f.name])
    ]
    scores, errors, peers = [], [], []
    for folder in folders[: arguments.cases]:
        images, affine = load_brats(folder)
        study, movements = raw_study(images, affine, random)
        drawn = study["flair"][0].shape, study["flair"][1]
        outline = acquire(images["seg"], affine, movements["flair"], drawn, order=0)
        saved = save_study(scratch / folder.name, study)
        scan, seconds = timed(read_scan, source_of(saved))
        assert scan.alignment.reference == "t1ce"
        brain = affine @ np.insert(np.argwhere(images["t1ce"] > 0)[::100], 3, 1, 1).T

        def error(found, name, brain=brain, movements=movements):
            return np.linalg.norm((found - movements[name]) @ brain, axis=0)

        own = [error(a.movement, a.channel) for a in scan.alignment.acquired if a.channel != "t1ce"]
        errors += [(one.mean(), one.max()) for one in own]
        truth = acquire(images["seg"], affine, np.eye(4), (scan.grid.shape, scan.grid.affine), 0)
        masks = save_study(scratch / f"{folder.name}-mask", {"seg": (outline, drawn[1])})
        carried = dice(read_mask(next(masks.iterdir()), scan) > 0, truth > 0)
        answer = model.predict(scan)
        scores.append(
            [
                region_dice(model, model.predict(folder).mask, images["seg"]),
                region_dice(model, answer.mask, truth),
            ]
        )
        print(
            f"{folder.name}: read and aligned in {seconds[0]:.1f} s ({seconds[1]:.1f} CPU s), "
            f"Dice {np.round(scores[-1], 3).tolist()}, a FLAIR mask carried with {carried:.3f}",
            *answer.review_reasons,
        )
        for name in [name for name in study if name != "t1ce"][
            : max(0, arguments.ants - len(peers))
        ]:
            import ants

            files = (
                ants.image_read(str(saved / f"{saved.name}_{n}.nii.gz")) for n in ("t1ce", name)
            )
            theirs, their_seconds = timed(ants_alignment, *files)
            ours, our_seconds = timed(own_alignment, study["t1ce"], study[name])
            peers.append(
                [
                    (*our_seconds, error(ours, name).mean()),
                    (*their_seconds, error(theirs, name).mean()),
                ]
            )

    as_given, raw = np.mean(scores, 0)
    print(
        f"Dice as given {as_given.round(3)}, raw {raw.round(3)}, lost {(as_given - raw).mean():.3f}"
    )
    means, worst = np.array(errors).T
    print(
        f"Error: mean {means.mean():.2f} mm, worst sequence {means.max():.2f}, "
        f"worst voxel {worst.max():.2f}"
    )
    for name, row in zip(("Tumorboard", "ANTs"), np.mean(peers, 0) if peers else (), strict=False):
        print("{}: {:.2f} s, {:.2f} CPU s and {:.2f} mm for each sequence".format(name, *row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("brats", type=Path)
    parser.add_argument("--cases", type=int, default=6)
    parser.add_argument("--ants", type=int, default=3, help="how many sequences the peer aligns")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
