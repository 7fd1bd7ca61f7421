"""A bundle's stages run in this process, without Ray or PyTorch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.fusion import Fusion, FusionInput, pool
from tumorboard.inference.members import MemberOutput, Members
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.preprocess import Prepared, Preprocess
from tumorboard.inference.router import PredictOptions, Router
from tumorboard.scans import Found, find_scans, read_scan
from tumorboard.scans.acquisition import Overrides
from tumorboard.scans.scan import Scan, ScanSource
from tumorboard.workers import ordered_map, usable_cores

Inputs = str | Path | Iterable[str | Path]


def share_cores(dimensions: int, cores: int | None = None) -> tuple[int, int]:
    """(scans at once, threads for each). Volumes go one at a time to keep memory low."""
    cores = cores or usable_cores()
    return (cores, 1) if dimensions == 2 else (1, cores)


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


class Predictor:
    def __init__(self, bundle: Bundle, exact: bool = False, cores: int | None = None) -> None:
        """With `exact`, every member runs in float32."""
        self.bundle = bundle
        self.version = bundle.manifest.version
        self.panels = bundle.manifest.panels
        self.scans_at_once, threads = share_cores(self.panels[0].preprocessing.dimensions, cores)
        self.preprocess = Preprocess(bundle)
        self.members = Members(bundle, threads, exact)
        self.router = Router(bundle)
        self.fusion = Fusion(bundle)
        self._first_wave = {name: p.task.name for p in self.panels for name in p.first_wave}
        list(ordered_map(self.members.__getitem__, self._first_wave, usable_cores()))

    def predict(
        self,
        scan: Inputs | Scan,
        *,
        all_members: bool = False,
        explain: bool = False,
        series: Overrides | None = None,
    ) -> Prediction:
        """Answer for one scan: a file, a folder or zip that holds one, or its sequences' files.

        `series` gives DICOM series their sequences, as in `{"AX T1 POST": "t1", "7": "none"}`.
        """
        if not isinstance(scan, Scan):
            paths = _paths(scan)
            with scratch_folder() as scratch:
                found = find_scans(paths, scratch, self.preprocess.sequences, series)
                scan = read_scan(only_scan(found, ", ".join(map(str, paths[:4]))))
        return self.fusion(
            self.run_members([(self.preprocess(scan), PredictOptions(all_members, explain))])[0]
        )

    def predict_many(
        self,
        inputs: Inputs,
        *,
        all_members: bool = False,
        explain: bool = False,
        series: Overrides | None = None,
    ) -> Iterator[Prediction | Failure]:
        """Answer for each scan in these files, folders and zips. A bad one stops no other."""

        def attempt(source: ScanSource) -> Prediction | Failure:
            try:
                return self.predict(read_scan(source), all_members=all_members, explain=explain)
            except Exception as error:
                return Failure.of(source.name, error)

        with scratch_folder() as scratch:
            found = find_scans(_paths(inputs), scratch, self.preprocess.sequences, series)
            yield from (Failure(name, cause) for name, cause in found.problems)
            yield from ordered_map(attempt, found.sources, self.scans_at_once)

    def pool(self, slices: Sequence[Prediction], name: str = "pooled") -> Prediction:
        """One class for the slices of a patient or study."""
        if not slices:
            raise TumorboardError(f"{name}: there are no predictions to pool.")
        return pool(self.panels, name, slices)

    def run_members(
        self,
        scans: Sequence[tuple[Prepared, PredictOptions]],
        known: Mapping[str, MemberOutput] | None = None,
        on_batch: Callable[[], None] = lambda: None,
    ) -> list[FusionInput]:
        """Everything up to fusion, in batches. `known` has outputs for a lone scan."""
        member_outputs = [dict(known or {}) for _ in scans]
        waiting: dict[str, list[tuple[int, np.ndarray]]] = defaultdict(list)

        def run_waiting() -> None:
            while waiting:
                name, batch = waiting.popitem()
                numbers, images = zip(*batch, strict=True)
                for number, member_output in zip(numbers, self.members[name](images), strict=True):
                    member_outputs[number][name] = member_output
                on_batch()

        for number, (prepared, _) in enumerate(scans):
            for name in self._first_wave.keys() - member_outputs[number].keys():
                waiting[name].append((number, prepared.images[self._first_wave[name]]))
        run_waiting()
        fusion_inputs = []
        for number, (prepared, options) in enumerate(scans):
            decisions = self.router(prepared.descriptors, member_outputs[number], options)
            for task, decision in decisions.items():
                for name in decision.further:
                    if decision.focus or name not in member_outputs[number]:
                        waiting[name].append((number, decision.part_of(prepared.images[task])))
            images = prepared.images if options.explain else None
            fusion_inputs.append(
                FusionInput(prepared.origin, member_outputs[number], decisions, images)
            )
        run_waiting()
        return fusion_inputs


def _paths(inputs: Inputs) -> list[Path]:
    return [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
