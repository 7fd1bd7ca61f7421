"""Removing the skull from a head, for a model that was trained without skulls.

The networks are deepbet's. The first finds the brain in the whole head, and the second outlines it
in a box round that.
"""

import threading
from dataclasses import replace

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.skulls import COARSE_FILE, FINE_FILE
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Scan
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.scans.skull import has_skull
from tumorboard.workers import usable_cores

UNSEEN_SKULL = "It has a skull, and the model was trained on scans without one."
MISSING_SKULL = "It has no skull, and the model was trained on whole heads."
NO_BRAIN = "Its skull could not be removed, and the model was trained on scans without one."
NO_T1 = "Its skull was removed without a T1 or a FLAIR to go by, which may cut into the brain."

_BEST_FIRST = ("t1", "t1ce", "flair")
_COARSE_SIDE, _FINE_SIDE = 128, 256
_MARGIN = 0.1
_BRAIN_ML = (500, 2400)
# The fine network takes about 1 GB, and every core.
_ONE_AT_A_TIME = threading.Lock()


class SkullMatcher:
    """Makes a scan like the bundle's training scans, or says that it cannot."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._skulls = bundle, bundle.manifest.skulls
        self._channels = bundle.manifest.panels[0].preprocessing.channels.names

    def __call__(self, scan: Scan) -> tuple[Scan, tuple[str, ...]]:
        """The scan for the members, and any reasons for review."""
        trained = self._skulls.in_training
        skull = has_skull(scan) if trained in ("removed", "present") else None
        if skull is None or skull == (trained == "present"):
            return scan, ()
        if not skull:
            return scan, (MISSING_SKULL,)
        if self._skulls.extractor is None:
            return scan, (UNSEEN_SKULL,)
        # Channels without names are bound by position, so the model's own names are theirs.
        names = scan.channels
        if not set(names) & set(SEQUENCES) and len(names) == len(self._channels):
            names = self._channels
        guide = next((name for name in _BEST_FIRST if name in names), names[0])
        orientation = Orientation.of(scan.grid)
        upright = orientation.apply(scan.array[names.index(guide)][None])[0]
        with _ONE_AT_A_TIME:
            brain = orientation.undo(self.brain_in(upright)[None])[0]
        millilitres = np.count_nonzero(brain) * np.prod(scan.grid.spacing or 0) / 1000
        if not _BRAIN_ML[0] <= millilitres <= _BRAIN_ML[1]:
            return scan, (NO_BRAIN,)
        array = np.where(brain, scan.array, scan.array.min((1, 2, 3), keepdims=True))
        repair = f"The skull was removed, going by {guide}, as the model was trained without one."
        doubts = (NO_T1,) if guide == "t2" else ()
        return replace(scan, array=array, repairs=(*scan.repairs, repair)), doubts

    def brain_in(self, head: np.ndarray) -> np.ndarray:
        """The brain of a volume whose axes run right, anterior and superior."""
        small = _nearest(head, (_COARSE_SIDE,) * 3)
        limits = np.quantile(small, (0.005, 0.995))
        rough = _largest_solid(self._run(COARSE_FILE, small, limits))
        brain = np.zeros(head.shape, bool)
        if rough.any():
            box = _box_round(rough, head.shape)
            fine = self._run(FINE_FILE, _nearest(head[box], (_FINE_SIDE,) * 3), limits)
            brain[box] = _largest_solid(_nearest(fine, brain[box].shape))
        return brain

    def _run(self, file: str, image: np.ndarray, limits: np.ndarray) -> np.ndarray:
        import onnxruntime

        image = image.astype(np.float32).clip(*limits.tolist())
        # The mean and spread that the networks were trained with.
        image = (image - image.mean()) * (0.226 / (float(image.std()) or 1)) + 0.449
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False  # so that the memory is free again for the members
        session = onnxruntime.InferenceSession(
            self._bundle.file(file), options, ["CPUExecutionProvider"]
        )
        return session.run(None, {"image": image[None, None]})[0][0, 1] > 0.5


def _nearest(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        array = array.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return array


def _box_round(rough: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    box = []
    for axis, side in enumerate(shape):
        areas = np.moveaxis(rough, axis, 0).sum((1, 2))
        filled = np.flatnonzero(areas > 0.05 * areas.max())
        start, stop = np.array([filled[0], filled[-1] + 1]) * side / len(areas)
        margin = _MARGIN * (stop - start)
        box.append(slice(max(0, int(start - margin)), int(np.ceil(stop + margin))))
    return tuple(box)


def _largest_solid(mask: np.ndarray) -> np.ndarray:
    """The largest part, with its holes filled."""
    from scipy import ndimage

    parts, _ = ndimage.label(mask)
    largest = parts == 1 + np.bincount(parts[mask], minlength=2)[1:].argmax()
    outside, _ = ndimage.label(np.pad(~largest, 1, constant_values=True))
    return outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0]
