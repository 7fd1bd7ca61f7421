"""Places that hold files by name: a folder, or a prefix in an S3 bucket."""

from pathlib import Path

from tumorboard.errors import TumorboardError
from tumorboard.storage.folder import Folder
from tumorboard.storage.storage import Listed, Storage

__all__ = ["Folder", "Listed", "Storage", "is_s3", "open_storage"]


def is_s3(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


def open_storage(location: str | Path) -> Storage:
    if is_s3(location):
        from tumorboard.storage.bucket import Bucket

        return Bucket.at(str(location))
    if "://" in str(location):
        raise TumorboardError(f"{location}: give a local path, or one that starts with s3://.")
    return Folder(Path(location).expanduser())
