"""What NRRD and MHA share: SimpleITK reads both, once their data is known to be whole."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
import SimpleITK

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.formats import Decoded
from tumorboard.scans.geometry import LPS_TO_RAS, known_spacing, placed_grid
from tumorboard.scans.inflate import inflated_size
from tumorboard.scans.scan import Grid

SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)


def open_header(path: Path, image_io: str) -> SimpleITK.ImageFileReader:
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def check_data(reader: SimpleITK.ImageFileReader, file: BinaryIO, compressed: bool) -> None:
    """ITK takes all the memory that a header asks for, and may not notice that data is missing."""
    shape = reader.GetSize()
    sample = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID()))
    if (
        sample.dtype.kind == "c"
        or sum(n > 1 for n in (*shape[3:], reader.GetNumberOfComponents())) > 1
    ):
        raise ScanError("it holds complex or 5D data. Save one volume of real numbers.")
    channels = (reader.GetNumberOfComponents(),) if reader.GetNumberOfComponents() > 1 else ()
    promised = limits.check_size((*shape, *channels), sample.itemsize)
    if compressed:
        limits.check_holds(promised, inflated_size(file, promised + limits.MIB))
    else:
        start = file.tell()
        limits.check_holds(promised, file.seek(0, 2) - start)


def read(reader: SimpleITK.ImageFileReader, has_spacing: bool, has_position: bool) -> Decoded:
    image = reader.Execute()
    dimensions = image.GetDimension()
    shape = (*image.GetSize(), 1)[:3]
    voxels = SimpleITK.GetArrayFromImage(image)
    channels = voxels.size // math.prod(shape)
    if reader.GetNumberOfComponents() > 1:
        array = voxels.reshape(*shape[::-1], channels).T
    else:
        array = voxels.reshape(channels, *shape[::-1]).transpose(0, 3, 2, 1)

    if dimensions == 2:  # a picture, to be shown as it is stored
        in_plane = known_spacing(image.GetSpacing()[::-1]) if has_spacing else None
        colour = channels == 3 and array.dtype == np.uint8
        return Decoded(array[..., 0].swapaxes(1, 2), Grid(shape[1::-1], in_plane), colour)
    spacing = image.GetSpacing()[:3]
    if not has_position:
        return Decoded(array, Grid(shape, known_spacing(spacing) if has_spacing else None))
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (dimensions, dimensions))[:3, :3] * spacing
    affine[:3, 3] = image.GetOrigin()[:3]
    return Decoded(array, placed_grid(shape, LPS_TO_RAS @ affine))
