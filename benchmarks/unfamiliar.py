"""How often a model of pictures flags its unseen patients, and pictures that are no brain scans.

    python benchmarks/unfamiliar.py MODEL DATA

The other pictures are the samples that come with scikit-image, scikit-learn and Matplotlib, whole
and in random crops, and noise.
"""

import sys
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import skimage
import sklearn
from serving import unseen_cases

import tumorboard
from tumorboard.datasets.audit import audit_data
from tumorboard.folders import scratch_folder
from tumorboard.scans import read_scan


def other_pictures(random):
    folders = [
        Path(skimage.__file__).parent / "data",
        Path(matplotlib.get_data_path(), "sample_data"),
    ]
    folders.append(Path(sklearn.__file__).parent / "datasets/images")
    for file in sorted(file for folder in folders for file in folder.glob("*.[pj][np]g")):
        yield (picture := cv2.imread(str(file)))
        for _ in range(7):
            side = int(min(picture.shape[:2]) * random.uniform(0.4, 0.95))
            top, left = (random.integers(length - side) for length in picture.shape[:2])
            yield picture[top : top + side, left : left + side]
    for blur in (0.1, 1, 2, 4, 8, 16):
        noise = cv2.GaussianBlur(random.random((256, 256), np.float32), (0, 0), blur)
        yield cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def main(location, data):
    model = tumorboard.load(location)
    with scratch_folder() as scratch:
        cases = unseen_cases(model, audit_data(Path(data), scratch))
        own = [model.predict(read_scan(audited.case.source)) for audited in cases]
        (folder := scratch / "others").mkdir()
        for number, picture in enumerate(other_pictures(np.random.default_rng(1))):
            cv2.imwrite(str(folder / f"{number}.png"), picture)
        others = [one for one in model.predict_many(folder) if hasattr(one, "unfamiliar")]
    for name, answers in (("scans of unseen patients", own), ("other pictures", others)):
        flagged = np.mean([(one.unfamiliar, one.needs_review) for one in answers], 0)
        surest = max(max((one.probabilities or {"": 0}).values()) for one in answers)
        print(
            f"{len(answers)} {name}: {flagged[0]:.1%} unfamiliar, {flagged[1]:.1%} for review, "
            f"highest probability {surest:.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
