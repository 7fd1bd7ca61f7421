"""How many changed copies the audit finds, and how many of its groups join two patients.

    python benchmarks/copies.py DATA [--half 0|1] [--seed N] [--times N]

The scans are written again without their patient ids, and audited alone and then with changed
copies of some. A picture's copy is a JPEG of quality 60 to 95. `--times` adds bent versions of each
picture, which stand in for other patients, to show how time, memory and the share found scale.
"""

import argparse
import resource
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import nibabel
import numpy as np

from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.signatures import seen_groups
from tumorboard.folders import scratch_folder
from tumorboard.scans import read_scan


def flipped(picture, random):
    return picture[::-1] if random.random() < 0.5 else picture[:, ::-1]


def quarter_turned(picture, random):
    return np.rot90(picture, random.integers(1, 4))


def turned(picture, random):
    rows, columns = picture.shape[:2]
    turn = cv2.getRotationMatrix2D((columns / 2, rows / 2), random.uniform(0, 360), 1)
    return cv2.warpAffine(picture, turn, (columns, rows))


def cropped(picture, random):
    """Up to 15% off each side."""
    (top, bottom), (left, right) = (
        (random.uniform(0, 0.15, 2) * side).astype(int) for side in picture.shape[:2]
    )
    return picture[top : -bottom or None, left : -right or None]


def padded(picture, random):
    """Up to 25% more on each side, in black, grey or white."""
    widths = (random.uniform(0, 0.25, 4) * max(picture.shape)).astype(int)
    shade = (float(random.choice([0, 0, 128, 255])),) * 3
    return cv2.copyMakeBorder(picture, *widths, cv2.BORDER_CONSTANT, value=shade)


def augmented(picture, random):
    """As Keras's ImageDataGenerator, which zooms each axis apart and repeats the edge pixels."""
    size = np.array(picture.shape[1::-1])
    change = cv2.getRotationMatrix2D((0, 0), random.uniform(-30, 30), 1)
    change[:, :2] *= random.uniform(0.9, 1.1, 2) * random.choice([-1, 1], 2)
    change[:, 2] = size * random.uniform(0.4, 0.6, 2) - change[:, :2] @ size / 2
    moved = cv2.warpAffine(picture, change, size, borderMode=cv2.BORDER_REPLICATE)
    return cv2.convertScaleAbs(moved, alpha=random.uniform(0.6, 1.4))


def combined(picture, random):
    """Flipped, turned, cropped and padded, then made a square of 160 to 320 pixels."""
    for change in (flipped, turned, cropped, padded):
        picture = change(picture, random)
    return cv2.resize(picture, (random.integers(160, 321),) * 2)


PICTURE_CHANGES = (flipped, quarter_turned, turned, cropped, padded, augmented, combined)
VOLUME_CHANGES = (flipped, quarter_turned)


def bent(picture, random):
    size = picture.shape[1::-1]
    shifts = cv2.resize(
        random.normal(0, 0.025 * size[0], (7, 7, 2)), size, None, 0, 0, cv2.INTER_CUBIC
    )
    grid = np.dstack(np.meshgrid(*map(np.arange, size)))
    return cv2.remap(picture, (grid + shifts).astype(np.float32), None, cv2.INTER_LINEAR)


def load(case):
    """A picture as bytes with its channels last, or the mean of a volume's channels."""
    array = read_scan(case.source).array.astype(np.float32)
    if array.ndim == 4:
        return array.mean(axis=0)
    return (np.moveaxis(array, 0, -1) * (255 / max(array.max(), 255))).astype(np.uint8)


def write(stem, array, quality=None):
    stem.parent.mkdir(parents=True, exist_ok=True)
    if array.dtype != np.uint8:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), f"{stem}.nii")
        return
    # OpenCV takes blue first.
    picture = np.atleast_3d(array)[..., ::-1]
    if quality is None:
        cv2.imwrite(f"{stem}.png", picture)
    else:
        cv2.imwrite(f"{stem}.jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])


def audit_without_ids(folder):
    files = sorted(folder.glob("*/*"))
    rows = [f"{file.relative_to(folder)},scan" for file in files]
    (folder / "index.csv").write_text("\n".join(["image,label", *rows]))
    started = time.process_time()
    audit = audit_data(folder / "index.csv", folder)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{len(audit.cases)} scans: {seconds:.1f} CPU s, peak so far {peak:.0f} MB")
    return audit


def source_of(name):
    """The position of the case that a file was made from."""
    return int(Path(name).stem.split("-")[0])


def report_patients(audit, cases):
    groups = defaultdict(list)
    for each in audit.cases:
        groups[each.group].append(each.case.name)
    copy_sets = [each.cases for each in audit.duplicates]
    for title, sets in (("groups", groups.values()), ("sets of copies", copy_sets)):
        patients = [{cases[source_of(name)].patient for name in s} for s in sets if len(s) > 1]
        mixed = sum(len(each) > 1 for each in patients)
        print(f"  {mixed} of {len(patients)} {title} of two or more scans join two patients")
    print(f"  {len(groups)} groups in all")


def report_copies(audit, signatures):
    """A copy that the audit could not read, such as a blank one, is left out."""
    copies = [each for each in audit.cases if not each.case.name.startswith(("original", "bent"))]
    apart = [replace(each, group=at) for at, each in enumerate(copies)]
    seen = seen_groups(replace(audit, cases=apart), signatures)
    copy_sets = {name: each.cases for each in audit.duplicates for name in each.cases}
    results = defaultdict(list)
    for at, each in enumerate(copies):
        name = each.case.name
        original = f"original/{source_of(name)}."
        joined = any(other.startswith(original) for other in copy_sets.get(name, ()))
        for kind in ("all", Path(name).parent.name):
            results[kind].append((joined, at in seen))
    for kind, rows in results.items():
        by_audit, by_signature = np.mean(rows, axis=0)
        print(
            f"  {kind:15}{len(rows):5} copies: audit {by_audit:.1%}, signatures {by_signature:.1%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", type=int, choices=(0, 1), help="use every other patient")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--copies", type=int, default=100, help="how many of each kind")
    parser.add_argument("--times", type=int, default=1)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    with scratch_folder() as scratch:
        given = audit_data(options.data, scratch)
        cases = [each.case for each in given.cases]
        if options.half is not None:
            kept = set(sorted({case.patient for case in cases})[options.half :: 2])
            cases = [case for case in cases if case.patient in kept]
        folder = scratch / "copies"
        for at, case in enumerate(cases):
            write(folder / "original" / str(at), array := load(case))
            for number in range(1, options.times):
                write(folder / "bent" / f"{at}-{number}", bent(array, random))
        alone = audit_without_ids(folder)
        report_patients(alone, cases)

        changes = PICTURE_CHANGES if given.dimensions == 2 else VOLUME_CHANGES
        # No scan is copied twice, as one copy could lead to the other.
        chosen = random.permutation(len(cases))[: options.copies * len(changes)]
        for number, at in enumerate(chosen):
            change = changes[number % len(changes)]
            copy = np.ascontiguousarray(change(load(cases[at]), random))
            write(folder / change.__name__ / str(at), copy, random.integers(60, 96))
        together = audit_without_ids(folder)
        report_patients(together, cases)
        report_copies(together, np.array([bytearray(c.signature) for c in alone.cases]))


if __name__ == "__main__":
    main()
