"""Unpacking zips, within limits and only into their own folder."""

import shutil
import stat
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import blamed_on, decoding
from tumorboard.scans.files import is_junk
from tumorboard.scans.formats import refuse_pointer

_ENCRYPTED = 0x1
_UTF8_NAME = 0x800


@dataclass
class _Allowance:
    """What is left for a zip and all the zips inside it."""

    members: int
    size: int


def is_zip(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    except OSError:
        return False


def unpack_zip(path: Path, destination: Path, name: str | None = None) -> None:
    """Unpacks into a new or empty folder. A zip inside becomes a folder of the same name."""
    with blamed_on(name or path.name):
        if path.is_file():
            with path.open("rb") as file:
                refuse_pointer(file.read(100))
        by_ratio = max(limits.MAX_ZIP_RATIO * path.stat().st_size, limits.ZIP_BYTES_AT_ANY_RATIO)
        allowance = _Allowance(limits.MAX_ZIP_MEMBERS, min(by_ratio, limits.MAX_ZIP_BYTES))
        _unpack(path, destination, allowance, depth=1)


def _unpack(path: Path, destination: Path, allowance: _Allowance, depth: int) -> None:
    if depth > limits.MAX_ZIP_DEPTH:
        raise LimitError(
            f"zips are nested past the limit of {limits.MAX_ZIP_DEPTH}. Zip the scans themselves."
        )
    destination.mkdir(parents=True, exist_ok=True)
    with decoding("zip"), zipfile.ZipFile(path) as archive:
        _spend(archive.infolist(), allowance, shutil.disk_usage(destination).free)
        members = _checked_members(archive)
        for relative, member in members.items():
            target = destination / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, target.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)  # zipfile stops at the declared size
    for relative in members:
        if relative.suffix.lower() == ".zip" and not any(map(is_junk, relative.parts)):
            with tempfile.TemporaryDirectory(dir=destination) as aside, blamed_on(str(relative)):
                inner = (destination / relative).rename(Path(aside) / "inner.zip")
                _unpack(inner, destination / relative, allowance, depth + 1)


def _spend(members: list[zipfile.ZipInfo], allowance: _Allowance, free_bytes: int) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > allowance.members:
        raise LimitError(
            f"it is past the limit of {limits.MAX_ZIP_MEMBERS:,} files. Unpack it yourself, and "
            "give the folder."
        )
    if size > allowance.size:
        raise LimitError(
            f"it expands to {size // limits.MIB:,} MiB, past the limit of "
            f"{allowance.size // limits.MIB:,} MiB for a zip of its size. Unpack it yourself, and "
            "give the folder."
        )
    if size > free_bytes:
        raise LimitError(f"it needs {size // limits.MIB:,} MiB of disk. Free some space.")
    allowance.members -= len(members)
    allowance.size -= size


def _checked_members(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    members = {}
    for member in archive.infolist():
        name = _member_name(member)
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts or PureWindowsPath(name).drive:
            raise ScanError(f"{name!r} lies outside the zip's folder. Zip the folder again.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise ScanError(f"{name!r} is a symbolic link. Zip the files themselves.")
        if member.flag_bits & _ENCRYPTED:
            raise ScanError("it needs a password. Unpack it yourself, and give the folder.")
        # zipfile inflates bzip2 and LZMA without any bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ScanError("it is not compressed with deflate. Zip it with default settings.")
        if relative in members:
            raise ScanError(f"it holds {name!r} twice. Zip the folder again.")
        if not name.endswith("/"):
            members[relative] = member
    return members


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if member.flag_bits & _UTF8_NAME:
        return name
    try:  # macOS writes UTF-8 without saying so
        return name.encode("cp437").decode()
    except UnicodeError:
        return name
