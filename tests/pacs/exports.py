"""Synthetic studies as a hospital exports them."""

import io
import shutil
import subprocess

import highdicom
import numpy as np
import pytest
from pydicom import uid

from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import world_points, write_dicom_series

DESCRIPTIONS = {"t1": "AX T1", "t1ce": "AX T1 POST", "t2": "AX T2", "flair": "AX FLAIR"}


def study_tags(patient="P007", **more):
    return {
        "StudyInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "PatientID": patient,
        "StudyDate": "20260102",
        "StudyTime": "101500",
    } | more


def write_series(folder, number, description, image, affine=AFFINE, **tags):
    tags |= {"SeriesNumber": number, "SeriesDescription": description}
    return write_dicom_series(folder / str(number), image.astype(np.int16), affine, **tags)


def write_export(folder, seed, sequences=DESCRIPTIONS, **tags):
    """Returns the study's tags and its true labels. Its series are numbered from 1."""
    (images, labels), tags = draw_study(seed), study_tags(f"P{seed:03}") | tags
    for number, name in enumerate(sequences, 1):
        write_series(folder, number, DESCRIPTIONS[name], images[name], **tags)
    return tags, labels


def points_in_seg(content):
    volume = highdicom.seg.segread(io.BytesIO(content)).get_volume(combine_segments=True)
    return world_points(volume.array, volume.get_affine("RAS"))


def dciodvfy_errors(content, folder):
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy is not on the PATH")
    (path := folder / "checked").write_bytes(content)
    said = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace").stderr
    kinds = {"Segmentation", "Comprehensive3DSR", "RTStructureSet"}
    assert kinds & set(said.splitlines()), f"it was not recognised: {said}"
    return [line for line in said.splitlines() if "Error" in line]
