"""This machine's private folders. They hold patient data, so only their owner can read them.

The cache is made of entries: folders two levels down, each locked for as long as it is in use.
"""

import errno
import fcntl
import os
import platform
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from tumorboard.errors import TumorboardError

SCRATCH, EXAMPLES = "scratch", "examples"
# Machines that share a home cannot see each other's locks on folders, so scratch says whose it is.
HOST = f"{zlib.crc32(platform.node().encode()):08x}"
KINDS = (SCRATCH, "data", EXAMPLES, "bundles", "timings")
_LIMIT_VARIABLE = "TUMORBOARD_CACHE_GB"
_DEFAULT_GIGABYTES = 50


def _private(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def _home(default: Path) -> Path:
    return Path(os.environ.get("TUMORBOARD_HOME") or default).absolute()


def cache_folder() -> Path:
    """Not under /tmp, which is often held in memory."""
    return _home(platformdirs.user_cache_path("tumorboard"))


def run_folder(version: str) -> Path:
    """Where a run keeps what names patients, and so must stay out of the store."""
    return _private(_private(_home(platformdirs.user_state_path("tumorboard")) / "runs") / version)


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that happens."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)  # as NFS needs
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def cache_entry(kind: str, name: str) -> Iterator[Path]:
    """A folder that nothing evicts while the context lasts."""
    parent = _private(cache_folder() / kind)
    with ExitStack() as held:
        with locked(parent, fcntl.LOCK_SH):
            folder = _private(parent / name)
            held.enter_context(locked(folder, fcntl.LOCK_SH))
        os.utime(folder)
        yield folder


@contextmanager
def exclusively(entry: Path) -> Iterator[None]:
    """For filling an entry that other processes may be filling too."""
    (entry / ".lock").touch()
    with locked(entry / ".lock"):
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is removed afterwards, or by the next `trim_cache` if the process is killed."""
    with cache_entry(SCRATCH, f"{HOST}-{secrets.token_hex(8)}") as folder:
        try:
            yield folder
        except OSError as error:
            if error.errno != errno.ENOSPC or error.filename:
                raise
            raise TumorboardError(
                f"A disk is full, most likely that of {cache_folder()}. Free some space, or set "
                "TUMORBOARD_HOME to a folder on another disk."
            ) from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def cache_limit() -> int:
    given = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    try:
        return int(float(given) * 1e9)
    except (ValueError, OverflowError):
        raise TumorboardError(f"{_LIMIT_VARIABLE}={given}: give a number of gigabytes.") from None


def cache_sizes() -> dict[Path, int]:
    """The bytes in each entry, least recently used first."""
    found = []
    for entry in (entry for kind in KINDS for entry in cache_folder().glob(f"{kind}/*")):
        with suppress(FileNotFoundError):  # another process has just finished with it
            size = sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
            found.append((entry.stat().st_mtime, entry, size))
    return {entry: size for _, entry, size in sorted(found)}


def trim_cache(limit: int | None = None) -> int:
    """Remove abandoned scratch, and idle entries down to the limit. Returns the bytes left."""
    limit = cache_limit() if limit is None else limit
    sizes = cache_sizes()
    total = sum(sizes.values())
    for entry, size in sorted(sizes.items(), key=lambda pair: pair[0].parent.name != SCRATCH):
        unwanted = entry.name.startswith(HOST) if entry.parent.name == SCRATCH else total > limit
        if unwanted or not limit:
            idle = fcntl.LOCK_EX | fcntl.LOCK_NB
            with suppress(OSError), locked(entry.parent), locked(entry, idle):
                shutil.rmtree(entry)
                total -= size
    return total
