"""Finding the body in a scan, and putting intensities on a common scale with air at zero."""

import numpy as np

_SAMPLE_VOXELS = 50_000
_AIR_SHARE = 0.1
_WINDOW_HEIGHT = 4.0

Box = tuple[tuple[int, int], ...]


def thinned(channel: np.ndarray) -> np.ndarray:
    """Evenly spread voxels, enough for percentiles."""
    stride = max(1, int((channel.size / _SAMPLE_VOXELS) ** (1 / channel.ndim)))
    return channel[(slice(None, None, stride),) * channel.ndim].astype(np.float32).ravel()


def _quantile(ordered: np.ndarray, share: float) -> float:
    """Sorting once is several times quicker than NumPy's own quantile and median."""
    place, part = divmod(share * (len(ordered) - 1), 1)
    below, above = ordered[int(place)], ordered[min(int(place) + 1, len(ordered) - 1)]
    return float(below + part * (above - below))


def _air_and_threshold(ordered: np.ndarray) -> tuple[float, float]:
    low, high = _quantile(ordered, 0.005), _quantile(ordered, 0.995)
    return low, low + _AIR_SHARE * (high - low)


def body_box(array: np.ndarray) -> Box:
    """The extent of what is brighter than air in any channel, with a small margin."""
    body: np.ndarray = np.zeros(array.shape[1:], bool)
    for channel in array:
        body |= channel > _air_and_threshold(np.sort(thinned(channel)))[1]
    box = []
    for axis, side in enumerate(body.shape):
        profile = body.sum(tuple(other for other in range(body.ndim) if other != axis))
        filled = np.flatnonzero(profile >= 0.02 * profile.max()).tolist()
        margin = 1 + (filled[-1] - filled[0]) // 50
        box.append((max(0, filled[0] - margin), min(side, filled[-1] + 1 + margin)))
    return tuple(box)


def normalise_mr(image: np.ndarray) -> np.ndarray:
    """MR has no units: scale each channel so that its typical tissue is at one."""
    scaled = np.zeros_like(image)
    for channel, output in zip(image, scaled, strict=True):
        values = np.sort(thinned(channel))
        air, threshold = _air_and_threshold(values)
        tissue = values[values > threshold]
        if tissue.size:
            np.clip((channel - air) / (_quantile(tissue, 0.5) - air), 0, 8, out=output)
    return scaled


def apply_window(image: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    low, high = window
    return (image.clip(low, high) - low) * np.float32(_WINDOW_HEIGHT / (high - low))
