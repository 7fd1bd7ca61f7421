"""Places that hold files by name: a folder, or a prefix in an S3 bucket."""

from pathlib import Path

from tumorboard.errors import TumorboardError
from tumorboard.storage.folder import Folder
from tumorboard.storage.place import Listed, Place

__all__ = ["Folder", "Listed", "Place", "is_s3", "open_place"]


def is_s3(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


def open_place(location: str | Path) -> Place:
    if is_s3(location):
        from tumorboard.storage.bucket import Bucket

        return Bucket.at(str(location))
    if "://" in str(location):
        raise TumorboardError(f"{location}: give a local path, or one that starts with s3://.")
    return Folder(Path(location).expanduser())
