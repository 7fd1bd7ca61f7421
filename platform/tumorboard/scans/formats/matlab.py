"""The `cjdata` structure of the Figshare brain tumour set, in MATLAB v5 and v7.3 files."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import silence
from tumorboard.scans.formats import Decoded
from tumorboard.scans.inflate import inflated_size
from tumorboard.scans.scan import Annotations, Grid

silence("scipy.io")

_CLASS_NAMES = {1: "meningioma", 2: "glioma", 3: "pituitary"}
_NO_CJDATA = "it holds no cjdata structure. Save the image as PNG or NIfTI."
_V5_HEADER_BYTES = 128
_V5_COMPRESSED = 15


def read(path: Path, as_mask: bool) -> Decoded:
    field = "tumorMask" if as_mask else "image"
    array = _read_fields(path, [field]).get(field)
    if array is None or array.ndim != 2 or array.dtype.kind not in "buif" or not array.size:
        raise ScanError(f"it has no 2D cjdata.{field}. Add one, or leave the file out.")
    return Decoded(array[None], Grid(array.shape))


def read_annotations(path: Path) -> Annotations:
    fields = _read_fields(path, ["label", "PID", "tumorMask"])
    label, patient = (_text(fields.get(name)) for name in ("label", "PID"))
    if label and label.isdigit():
        label = _CLASS_NAMES.get(int(label), label)
    return Annotations(label, patient, has_mask=np.size(fields.get("tumorMask", ())) > 0)


def _text(value: np.ndarray | None) -> str | None:
    if value is None or not value.size:
        return None
    if value.dtype.kind == "U":
        return "".join(value.ravel()).strip("\0 ") or None
    number = value.item()
    return number.decode() if isinstance(number, bytes) else f"{number:.15g}"


def _read_fields(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    import h5py

    return (_read_v73 if h5py.is_hdf5(path) else _read_v5)(path, names)


def _read_v5(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    from scipy.io import loadmat, whosmat

    with path.open("rb") as file:
        order = "<" if file.read(_V5_HEADER_BYTES).endswith(b"IM") else ">"
        expanded = 0
        while tag := file.read(8):
            kind, size = struct.unpack(f"{order}II", tag)
            end = file.tell() + size
            limits.check_holds(end, path.stat().st_size)
            is_compressed = kind == _V5_COMPRESSED
            expanded += inflated_size(file, limits.MAX_MATLAB_BYTES) if is_compressed else size
            _check_bytes(expanded)
            file.seek(end)
        if ("cjdata", (1, 1), "struct") not in whosmat(file):
            raise ScanError(_NO_CJDATA)
        record = loadmat(file, variable_names=["cjdata"])["cjdata"][0, 0]
    return {name: np.asarray(record[name]) for name in names if name in record.dtype.names}


def _read_v73(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    import h5py

    with path.open("rb") as file, h5py.File(file) as root:
        if not isinstance(cjdata := _member(root, "cjdata"), h5py.Group):
            raise ScanError(_NO_CJDATA)
        datasets = {name: _member(cjdata, name) for name in names}
        return {
            name: _array(dataset, is_text=name == "PID" and dataset.dtype == np.uint16)
            for name, dataset in datasets.items()
            if dataset is not None and not dataset.attrs.get("MATLAB_empty")
        }


def _member(group: Any, name: str) -> Any:
    import h5py

    link = group.get(name, getlink=True)
    if link is None:
        return None
    member = group[name] if isinstance(link, h5py.HardLink) else None
    if member is None or (
        isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)
    ):
        raise ScanError(f"its {name} is a link to data elsewhere. Save it again from MATLAB.")
    return member


def _array(dataset: Any, is_text: bool) -> np.ndarray:
    _check_bytes(max(dataset.nbytes, math.prod(dataset.chunks or ()) * dataset.dtype.itemsize))
    if dataset.nbytes > limits.MIB:  # HDF5 makes up the chunks that were never written
        limits.check_holds(dataset.nbytes, limits.DEFLATE_RATIO * dataset.id.get_storage_size())
    array = np.asarray(dataset[()]).T  # MATLAB stores columns first
    if is_text or dataset.attrs.get("MATLAB_class") == b"char":
        return np.array("".join(map(chr, array.ravel())))
    return array


def _check_bytes(size: int) -> None:
    if size > limits.MAX_MATLAB_BYTES:
        raise LimitError(
            f"it expands past the limit of {limits.MAX_MATLAB_BYTES // limits.MIB} MiB for a "
            "MATLAB file. Save one slice in each file."
        )
