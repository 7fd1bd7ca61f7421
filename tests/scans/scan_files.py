"""Writers of scan files for tests: an array and a RAS affine in, files out."""

import struct
from collections.abc import Sequence
from pathlib import Path

import h5py
import nibabel
import numpy as np
import scipy.io
import SimpleITK
from pydicom import Dataset, dcmwrite, uid

from tumorboard.scans import Scan, read_scan, source_of

FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
AFFINE = np.array([[1.0, 0, 0, -11], [0, 2, 0, 23], [0, 0, 3, 5], [0, 0, 0, 1]])
BRIGHT = 1000


def phantom(shape: Sequence[int] = (6, 8, 10)) -> np.ndarray:
    """A ramp, so that no flip goes unseen, with a block of `BRIGHT` or more in one corner."""
    array = (np.arange(np.prod(shape)).reshape(shape) % 499).astype(np.int16)
    array[tuple(slice(0, 2 + axis) for axis in range(len(shape)))] += BRIGHT
    return array


def picture(rows: int = 33, columns: int = 47) -> np.ndarray:
    array = np.add.outer(np.arange(rows), 2 * np.arange(columns)).astype(np.uint8)
    array[2:10, 3:15] = 250
    return array


def read(path: Path) -> Scan:
    return read_scan(source_of(path))


def reoriented(array: np.ndarray, affine: np.ndarray, codes: str) -> tuple[np.ndarray, np.ndarray]:
    """The same head, stored with its axes towards `codes`, such as "LPS"."""
    turn = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(affine), nibabel.orientations.axcodes2ornt(codes)
    )
    image = nibabel.Nifti1Image(array, affine).as_reoriented(turn)
    return np.asarray(image.dataobj), image.affine


def world_points(mask: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Where a mask's voxels are in RAS, in an order that does not depend on its storage."""
    points = nibabel.affines.apply_affine(affine, np.argwhere(mask))
    return points[np.argsort(points @ [1, np.pi, np.e**3])]


def write_nifti(path: Path, array: np.ndarray, affine: np.ndarray = AFFINE) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, affine), path)
    return path


def write_itk(
    path: Path, array: np.ndarray, affine: np.ndarray = AFFINE, compress: bool = False
) -> Path:
    """NRRD or MHA, by the extension. A fourth axis holds channels."""
    image = SimpleITK.GetImageFromArray(array.swapaxes(0, 2), isVector=array.ndim == 4)
    lps = FLIP_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path), compress)
    return path


def write_cjdata(
    path: Path,
    image: np.ndarray,
    mask: np.ndarray,
    label: int = 2,
    patient: str = "007",
    version: str = "7.3",
) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = {"image": image, "tumorMask": mask.astype(np.uint8), "label": float(label)}
    if version == "5":
        scipy.io.savemat(path, {"cjdata": {**fields, "PID": patient}}, do_compression=True)
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in {**fields, "PID": np.array([*map(ord, patient)], np.uint16)}.items():
            file.create_dataset(f"cjdata/{name}", data=np.atleast_2d(value).T, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + struct.pack("<H", 0x200) + b"IM")
    return path


def dicom_slices(array: np.ndarray, affine: np.ndarray = AFFINE, **tags: object) -> list[Dataset]:
    """An MR series from (columns, rows, slices) of 8- or 16-bit integers."""
    lps = FLIP_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    common = {
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "PatientID": "P007",
        "PatientName": "Phantom^Test",
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "SeriesNumber": 1,
        "PixelSpacing": _decimals(spacing[1::-1]),
        "SliceThickness": _decimals(spacing)[2],
        "ImageOrientationPatient": _decimals((lps[:3, :2] / spacing[:2]).T.ravel()),
    }
    slices = []
    for index in range(array.shape[2]):
        dataset = Dataset()
        pixels = np.ascontiguousarray(array[:, :, index].T)
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * array.itemsize)
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals(lps[:3] @ [0, 0, index, 1])
        dataset.update({**common, **tags})
        slices.append(dataset)
    return slices


def save_slices(folder: Path, slices: Sequence[Dataset], pattern: str = "{}.dcm") -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / pattern.format(index) for index in range(len(slices))]
    for path, dataset in zip(paths, slices, strict=True):
        dcmwrite(path, dataset, enforce_file_format=True)
    return paths


def write_dicom_series(
    folder: Path, array: np.ndarray, affine: np.ndarray = AFFINE, **tags: object
) -> Path:
    """The files' names are shuffled, as they often are."""
    slices = dicom_slices(array, affine, **tags)
    save_slices(folder, [slices[i] for i in np.random.default_rng(0).permutation(len(slices))])
    return folder


def write_enhanced_dicom(path: Path, array: np.ndarray, affine: np.ndarray = AFFINE) -> Path:
    """One multi-frame file, with its frames shuffled and its geometry in functional groups."""
    slices = dicom_slices(array, affine, SOPClassUID=uid.EnhancedMRImageStorage)
    slices = [slices[i] for i in np.random.default_rng(0).permutation(len(slices))]
    dataset = slices[0]

    def move(source: Dataset, **sequences: list[str]) -> Dataset:
        groups = Dataset()
        for sequence, keywords in sequences.items():
            item = Dataset()
            item.update({keyword: source.pop(keyword).value for keyword in keywords})
            setattr(groups, sequence, [item])
        return groups

    dataset.PerFrameFunctionalGroupsSequence = [
        move(each, PlanePositionSequence=["ImagePositionPatient"]) for each in slices
    ]
    dataset.SharedFunctionalGroupsSequence = [
        move(
            dataset,
            PixelMeasuresSequence=["PixelSpacing", "SliceThickness"],
            PlaneOrientationSequence=["ImageOrientationPatient"],
        )
    ]
    dataset.PixelData = b"".join(each.PixelData for each in slices)
    dataset.NumberOfFrames = len(slices)
    return save_slices(path.parent, [dataset], path.name)[0]


def _decimals(values: np.ndarray) -> list[float]:
    return [round(float(value), 6) for value in values]
