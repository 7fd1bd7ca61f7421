"""A place in S3. The endpoint, region and credentials come from the standard AWS settings."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError

from tumorboard.errors import StorageError
from tumorboard.storage.storage import Listed, Storage

_AT_ONCE = 16
_MOST_DELETIONS = 1000


@cache
def _client(settings: frozenset[tuple[str, str]]) -> Any:
    """One for each set of AWS variables, as boto3 reads them only when a client is made."""
    config = Config(max_pool_connections=2 * _AT_ONCE, connect_timeout=10)
    return boto3.Session().client("s3", config=config)


@dataclass(frozen=True)
class Bucket(Storage):
    bucket: str
    prefix: str
    """Empty, or ending in a slash."""

    @classmethod
    def at(cls, url: str) -> "Bucket":
        bucket, _, key = url[len("s3://") :].partition("/")
        return cls(bucket, "") / key

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def __truediv__(self, name: str) -> "Bucket":
        return Bucket(self.bucket, f"{self.prefix}{name.strip('/')}/".lstrip("/"))

    def split(self) -> tuple["Bucket", str]:
        above, _, name = self.prefix.rstrip("/").rpartition("/")
        return Bucket(self.bucket, "") / above, name

    def listing(self, name: str) -> Listed | None:
        key = self.prefix + name
        with self._s3() as s3:
            found = s3.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
        return next((_listed(one) for one in found.get("Contents", ()) if one["Key"] == key), None)

    def read(self, name: str) -> bytes | None:
        with self._s3() as s3:
            try:
                return s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()
            except s3.exceptions.NoSuchKey:
                return None

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        with self._s3() as s3:
            s3.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=content)

    def files(self) -> dict[str, Listed]:
        objects = self._paged("Contents")
        return {
            one["Key"].removeprefix(self.prefix): _listed(one)
            for one in objects
            if not one["Key"].endswith("/")
        }

    def folders(self) -> list[str]:
        prefixes = self._paged("CommonPrefixes", Delimiter="/")
        return [one["Prefix"].removeprefix(self.prefix).rstrip("/") for one in prefixes]

    def upload(self, files: Mapping[str, Path]) -> None:
        with self._transfers() as manager:
            started = [
                manager.upload(str(path), self.bucket, self.prefix + name)
                for name, path in files.items()
            ]
            for transfer in started:
                transfer.result()

    def download(self, files: Mapping[str, Path]) -> None:
        for folder in {path.parent for path in files.values()}:
            folder.mkdir(parents=True, exist_ok=True)
        with self._transfers() as manager:
            started = [
                manager.download(self.bucket, self.prefix + name, str(path))
                for name, path in files.items()
            ]
            for transfer in started:
                transfer.result()

    def remove(self) -> None:
        self.delete(self.files())

    def delete(self, names: Iterable[str]) -> None:
        keys = [self.prefix + name for name in names]
        with self._s3() as s3:
            if s3.meta.config.request_checksum_calculation == "when_required":
                # A deletion of many carries a CRC32 even so, and such endpoints refuse it.
                with self._transfers() as manager:
                    for transfer in [manager.delete(self.bucket, key) for key in keys]:
                        transfer.result()
                return
            failures = []
            for start in range(0, len(keys), _MOST_DELETIONS):
                batch = [{"Key": key} for key in keys[start : start + _MOST_DELETIONS]]
                reply = s3.delete_objects(
                    Bucket=self.bucket, Delete={"Objects": batch, "Quiet": True}
                )
                failures += reply.get("Errors", [])
        if failures:
            raise StorageError(
                f"{self}: {len(failures)} of {len(keys)} files cannot be deleted, such as "
                f"{failures[0].get('Key')} ({failures[0].get('Code')}). Check that the AWS "
                "credentials may delete there."
            )

    def _paged(self, field: str, **options: str) -> list[dict[str, Any]]:
        with self._s3() as s3:
            paginator = s3.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self.prefix, **options)
            return [item for page in pages for item in page.get(field, ())]

    @contextmanager
    def _transfers(self) -> Iterator[Any]:
        config = TransferConfig(max_concurrency=_AT_ONCE, preferred_transfer_client="classic")
        with self._s3() as s3, create_transfer_manager(s3, config) as manager:
            yield manager

    @contextmanager
    def _s3(self) -> Iterator[Any]:
        try:
            yield _client(frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_"))
        except (BotoCoreError, ClientError, Boto3Error, RetriesExceededError, ValueError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise StorageError(
                f"{self}: {cause}. Check the bucket's name, the AWS credentials and "
                "AWS_ENDPOINT_URL."
            ) from error


def _listed(item: Mapping[str, Any]) -> Listed:
    return Listed(item["Size"], item["LastModified"].timestamp(), item["ETag"])
