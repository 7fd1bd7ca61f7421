"""How often the sequence check finds faults that were put into real studies, and raises false ones.

    python benchmarks/sequences.py FOLDER

FOLDER holds studies whose sequences are rightly named, in any form that `predict` reads.
"""

import sys
import time
from collections import defaultdict
from itertools import combinations, permutations
from pathlib import Path

import numpy as np

from tumorboard.folders import scratch_folder
from tumorboard.scans import SEQUENCES, find_scans, read_scan
from tumorboard.scans.scan import Grid, Scan
from tumorboard.scans.sequence_check import sequence_faults

THICK_SLICE_MM = 6


def reworked(images, spacing, random):
    """The study turned, with thick slices, and z-scored with its background left at 0."""
    merged = max(round(THICK_SLICE_MM / spacing[2]), 1)
    order, changed = random.permutation(3), {}
    for name, image in images.items():
        slices = image.shape[2] // merged
        thick = image[..., : slices * merged].reshape(*image.shape[:2], slices, -1).mean(-1)
        tissue = thick[thick != 0]
        scores = np.where(thick != 0, (thick - tissue.mean()) / tissue.std(), 0)
        changed[name] = scores.transpose(order)[::-1]
    return changed, tuple(np.multiply(spacing, (1, 1, merged))[order])


def trials(images, random):
    """A row's name and the images to check."""
    yield "false alarm: whole study", images
    for count in range(1, len(images)):
        for names in combinations(images, count):
            yield "false alarm: some sequences only", {name: images[name] for name in names}
    for one, other in combinations(sorted(images), 2):
        swapped = {one: images[other], other: images[one]}
        yield f"found: {one} and {other} swapped", images | swapped
        yield "found: a swapped pair, given alone", swapped
        image = images[one]
        noise = random.standard_normal(image.shape, np.float32) * 0.2 * image[image != 0].std()
        yield "found: given twice, rescaled and noisy", images | {other: 3 * (image + noise) + 50}
    for name, truth in permutations(images, 2):
        if {name, truth} != {"t1", "t1ce"}:
            yield "found: one misnamed image, given alone", {name: images[truth]}


def measure(scans):
    rows, seconds = defaultdict(lambda: ([], [])), []
    random = np.random.default_rng(0)
    for scan in scans:
        start = time.process_time()
        faults = sequence_faults(scan)
        seconds.append(time.process_time() - start)
        if faults:
            print(f"{scan.name}: {' '.join(faults)}")
        study = dict(zip(scan.channels, scan.array.astype(np.float32), strict=True))
        forms = (study, scan.grid.spacing), reworked(study, scan.grid.spacing, random)
        for column, (images, spacing) in enumerate(forms):
            for row, given in trials(images, random):
                array = np.array(list(given.values()), np.float32)
                trial = Scan(scan.name, array, Grid(array.shape[1:], spacing), tuple(given))
                rows[row][column].append(bool(sequence_faults(trial)))
    print(f"{'':42}{'as given':>12}{'reworked':>12}")
    for row, columns in sorted(rows.items()):
        print(f"{row:42}" + "".join(f"{f'{sum(one)}/{len(one)}':>12}" for one in columns))
    print(f"median CPU time for a study: {1000 * np.median(seconds):.0f} ms")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        measure(map(read_scan, find_scans([Path(sys.argv[1])], scratch, SEQUENCES).sources))
