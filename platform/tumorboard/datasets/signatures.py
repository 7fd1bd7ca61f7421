"""A 64-byte perceptual hash of a scan, by which a bundle recognises its own training cases.

This is a stored format. Bit i (most significant first) is set when the scan's detail vector has
a positive product with row i of a 512-row matrix of -1 and +1, whose entries are the bits of
SHAKE-256 of `_MATRIX_SEED` in row order. The share of bits in which two signatures differ
estimates the angle between the two vectors. A nearly empty scan has the SHAKE-256 of its pixels'
digest instead, which matches exact copies only.
"""

import hashlib
from functools import cache

import numpy as np

from tumorboard.datasets.audited import Audit
from tumorboard.datasets.thumbnails import detail, is_distinctive

SIGNATURE_BYTES = 64
_MATRIX_SEED = b"tumorboard signature 1"
# Below the number of 16-bit words, so that two matching signatures must share a whole word.
_MOST_DIFFERING_BITS = 24


def signature_of(thumbnail: np.ndarray, pixel_digest: bytes) -> bytes:
    if not is_distinctive(thumbnail):
        return hashlib.shake_256(pixel_digest).digest(SIGNATURE_BYTES)
    return np.packbits(project(detail(thumbnail), 8 * SIGNATURE_BYTES) > 0).tobytes()


def project(vector: np.ndarray, size: int) -> np.ndarray:
    """A fixed random projection, which keeps angles, to at most 512 numbers."""
    # Not `@`: BLAS would start threads of its own inside the audit's pool.
    return np.einsum("ij,j->i", _matrix(len(vector))[:size], vector.astype(np.float32))


@cache
def _matrix(columns: int) -> np.ndarray:
    # From a hash, as NumPy does not promise the same random stream in every version.
    stream = hashlib.shake_256(_MATRIX_SEED).digest(SIGNATURE_BYTES * columns)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(-1, columns)
    return bits.astype(np.float32) * 2 - 1


def seen_groups(audit: Audit, signatures: np.ndarray) -> set[int]:
    """The audit's groups that hold a copy of a scan in `signatures`, uint8 of shape (n, 64)."""
    if not len(signatures):
        return set()
    known = np.unique(np.asarray(signatures, dtype=np.uint8), axis=0)
    if known.shape[1:] != (SIGNATURE_BYTES,):
        raise ValueError(f"Signatures have {SIGNATURE_BYTES} bytes each; got {known.shape}.")
    known_words = np.ascontiguousarray(known).view(np.uint16)
    keys = _word_keys(known_words).ravel()
    order = np.argsort(keys)
    keys, owners = keys[order], order // known_words.shape[1]

    seen: set[int] = set()
    for audited in audit.cases:
        if audited.group in seen:
            continue
        words = np.frombuffer(audited.signature, np.uint16)
        wanted = _word_keys(words)
        spans = zip(keys.searchsorted(wanted), keys.searchsorted(wanted, "right"), strict=True)
        candidates = np.unique(np.concatenate([owners[start:stop] for start, stop in spans]))
        differing = np.bitwise_count(known_words[candidates] ^ words).sum(axis=1)
        if (differing <= _MOST_DIFFERING_BITS).any():
            seen.add(audited.group)
    return seen


def _word_keys(words: np.ndarray) -> np.ndarray:
    """Each word joined with its position, so that one sorted array indexes all positions."""
    return words + (np.arange(words.shape[-1]) << 16)
