from pathlib import Path

import pytest

import tumorboard

RELEASED = Path(__file__).parents[1] / "released/format_1"


@pytest.fixture(scope="session")
def picture_model():
    return tumorboard.load(RELEASED / "pictures/store", exact=True)


@pytest.fixture(scope="session")
def volume_model():
    return tumorboard.load(RELEASED / "volumes/store", exact=True)


@pytest.fixture(scope="session")
def study():
    """The files of a synthetic study, by sequence."""
    files = (RELEASED / "volumes/scans/phantom_100").iterdir()
    return {file.name.split("_")[-1].removesuffix(".nii.gz"): file for file in sorted(files)}
