"""A bundle's stages run in this process, without Ray or PyTorch."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.members import Member, Opinion
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.stages import Fusion, Origin, Preprocess, Router, pool
from tumorboard.scans import Found, find_scans, read_scan
from tumorboard.scans.scan import Scan, ScanSource
from tumorboard.workers import ordered_map, usable_cores

Inputs = str | Path | Iterable[str | Path]


def share_cores(dimensions: int) -> tuple[int, int]:
    """(scans at once, threads for each). Volumes go one at a time to keep memory low."""
    return (usable_cores(), 1) if dimensions == 2 else (1, usable_cores())


def only_scan(found: Found, name: str) -> ScanSource:
    if found.problems:
        raise ScanError(found.problems[0][1])
    if not found.sources:
        raise ScanError(f"{name}: there is no scan in it. Give a picture, a volume or a series.")
    if len(found.sources) > 1:
        shown = ", ".join(source.name for source in found.sources[:4])
        raise ScanError(
            f"{name}: it holds {len(found.sources)} scans ({shown}), where one was expected. "
            "Give them one at a time."
        )
    return found.sources[0]


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.version = bundle.manifest.version
        self.panels = bundle.manifest.panels
        self.scans_at_once, threads = share_cores(self.panels[0].preprocessing.dimensions)
        self._preprocess = Preprocess(bundle)
        self._members = {
            member.name: Member.load(bundle, panel, member, threads)
            for panel in self.panels
            for member in panel.networks_for(panel.routing.weights)
        }
        self._router = Router(bundle)
        self.fusion = Fusion(bundle)

    def predict(self, scan: Inputs | Scan) -> Prediction:
        """Answer for one scan: a file, a folder or zip that holds one, or its sequences' files."""
        if isinstance(scan, Scan):
            return self.fusion(*self.consult(scan))
        paths = _paths(scan)
        with scratch_folder() as scratch:
            found = find_scans(paths, scratch, sequences=self._preprocess.sequences)
            return self.predict(read_scan(only_scan(found, ", ".join(map(str, paths[:4])))))

    def predict_many(self, inputs: Inputs) -> Iterator[Prediction | Failure]:
        """Answer for each scan in these files, folders and zips. A bad one stops no other."""
        with scratch_folder() as scratch:
            found = find_scans(_paths(inputs), scratch, sequences=self._preprocess.sequences)
            yield from (Failure(name, cause) for name, cause in found.problems)
            yield from ordered_map(self._attempt, found.sources, self.scans_at_once)

    def pool(self, slices: Sequence[Prediction], name: str = "pooled") -> Prediction:
        """One class for the slices of a patient or study."""
        if not slices:
            raise TumorboardError(f"{name}: there are no predictions to pool.")
        return pool(self.panels, name, slices)

    def consult(self, scan: Scan) -> tuple[Origin, dict[str, Opinion], dict[str, float]]:
        """Everything up to fusion: the opinions of the networks that matter, and the weights."""
        prepared = self._preprocess(scan)
        weights = self._router(prepared.descriptors)
        opinions = {
            name: member([prepared.images[member.task.name]])[0]
            for name, member in self._members.items()
            if name in weights
        }
        return prepared.origin, opinions, weights

    def _attempt(self, source: ScanSource) -> Prediction | Failure:
        try:
            return self.predict(read_scan(source))
        except ScanError as error:
            return Failure(source.name, str(error))


def _paths(inputs: Inputs) -> list[Path]:
    return [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
