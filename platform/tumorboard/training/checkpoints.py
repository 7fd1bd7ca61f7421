"""A network's state as one file, and saving it now and then."""

import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from tumorboard.errors import StorageError
from tumorboard.storage import Storage

Tensors = dict[str, torch.Tensor]
_STATE = "state.safetensors"
_MOST_TIME_SAVING = 0.03


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


class Checkpoint(NamedTuple):
    tensors: Tensors
    notes: dict[str, Any]

    def under(self, prefix: str) -> Tensors:
        start = f"{prefix}."
        return {n[len(start) :]: one for n, one in self.tensors.items() if n.startswith(start)}

    @property
    def out_of_fold(self) -> Tensors:
        """The last weights that had seen no held-out case."""
        return self.under("out_of_fold") or self.under("network")

    def to_bytes(self) -> bytes:
        notes = torch.frombuffer(bytearray(json.dumps(self.notes).encode()), dtype=torch.uint8)
        copies = {
            name: one.detach().cpu().contiguous().clone() for name, one in self.tensors.items()
        }
        return save(copies | {"notes": notes})

    @classmethod
    def from_bytes(cls, content: bytes | None) -> "Checkpoint | None":
        """None also for a damaged file, whose work is then done again."""
        try:
            tensors = load(content or b"")
            notes = json.loads(tensors.pop("notes").numpy().tobytes())
        except (SafetensorError, KeyError, ValueError):
            return None
        return cls(tensors, notes)


class Checkpointer:
    def __init__(self, storage: Storage, every: float) -> None:
        self._storage, self._every = storage, every
        self._next = time.monotonic() + every

    def load(self) -> Checkpoint | None:
        return Checkpoint.from_bytes(self._storage.read(_STATE))

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, state: Checkpoint) -> None:
        started = time.monotonic()
        # Training is worth going on with. A store that stays unwritable is reported at the end.
        with suppress(StorageError, OSError):
            self._storage.write(_STATE, state.to_bytes())
        now = time.monotonic()
        self._next = now + max(self._every, (now - started) / _MOST_TIME_SAVING)
