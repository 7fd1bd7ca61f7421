"""Unfinished and finished training, kept beside a store's versions so that a run can resume.

It holds weights and numbers, under names that are hashes of everything that decided them.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from tumorboard.errors import StorageError
from tumorboard.storage import Place

Value = TypeVar("Value")
_FOLDER = ".work"
_RESULT, _RUNNING, _STATE = "result.safetensors", "running", "state.safetensors"
_KEPT_SECONDS = 14 * 86400
_MOST_TIME_SAVING = 0.03


class Saved(NamedTuple):
    tensors: dict[str, torch.Tensor]
    notes: dict[str, Any]

    def to_bytes(self) -> bytes:
        notes = torch.frombuffer(bytearray(json.dumps(self.notes).encode()), dtype=torch.uint8)
        copies = {
            name: one.detach().cpu().contiguous().clone() for name, one in self.tensors.items()
        }
        return save(copies | {"notes": notes})

    @classmethod
    def from_bytes(cls, content: bytes | None) -> "Saved | None":
        """None also for a damaged file, whose work is then done again."""
        try:
            tensors = load(content or b"")
            notes = json.loads(tensors.pop("notes").numpy().tobytes())
        except (SafetensorError, KeyError, ValueError):
            return None
        return cls(tensors, notes)


def key_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


class Checkpoints:
    def __init__(self, place: Place, every: float) -> None:
        self._place, self._every = place, every
        self._next = time.monotonic() + every

    def load(self) -> Saved | None:
        return Saved.from_bytes(self._place.read(_STATE))

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, state: Saved) -> None:
        started = time.monotonic()
        # Training is worth going on with. A store that stays unwritable is reported at the end.
        with suppress(StorageError, OSError):
            self._place.write(_STATE, state.to_bytes())
        now = time.monotonic()
        self._next = now + max(self._every, (now - started) / _MOST_TIME_SAVING)


@dataclass(frozen=True)
class Workspace:
    store: Place
    token: str
    """A node that can read this back sees the same store as the driver."""

    @classmethod
    def open(cls, store: Place) -> "Workspace":
        workspace = cls(store.absolute(), secrets.token_hex(16))
        try:
            workspace._place(workspace.token).write("token", b"")
        except OSError as error:
            raise StorageError(
                f"{store}: cannot write a store here ({error.strerror}). Choose another --store."
            ) from error
        return workspace

    def check_reachable(self, node: str) -> None:
        try:
            cause = (
                ""
                if self._place(self.token).read("token") is not None
                else "It does not see this run's files there."
            )
        except (StorageError, OSError) as error:
            cause = str(error)
        if cause:
            raise StorageError(
                f"The node {node} cannot reach the store {self.store}. {cause} Give a --store that "
                "all nodes can reach: s3://BUCKET/PREFIX, or a shared folder."
            )

    def checkpoints(self, key: str, attempt: str, every: float) -> Checkpoints:
        return Checkpoints(self._place(key) / _RUNNING / attempt, every)

    def result(self, key: str) -> Saved | None:
        return Saved.from_bytes(self._place(key).read(_RESULT))

    def finish(self, key: str, result: Saved) -> None:
        self._place(key).write(_RESULT, result.to_bytes())
        (self._place(key) / _RUNNING).remove()

    def forget(self, key: str) -> None:
        self._place(key).remove()

    def remembered(self, key: str, decide: Callable[[], Value]) -> Value:
        """A JSON value that depends on timing, and must come out the same in a resumed run."""
        with suppress(ValueError):
            return json.loads(self._place(key).read("choice.json") or b"")
        value = decide()
        self._place(key).write("choice.json", json.dumps(value).encode())
        return value

    def close(self) -> None:
        with suppress(StorageError):
            self.forget(self.token)

    def prune(self, in_use: Iterable[str]) -> None:
        newest: dict[str, float] = {}
        with suppress(StorageError):
            for name, listed in (self.store / _FOLDER).files().items():
                key = name.partition("/")[0]
                newest[key] = max(listed.modified, newest.get(key, 0))
            for key in newest.keys() - set(in_use):
                if newest[key] < time.time() - _KEPT_SECONDS:
                    self.forget(key)

    def _place(self, key: str) -> Place:
        return self.store / _FOLDER / key
