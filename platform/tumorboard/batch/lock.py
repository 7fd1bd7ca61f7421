"""Letting one run at a time write to an output folder or prefix."""

import fcntl
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tumorboard.errors import StorageError, TumorboardError
from tumorboard.folders import locked
from tumorboard.storage import Folder, Storage

_LEASE_FOLDER = ".running"
_RENEWAL_SECONDS = 2.0
_LEASE_SECONDS = 20.0


@contextmanager
def only_writer(out: Storage) -> Iterator[None]:
    with ExitStack() as held:
        try:
            if isinstance(out, Folder):
                out.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(out.path, fcntl.LOCK_EX | fcntl.LOCK_NB))
            else:
                held.enter_context(_lease(out / _LEASE_FOLDER))
        except BlockingIOError:
            raise TumorboardError(
                f"{out}: another `predict` is writing there. Wait for it, or give another --out."
            ) from None
        yield


@contextmanager
def _lease(leases: Storage) -> Iterator[None]:
    """S3 has no locks, so the holder keeps rewriting a file, which lapses if it is killed."""
    name, released = _acquire(leases), threading.Event()

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(StorageError):
                leases.write(name, secrets.token_bytes(8))

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        with suppress(StorageError):
            leases.delete([name])


def _acquire(leases: Storage) -> str:
    """Each run writes before it lists, so of two that start together, one at most is alone."""
    first_tags: dict[str, str] = {}
    while True:
        leases.write(name := secrets.token_hex(8), b"")
        others = leases.files()
        lapse = others.pop(name).modified - _LEASE_SECONDS  # by the server's own clock
        live = {other: listed.tag for other, listed in others.items() if listed.modified > lapse}
        leases.delete([name] if live else others)
        if not live:
            return name
        if any(first_tags.setdefault(other, tag) != tag for other, tag in live.items()):
            raise BlockingIOError
        time.sleep(random.uniform(0, _RENEWAL_SECONDS))
