"""From uploaded files to one scan. The files are on disk only while they are being read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from tumorboard.errors import ScanError
from tumorboard.folders import scratch_folder
from tumorboard.inference.predictor import only_scan
from tumorboard.scans import find_scans, read_scan
from tumorboard.scans.scan import Scan

Upload = tuple[str, bytes]
_LONGEST_NAME_BYTES = 200


def read_upload(files: Sequence[Upload], sequences: Sequence[str]) -> Scan:
    """The files' own names are kept, because they say which sequence each one holds."""
    with scratch_folder() as scratch:
        folder = scratch / "upload"
        folder.mkdir()
        paths: list[Path] = []
        for name, content in files:
            path = folder / _plain_name(name)
            if path.exists():
                path = path.with_name(f"{len(paths)}-{path.name}")
            path.write_bytes(content)
            paths.append(path)

        def as_sent(text: str) -> str:
            return text.replace(f"{folder}/", "").replace(f"{scratch}/", "")

        try:
            source = only_scan(find_scans(paths, scratch, sequences), _plain_name(files[0][0]))
            return read_scan(replace(source, name=as_sent(source.name)))
        except ScanError as error:
            raise type(error)(as_sent(str(error))) from None


def _plain_name(name: str) -> str:
    printable = "".join(letter for letter in PureWindowsPath(name).name if letter.isprintable())
    short = printable.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    return short.lstrip(".") or "scan"
