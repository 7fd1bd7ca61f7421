"""How a reader's trouble reaches the user: one message, and nothing on stderr."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tumorboard.errors import LimitError, ScanError

COPY_AGAIN = "Copy or export it again."
CUT_OFF = f"the file is cut off: it holds less data than its header promises. {COPY_AGAIN}"


class BlankScanError(ScanError):
    """A scan that has one value throughout."""


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Puts the user's name for a file in front of whatever goes wrong with it."""
    try:
        yield
    except ScanError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    except MemoryError as error:
        raise LimitError(
            f"{name}: there is not enough memory to read it. Crop it, or use a larger machine."
        ) from error
    except OSError as error:
        raise ScanError(f"{name}: {error.strerror}. Check the path and its permissions.") from error


@contextmanager
def decoding(format_name: str) -> Iterator[None]:
    """Libraries raise anything at all on a broken file, and their messages hold its path."""
    try:
        yield
    except (ScanError, MemoryError):
        raise
    except Exception as error:
        raise ScanError(f"the {format_name} file is damaged or cut off. {COPY_AGAIN}") from error


def in_brief(error: Exception) -> str:
    """An error that nobody foresaw, on one line. It may quote a header, so it is not for a log."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(":.") + "."


def silence(*libraries: str) -> None:
    """For the life of the process, since `warnings.catch_warnings` is not thread-safe."""
    for library in libraries:
        warnings.filterwarnings("ignore", module=rf"{library}(\.|$)")
        logging.getLogger(library).setLevel(logging.CRITICAL)
