"""Private working folders. They hold patient data, so only their owner can read them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def _private(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def _home(default: Path) -> Path:
    return Path(os.environ.get("TUMORBOARD_HOME") or default).absolute()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is removed afterwards. It is not under /tmp, which is often held in memory."""
    parent = _private(_home(platformdirs.user_cache_path("tumorboard")) / "scratch")
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run_folder(version: str) -> Path:
    """Where a run keeps what names patients, and so must stay out of the store."""
    return _private(_private(_home(platformdirs.user_state_path("tumorboard")) / "runs") / version)
