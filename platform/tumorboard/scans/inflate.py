"""Measuring compressed data in constant memory, before a library inflates it all at once."""

import zlib
from typing import BinaryIO

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans.failures import CUT_OFF
from tumorboard.scans.limits import MIB

ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
RAW_DEFLATE = -zlib.MAX_WBITS


def inflated_size(file: BinaryIO, limit: int, wrapper: int = ZLIB_OR_GZIP) -> int:
    """The size of the stream that starts at the file's position, which must be whole."""
    inflater = zlib.decompressobj(wrapper)
    size = 0
    while not inflater.eof:
        compressed = inflater.unconsumed_tail or file.read(MIB // 16)
        inflated = inflater.decompress(compressed, MIB)
        if not (compressed or inflated or inflater.eof):
            raise ScanError(CUT_OFF)
        size += len(inflated)
        if size > limit:
            raise LimitError(
                f"it expands past its limit of {limit:,} bytes. Export the scan again, on its own."
            )
    return size
