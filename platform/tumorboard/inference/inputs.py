"""From what `predict` is given, in files or in memory, to one scan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from tumorboard.errors import ScanError, did_you_mean
from tumorboard.folders import scratch_folder
from tumorboard.scans import SEQUENCES, Found, Scan, ScanSource, find_scans, read_scan
from tumorboard.scans.acquisition import Overrides
from tumorboard.scans.failures import blamed_on
from tumorboard.scans.in_memory import Geometry, is_image, write_image
from tumorboard.scans.scan import Part
from tumorboard.scans.sequences import sequence_name

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
_UNNAMED = "scan"


def only_scan(found: Found, name: str) -> ScanSource:
    if found.problems:
        raise ScanError(found.problems[0][1])
    if not found.sources:
        raise ScanError(f"{name}: there is no scan in it. Give a picture, a volume or a series.")
    if len(found.sources) > 1:
        shown = ", ".join(source.name for source in found.sources[:4])
        raise ScanError(
            f"{name}: it holds {len(found.sources)} scans ({shown}), where one was expected. "
            "Give them one at a time, or as a batch."
        )
    return found.sources[0]


def paths_of(inputs: Paths) -> list[Path]:
    items = _items(inputs)
    if isinstance(inputs, Mapping) or not all(isinstance(one, str | PathLike) for one in items):
        raise ScanError("`predict_many` takes paths. For a scan in memory, call `predict`.")
    return list(map(Path, items))


def read_input(
    given: Any, sequences: Sequence[str], series: Overrides | None, geometry: Geometry
) -> Scan:
    """What is in memory is written to scratch and read back, so that it is treated as a file is.

    `sequences` is the channel names that the model takes.
    """
    if isinstance(given, Scan):
        return given
    with scratch_folder() as scratch:
        reader = _Reader(scratch, sequences, series, geometry)
        try:
            source = reader.study(given) if isinstance(given, Mapping) else reader.source(given)
            scan = read_scan(source)
        except ScanError as error:
            raise type(error)(reader.shown(str(error))) from error.__cause__
    return replace(scan, name=reader.shown(scan.name), grid=geometry.on_picture(scan.grid))


@dataclass(frozen=True)
class _Reader:
    scratch: Path
    sequences: Sequence[str]
    series: Overrides | None
    geometry: Geometry

    def source(self, given: Any, name: str = _UNNAMED) -> ScanSource:
        paths: list[Path] = []
        for number, item in enumerate(items := _items(given)):
            stem = name if len(items) == 1 else f"{name} [{number}]"
            paths.append(self._path(item, stem))
        found = find_scans(paths, self.scratch, self.sequences, self.series)
        return only_scan(found, ", ".join(map(str, paths[:4])) or name)

    def study(self, given: Mapping[Any, Any]) -> ScanSource:
        if not given:
            raise ScanError(
                f"{_UNNAMED}: the dictionary is empty. Give an image for each sequence."
            )
        # In the order that files are put in, which may decide whose grid the answer has.
        order = list(dict.fromkeys([*SEQUENCES, *self.sequences]))
        parts: list[Part] = []
        for key, item in given.items():
            channel = str(key) if str(key) in order else sequence_name(str(key))
            if channel is None:
                raise ScanError(f"'{key}' names no sequence. {did_you_mean(str(key), order)}")
            # In a folder of its own: two keys may name one sequence, which reading refuses.
            reader = replace(self, scratch=self.scratch / str(len(parts)), sequences=())
            try:
                source = reader.source(item, channel.replace("/", " "))
            except ScanError as error:
                raise type(error)(reader.shown(str(error))) from error.__cause__
            if len(source.parts) > 1:
                raise ScanError(f"'{key}' holds several sequences. Give each its own key.")
            parts.append(replace(source.parts[0], channel=channel))
        parts.sort(key=lambda part: order.index(str(part.channel)))
        return ScanSource(_UNNAMED, tuple(parts))

    def shown(self, text: str) -> str:
        return text.replace(f"{self.scratch}/", "").replace(str(self.scratch), _UNNAMED)

    def _path(self, item: Any, stem: str) -> Path:
        if isinstance(item, str | PathLike):
            with blamed_on(str(item)):
                self.geometry.refuse_for("a file")
            return Path(item)
        self.scratch.mkdir(exist_ok=True)
        with blamed_on(stem):
            return write_image(item, self.scratch / stem, self.geometry)


def _items(given: Any) -> list[Any]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str) and not is_image(given)
    return list(given) if is_several else [given]
