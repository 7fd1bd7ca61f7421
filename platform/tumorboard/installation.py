"""Saying what to install, where only what predicting needs was installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from tumorboard.errors import TumorboardError


@contextmanager
def missing_packages_explained() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in ("", "tumorboard"):
            raise
        raise TumorboardError(
            f"This needs the package '{package}', which is not installed. To install all of "
            "Tumorboard, run `pip install .` in its source folder."
        ) from error
