"""Taking in requests within the limits, and refusing the rest at once."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tumorboard.serving import limits
from tumorboard.serving.uploads import Upload

_FIELD = b"file"


def unavailable(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


class UploadParser:
    def __init__(self) -> None:
        self.admissions: set[Admission] = set()
        self._bytes = 0

    @contextmanager
    def admitted(self) -> Iterator["Admission"]:
        if len(self.admissions) >= limits.MAX_REQUESTS:
            if not (slow := next((one for one in self.admissions if one.is_behind()), None)):
                raise unavailable(f"The server is busy with {limits.MAX_REQUESTS} requests.")
            slow.end_upload()
            self.admissions.remove(slow)
        self.admissions.add(admission := Admission(self))
        try:
            yield admission
        finally:
            self.admissions.discard(admission)
            self._bytes -= admission.size

    def hold(self, size: int) -> None:
        if self._bytes + size > limits.MAX_BYTES_IN_FLIGHT:
            raise unavailable("The server is busy with large uploads.")
        self._bytes += size


class Admission:
    def __init__(self, parser: UploadParser) -> None:
        self._parser, self.size = parser, 0
        self._patience: asyncio.Timeout | None = None

    def is_behind(self) -> bool:
        """Whether it is still uploading, and below the least rate."""
        if not self._patience or self._patience.expired():
            return False
        left = (self._patience.when() or 0) - asyncio.get_running_loop().time()
        return left < limits.SECONDS_TO_START_AN_UPLOAD - limits.SECONDS_BEHIND_TO_LOSE_A_PLACE

    def end_upload(self) -> None:
        if self._patience:
            self._patience.reschedule(0)

    async def uploads(self, request: Request) -> list[Upload]:
        """The files in the multipart field `file`. They never touch a shared temporary folder."""
        if int(request.headers.get("content-length", 0)) > limits.MAX_UPLOAD_BYTES:
            raise _too_large()
        kind, options = parse_options_header(request.headers.get("content-type"))
        parts = _Parts()
        try:
            if kind.lower() == b"multipart/form-data":
                parser = MultipartParser(options.get(b"boundary", b""), parts.callbacks)
                await self._read(request, parser)
        except TimeoutError:
            cause = f"The upload was slower than {limits.LEAST_BYTES_A_SECOND:,} bytes a second."
            raise HTTPException(400, cause, {"Connection": "close"}) from None
        except (ValueError, ClientDisconnect) as error:
            cause = str(error) or "it stopped arriving"
            raise HTTPException(400, f"The multipart body cannot be read: {cause}.") from None
        if not parts.files:
            raise HTTPException(
                400, "Send the scan as the multipart field `file`: -F file=@scan.png"
            )
        return parts.files

    async def _read(self, request: Request, parser: MultipartParser) -> None:
        """Each byte earns more time, but only so much can be saved up."""
        clock = asyncio.get_running_loop().time
        try:
            async with asyncio.timeout(limits.SECONDS_TO_START_AN_UPLOAD) as patience:
                self._patience = patience
                async for chunk in request.stream():
                    if self.size + len(chunk) > limits.MAX_UPLOAD_BYTES:
                        raise _too_large()
                    self._parser.hold(len(chunk))
                    self.size += len(chunk)
                    parser.write(chunk)
                    earned = (patience.when() or 0) + len(chunk) / limits.LEAST_BYTES_A_SECOND
                    patience.reschedule(min(earned, clock() + limits.SECONDS_TO_WAIT_FOR_BYTES))
        finally:
            self._patience = None


class _Parts:
    def __init__(self) -> None:
        self.files: list[Upload] = []
        self._headers, self._content, self._count = bytearray(), list[bytes](), 0
        self.callbacks: Any = {
            "on_header_field": self._header,
            "on_header_value": self._header,
            "on_header_end": lambda: self._headers.extend(b"\n"),
            "on_part_data": lambda data, start, end: self._content.append(data[start:end]),
            "on_part_end": self._end,
        }

    def _header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    def _end(self) -> None:
        if (count := self._count + 1) > limits.MAX_UPLOAD_FILES:
            raise HTTPException(413, f"An upload may have {limits.MAX_UPLOAD_FILES:,} files.")
        for line in bytes(self._headers).splitlines():
            if line.lower().startswith(b"content-disposition"):
                _, options = parse_options_header(line)
                if options.get(b"name") == _FIELD and b"filename" in options:
                    name = options[b"filename"].decode(errors="replace")
                    self.files.append((name, b"".join(self._content)))
        self._headers, self._content, self._count = bytearray(), [], count


def _too_large() -> HTTPException:
    return HTTPException(413, f"An upload may have at most {limits.MAX_UPLOAD_BYTES:,} bytes.")
