"""From uploaded files to prepared scans. The files are on disk only while they are being read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath

from tumorboard.errors import LimitError, ScanError
from tumorboard.folders import scratch_folder
from tumorboard.inference.inputs import only_scan
from tumorboard.inference.preprocess import Prepared, Preprocess
from tumorboard.inference.router import PredictOptions
from tumorboard.scans import ScanSource, find_scans, read_scan
from tumorboard.scans.acquisition import parse_overrides
from tumorboard.scans.companions import data_file_of
from tumorboard.serving.batching import Checkpoint
from tumorboard.serving.limits import MAX_PREPARED_BYTES, MAX_SCANS
from tumorboard.serving.replies import ErrorReply, or_error, skipped_replies
from tumorboard.serving.view import ScanView, view_of

Upload = tuple[str, bytes]
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class ScanRequest:
    """One request. Every stage is told its version, so it never mixes two."""

    version: str
    files: Sequence[Upload]
    options: PredictOptions
    many: bool
    """Whether the files may hold more than one scan."""
    series: Sequence[str] = ()
    """Texts such as "AX T1 POST=t1"."""


@dataclass(frozen=True)
class Received:
    prepared: Prepared
    view: ScanView | None


def receive(
    request: ScanRequest, preprocess: Preprocess, checkpoint: Checkpoint
) -> list[Received | ErrorReply] | ErrorReply:
    """The files' own names are kept, because they say which sequence each one holds."""
    with scratch_folder() as scratch:

        def as_sent(text: str) -> str:
            return text.replace(f"{scratch}/", "").replace(str(scratch), "upload")

        def one(source: ScanSource) -> Received:
            checkpoint()
            scan = read_scan(replace(source, name=as_sent(source.name)))
            return Received(preprocess(scan), view_of(scan) if request.options.explain else None)

        def every() -> list[Received | ErrorReply]:
            paths, overrides = _saved(request.files, scratch), parse_overrides(request.series)
            found = find_scans(paths, scratch, preprocess.sequences, overrides)
            if not request.many:
                return [one(only_scan(found, _plain_name(request.files[0][0])))]
            if len(found.sources) > MAX_SCANS:
                raise LimitError(f"A request may hold {MAX_SCANS} scans. Send them in parts.")
            results: list[Received | ErrorReply] = [
                ErrorReply(422, why, n) for n, why in found.problems
            ]
            size = 0
            for source in found.sources:
                if size > MAX_PREPARED_BYTES:
                    raise LimitError("The scans are too large for one request. Send them in parts.")
                results.append(result := or_error(partial(one, source), source.name))
                if isinstance(result, Received):
                    # Each member's answer is several times the size of what it saw.
                    size += 8 * sum(image.nbytes for image in result.prepared.images.values())
                    size += result.view.size if result.view else 0
            return results + skipped_replies(found)

        def tidied(result: ErrorReply) -> ErrorReply:
            return replace(result, cause=as_sent(result.cause), input=as_sent(result.input))

        results = or_error(every)
        if isinstance(results, ErrorReply):
            return tidied(results)
        return [tidied(one) if isinstance(one, ErrorReply) else one for one in results]


def saved_names(files: Sequence[Upload]) -> list[str]:
    """Without their folders, and with a number before any that repeats."""
    names: dict[str, None] = {}
    for sent, _ in files:
        name = _plain_name(sent)
        while name in names:
            name = f"{len(names)}-{_plain_name(name)}"
        names[name] = None
    return list(names)


def _saved(files: Sequence[Upload], folder: Path) -> list[Path]:
    paths, repeated = [folder / name for name in saved_names(files)], set()
    for path, (name, content) in zip(paths, files, strict=True):
        path.write_bytes(content)
        if path.name != _plain_name(name):
            repeated.add(folder / _plain_name(name))
    for data in repeated.intersection(map(data_file_of, paths)):
        raise ScanError(f"{data.name} was sent twice, so a header may mean either. Send a zip.")
    return paths


def _plain_name(name: str) -> str:
    printable = "".join(letter for letter in PureWindowsPath(name).name if letter.isprintable())
    short = printable.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    return short.lstrip(".") or "scan"
