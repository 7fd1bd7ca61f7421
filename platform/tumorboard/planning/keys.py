"""Naming a piece of training by everything that decides it, so that stale work never resumes."""

import hashlib
import inspect
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path

import torch
from torch import nn

from tumorboard.planning.course import Pupil
from tumorboard.training.workspace import key_of

_PACKAGES_THAT_DECIDE = ("training", "tasks", "preprocess")


def lesson_keys(pupil: Pupil, data: object, time_limit: float | None) -> tuple[str, ...]:
    start = _network_digest(pupil.built.network)
    spec = pupil.spec.model_dump(include={"options", "workers", "size", "context"})
    keys = []
    for lesson in pupil.lessons:
        settings = [getattr(lesson, one.name) for one in fields(lesson) if one.name != "cache"]
        limit = None if lesson.steps else time_limit
        keys.append(key_of(data, settings, spec, start, limit, _own_code(), torch.__version__))
    return tuple(keys)


def _network_digest(network: nn.Module) -> str:
    """Of its starting weights, its layers, and the files that define them."""
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        digest.update(name.encode() + tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    for part in network.modules():
        digest.update(f"{type(part).__name__}({part.extra_repr()})".encode())
    for kind in dict.fromkeys(type(part) for part in network.modules()):
        with suppress(OSError, TypeError):  # a class that was typed at a prompt
            digest.update(Path(inspect.getfile(kind)).read_bytes())
    return digest.hexdigest()


@cache
def _own_code() -> str:
    root = Path(__file__).parent.parent
    files = sorted(file for name in _PACKAGES_THAT_DECIDE for file in (root / name).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
