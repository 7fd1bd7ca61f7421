"""Unfinished and finished training, kept beside a store's versions so that a run can resume.

It holds weights and numbers, under names that are hashes of everything that decided them.
"""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from tumorboard.errors import StorageError
from tumorboard.storage import Storage
from tumorboard.training.checkpoints import Checkpoint, Checkpointer

Value = TypeVar("Value")
_FOLDER = ".work"
_RESULT, _RUNNING = "result.safetensors", "running"
_KEPT_SECONDS = 14 * 86400


@dataclass(frozen=True)
class Workspace:
    store: Storage
    token: str
    """A node that can read this back sees the same store as the driver."""

    @classmethod
    def open(cls, store: Storage) -> "Workspace":
        workspace = cls(store.absolute(), secrets.token_hex(16))
        try:
            workspace._storage(workspace.token).write("token", b"")
        except OSError as error:
            raise StorageError(
                f"{store}: cannot write a store here ({error.strerror}). Choose another --store."
            ) from error
        return workspace

    def check_reachable(self, node: str) -> None:
        try:
            cause = (
                ""
                if self._storage(self.token).read("token") is not None
                else "It does not see this run's files there."
            )
        except (StorageError, OSError) as error:
            cause = str(error)
        if cause:
            raise StorageError(
                f"The node {node} cannot reach the store {self.store}. {cause} Give a --store that "
                "all nodes can reach: s3://BUCKET/PREFIX, or a shared folder."
            )

    def checkpointer(self, key: str, attempt: str, every: float) -> Checkpointer:
        return Checkpointer(self._storage(key) / _RUNNING / attempt, every)

    def result(self, key: str) -> Checkpoint | None:
        return Checkpoint.from_bytes(self._storage(key).read(_RESULT))

    def finish(self, key: str, result: Checkpoint) -> None:
        self._storage(key).write(_RESULT, result.to_bytes())
        with suppress(StorageError):  # `prune` tries again
            (self._storage(key) / _RUNNING).remove()

    def forget(self, key: str) -> None:
        self._storage(key).remove()

    def remembered(self, key: str, decide: Callable[[], Value]) -> Value:
        """A JSON value that depends on timing, and must come out the same in a resumed run."""
        with suppress(ValueError):
            return json.loads(self._storage(key).read("choice.json") or b"")
        value = decide()
        self._storage(key).write("choice.json", json.dumps(value).encode())
        return value

    def close(self) -> None:
        with suppress(StorageError):
            self.forget(self.token)

    def prune(self) -> None:
        newest: dict[str, float] = {}
        with suppress(StorageError):
            for name, listed in (self.store / _FOLDER).files().items():
                key = name.partition("/")[0]
                newest[key] = max(listed.modified, newest.get(key, 0))
            for key in newest:
                if newest[key] < time.time() - _KEPT_SECONDS:
                    self.forget(key)

    def _storage(self, key: str) -> Storage:
        return self.store / _FOLDER / key
