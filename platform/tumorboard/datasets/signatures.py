"""A 64-byte perceptual hash of a scan, by which a bundle recognises its own training cases.

This is a stored format. Bit i (most significant first) is set when the scan's detail vector has
a positive product with row i of a 512-row matrix of -1 and +1, whose entries are the bits of
SHAKE-256 of `_MATRIX_SEED` in row order. The share of bits in which two signatures differ
estimates the angle between the two vectors. A nearly empty scan has the SHAKE-256 of its pixels'
digest instead, which matches exact copies only.
"""

import hashlib
from functools import cache
from itertools import permutations

import numpy as np
from scipy.linalg import hadamard

from tumorboard.datasets.audited import Audit
from tumorboard.datasets.thumbnails import detail, detail_shape, is_distinctive

SIGNATURE_BYTES = 64
_MATRIX_SEED = b"tumorboard signature 1"
# Below the number of 16-bit words, so that two matching signatures must share a whole word.
_MOST_DIFFERING_BITS = 24
# A volume is flipped without loss, and its 47 other orientations are many chances of a false match.
_MOST_DIFFERING_BITS_REORIENTED = {2: _MOST_DIFFERING_BITS, 3: 2}


def signature_of(thumbnail: np.ndarray, pixel_digest: bytes) -> bytes:
    if not is_distinctive(thumbnail):
        return hashlib.shake_256(pixel_digest).digest(SIGNATURE_BYTES)
    return np.packbits(project(detail(thumbnail), 8 * SIGNATURE_BYTES) > 0).tobytes()


def copy_signatures_of(thumbnail: np.ndarray) -> tuple[bytes, ...]:
    """The signatures that a distinctive scan would have after each flip and quarter turn."""
    projections = project_orientations(thumbnail, 8 * SIGNATURE_BYTES)[1:]
    return tuple(row.tobytes() for row in np.packbits(projections > 0, axis=1))


def project_orientations(thumbnail: np.ndarray, size: int) -> np.ndarray:
    """`project` of the detail of each of `orientations(thumbnail)`, at a fraction of the cost.

    A flip only negates the cosine coefficients that are odd along its axis. So the coefficients of
    each parity are projected once, and each flip is a sum of those parts with other signs.
    """
    columns, matrices, signs = _by_parity(thumbnail.ndim)
    vector = detail(thumbnail).astype(np.float32)
    parts = np.einsum("pij,opj->opi", matrices[:, :size], vector[columns])
    return np.einsum("fp,opi->ofi", signs, parts).reshape(-1, size)


@cache
def _by_parity(dimensions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of each parity in each order of axes; their matrices; each flip's signs."""
    shape = detail_shape(dimensions)
    parity = np.ravel_multi_index(tuple(np.indices(shape) % 2), (2,) * dimensions).ravel()
    grouped = np.argsort(parity).reshape(2**dimensions, -1)
    positions = np.arange(parity.size).reshape(shape)
    columns = [
        positions.transpose(order).ravel()[grouped] for order in permutations(range(dimensions))
    ]
    matrices = np.ascontiguousarray(_matrix(parity.size)[:, grouped].swapaxes(0, 1))
    return np.array(columns), matrices, hadamard(2**dimensions).astype(np.float32)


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
    """The audit's groups that hold a copy of a scan in `signatures`, uint8 of shape (n, 64).

    The copy may be flipped or turned by quarters, but not otherwise moved in its frame.
    """
    if not len(signatures):
        return set()
    known = np.unique(np.asarray(signatures, dtype=np.uint8), axis=0)
    if known.shape[1:] != (SIGNATURE_BYTES,):
        raise ValueError(f"Signatures have {SIGNATURE_BYTES} bytes each; got {known.shape}.")
    known_words = np.ascontiguousarray(known).view(np.uint16)
    keys = _word_keys(known_words).ravel()
    order = np.argsort(keys)
    keys, owners = keys[order], order // known_words.shape[1]

    def is_known(signature: bytes, most_bits: int) -> bool:
        words = np.frombuffer(signature, np.uint16)
        wanted = _word_keys(words)
        spans = zip(keys.searchsorted(wanted), keys.searchsorted(wanted, "right"), strict=True)
        candidates = np.concatenate([owners[start:stop] for start, stop in spans])
        differing = np.bitwise_count(known_words[candidates] ^ words).sum(axis=1)
        return bool((differing <= most_bits).any())

    reoriented_bits = _MOST_DIFFERING_BITS_REORIENTED[audit.dimensions]
    seen: set[int] = set()
    for audited in audit.cases:
        if audited.group not in seen and (
            is_known(audited.signature, _MOST_DIFFERING_BITS)
            or any(is_known(each, reoriented_bits) for each in audited.copy_signatures)
        ):
            seen.add(audited.group)
    return seen


def _word_keys(words: np.ndarray) -> np.ndarray:
    """Each word joined with its position, so that one sorted array indexes all positions."""
    return words + (np.arange(words.shape[-1]) << 16)
