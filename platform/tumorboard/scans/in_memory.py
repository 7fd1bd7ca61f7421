"""Writing an image that a program holds as the file that would hold it, with nothing lost."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import decoding
from tumorboard.scans.geometry import placed_grid
from tumorboard.scans.scan import Grid
from tumorboard.scans.sequence_files import split_sequence

_BYTES = bytes | bytearray | memoryview
_IMAGE_CLASSES = {
    "PIL.Image": "Image",
    "nibabel.spatialimages": "SpatialImage",
    "SimpleITK": "Image",
}
_PLAIN_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B")


@dataclass(frozen=True)
class Geometry:
    """What the user says about an array, which has no header."""

    spacing: Any = None
    affine: Any = None

    def __post_init__(self) -> None:
        if self.spacing is not None and self.affine is not None:
            raise ScanError("Give `spacing` or `affine`, not both: an affine holds the spacing.")
        if self.spacing is not None and not (_numbers(self.spacing, (2,), (3,)) > 0).all():
            raise ScanError("`spacing` must be 2 or 3 positive numbers, in millimetres.")
        if self.affine is not None and _numbers(self.affine, (4, 4))[-1].tolist() != [0, 0, 0, 1]:
            raise ScanError("`affine` must be a 4 x 4 matrix whose last row is 0, 0, 0, 1.")

    @property
    def is_of_volume(self) -> bool:
        return self.affine is not None or np.size(self.spacing) == 3

    def refuse_for(self, kind: str) -> None:
        if self.spacing is not None or self.affine is not None:
            raise ScanError(
                f"`spacing` and `affine` are for arrays, and this is {kind}. Omit them."
            )

    def on_picture(self, grid: Grid) -> Grid:
        """Picture files have no exact place for a spacing, so it is added after reading."""
        if np.size(self.spacing) != 2:
            return grid
        return replace(grid, spacing=tuple(map(float, self.spacing)))


def _numbers(given: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """Zeros, which no check accepts, for anything but finite numbers in one of these shapes."""
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        return np.zeros(shapes[0])
    return values if values.shape in shapes and np.isfinite(values).all() else np.zeros(shapes[0])


def _library_of(item: Any) -> str | None:
    """Imports none of them: whoever holds such an image has done so."""
    for module, name in _IMAGE_CLASSES.items():
        if isinstance(item, getattr(sys.modules.get(module), name, ())):
            return module
    return None


def is_image(item: Any) -> bool:
    is_content = isinstance(item, _BYTES) or hasattr(item, "read")
    # An array with one axis, like a table's column, is a list of inputs.
    return is_content or getattr(item, "ndim", 0) > 1 or bool(_library_of(item))


def write_image(item: Any, path: Path, geometry: Geometry) -> Path:
    """Returns the file, which is `path` or lies beside it."""
    library = _library_of(item)
    if library == "PIL.Image":
        if geometry.is_of_volume:
            raise ScanError("a PIL image takes a `spacing` of 2 numbers, and no `affine`.")
        return _write_picture(_pillow_pixels(item), path)
    if library:
        geometry.refuse_for("an image with a header")
        return _write_itk(item, path) if library == "SimpleITK" else _write_nibabel(item, path)
    if hasattr(item, "__array__"):
        return _write_array(_plain(np.asarray(item)), path, geometry)
    content = item.read() if hasattr(item, "read") else item
    if not isinstance(content, _BYTES):
        raise ScanError(
            f"a {type(item).__name__} is not a scan. Give a path, a file's bytes, an array, a PIL, "
            "nibabel or SimpleITK image, or a dictionary of them by sequence."
        )
    geometry.refuse_for("a file")
    path.write_bytes(content)
    return path


def _plain(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 4 or not array.size:
        raise ScanError(
            f"it is an array of {array.dtype} with shape {array.shape}. Give real numbers along "
            "2 or 3 axes, and any channels last."
        )
    limits.check_size(array.shape, array.itemsize)
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)  # as reading would
    return array * np.uint8(255) if array.dtype.kind == "b" else array


def _write_array(array: np.ndarray, path: Path, geometry: Geometry) -> Path:
    if not geometry.is_of_volume:
        if array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4):
            return _write_picture(array, path)
        raise ScanError(
            f"an array of {limits.describe_shape(array.shape)} is taken for a volume, which needs "
            "its `affine` or a `spacing` of 3 numbers. A picture's colours go last."
        )
    import nibabel

    affine = None if geometry.affine is None else np.asarray(geometry.affine, float)
    if affine is not None:
        placed_grid(array.shape, affine)  # for its clear refusals
    elif array.ndim == 2:
        raise ScanError("it has 2 axes, and `spacing` has 3 numbers. Give one for each axis.")
    image = nibabel.Nifti1Image(np.atleast_3d(array), affine, dtype=array.dtype)
    if affine is None:
        image.header["pixdim"][1:4] = geometry.spacing
    image.header.set_xyzt_units("mm")
    return _write_nifti(image, path)


def _write_picture(pixels: np.ndarray, path: Path) -> Path:
    import tifffile

    pixels = np.atleast_3d(pixels)
    is_colour = pixels.shape[2] >= 3
    if pixels.shape[2] == 2:
        raise ScanError("it has 2 channels. Give grey, RGB, or a dictionary of them by sequence.")
    plain = pixels[..., :3] if is_colour else pixels[..., 0]
    tifffile.imwrite(path, plain, photometric="rgb" if is_colour else "minisblack")
    return path


def _pillow_pixels(image: Any) -> np.ndarray:
    from PIL import ImageOps

    limits.check_slices(image.height, image.width)
    with decoding("picture"):
        image = ImageOps.exif_transpose(image)
        return _plain(np.asarray(image if image.mode in _PLAIN_MODES else image.convert("RGB")))


def _write_nibabel(image: Any, path: Path) -> Path:
    import nibabel

    limits.check_size(image.shape, image.dataobj.dtype.itemsize)
    # Stored values and their scaling, which saving the usual way would round afresh.
    is_stored = isinstance(image.dataobj, nibabel.arrayproxy.ArrayProxy)
    with decoding("image's"):
        voxels = np.asarray(image.dataobj.get_unscaled() if is_stored else image.dataobj)
    voxels = voxels if voxels.dtype.names else _plain(voxels)
    if isinstance(image, nibabel.Nifti1Pair):
        is_nifti2 = isinstance(image.header, nibabel.Nifti2Header)
        kind = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
        copy = kind(voxels, image.affine, image.header, dtype=voxels.dtype)
    elif isinstance(image, nibabel.AnalyzeImage):  # its affine is only nibabel's guess
        copy = nibabel.Nifti1Image(voxels, None, dtype=voxels.dtype)
        copy.header["pixdim"] = image.header["pixdim"]
    else:
        copy = nibabel.Nifti1Image(voxels, image.affine, dtype=voxels.dtype)
    if is_stored:
        copy.header.set_slope_inter(image.dataobj.slope, image.dataobj.inter)
    # The name says which sequence it is, and which images belong together.
    own = path.with_name(Path(image.get_filename() or path).name.removesuffix(".gz"))
    if own.suffix == ".nii" and split_sequence(own.name) and not own.exists():
        return _write_nifti(copy, own)
    return _write_nifti(copy, path)


def _write_nifti(image: Any, path: Path) -> Path:
    with path.open("wb") as file:
        image.to_stream(file)
    return path


def _write_itk(image: Any, path: Path) -> Path:
    import SimpleITK

    pixels = _plain(SimpleITK.GetArrayViewFromImage(image))
    if image.GetDimension() == 2 and image.GetSpacing() == (1, 1):  # ITK's way to say unknown
        return _write_picture(pixels, path)
    file = path.with_name(f"{path.name}.mha")
    SimpleITK.WriteImage(image, file)
    return file.rename(path)
