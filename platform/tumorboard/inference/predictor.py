"""A bundle's stages run in this process, without Ray or PyTorch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.fusion import Fusion, FusionInput, pool
from tumorboard.inference.inputs import Paths, paths_of, read_input
from tumorboard.inference.members import Members, Outputs
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.preprocess import Prepared, Preprocess
from tumorboard.inference.preview import Preview
from tumorboard.inference.router import PredictOptions, Router
from tumorboard.inference.slices import plane_of, predict_slices
from tumorboard.inference.waves import run_waves
from tumorboard.scans import find_scans, read_scan
from tumorboard.scans.acquisition import Overrides
from tumorboard.scans.in_memory import Geometry
from tumorboard.scans.scan import ScanSource
from tumorboard.workers import ordered_map, usable_cores


def share_cores(dimensions: int, cores: int | None = None) -> tuple[int, int]:
    """(scans at once, threads for each). Volumes go one at a time to keep memory low."""
    cores = cores or usable_cores()
    return (cores, 1) if dimensions == 2 else (1, cores)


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
        first_wave = [name for panel in self.panels for name in panel.first_wave]
        list(ordered_map(self.members.__getitem__, first_wave, usable_cores()))

    def predict(
        self,
        scan: Any,
        *,
        all_members: bool = False,
        explain: bool = False,
        series: Overrides | None = None,
        spacing: ArrayLike | None = None,
        affine: ArrayLike | None = None,
        slices: bool | str = False,
    ) -> Prediction:
        """Answer for one scan: a file, a folder or zip that holds one, or its sequences' files.

        In memory, it may be a file's bytes, a PIL, nibabel or SimpleITK image, an array with its
        `spacing` or `affine`, or a dictionary of them by sequence.
        `series` gives DICOM series their sequences, as in `{"AX T1 POST": "t1", "7": "none"}`.
        With `slices`, true or a plane's name, a model of pictures runs through a volume.
        """
        plane = plane_of(slices, self.panels[0].preprocessing.dimensions)
        scan = read_input(scan, self.preprocess.sequences, series, Geometry(spacing, affine))
        if plane and len(scan.grid.shape) == 3:
            answer = predict_slices(self, scan, plane, all_members, explain)
        else:
            options = PredictOptions(all_members, explain)
            answer = self.fusion(self.run_members([(self.preprocess(scan), options)])[0])
        return replace(answer, preview=Preview.of(scan, answer.mask))

    def predict_many(
        self,
        inputs: Paths,
        *,
        all_members: bool = False,
        explain: bool = False,
        series: Overrides | None = None,
        slices: bool | str = False,
    ) -> Iterator[Prediction | Failure]:
        """Answer for each scan in these files, folders and zips. A bad one stops no other."""
        plane_of(slices, self.panels[0].preprocessing.dimensions)  # fails once, not for each scan

        def attempt(source: ScanSource) -> Prediction | Failure:
            try:
                return self.predict(
                    read_scan(source), all_members=all_members, explain=explain, slices=slices
                )
            except Exception as error:
                return Failure.of(source.name, error)

        with scratch_folder() as scratch:
            found = find_scans(paths_of(inputs), scratch, self.preprocess.sequences, series)
            yield from (Failure(name, cause) for name, cause in found.problems)
            yield from ordered_map(attempt, found.sources, self.scans_at_once)

    def pool(self, slices: Sequence[Prediction], name: str = "pooled") -> Prediction:
        """One class for the slices of a patient or study."""
        if not slices:
            raise TumorboardError(f"{name}: there are no predictions to pool.")
        return pool(self.panels, name, slices)

    def run_members(
        self, scans: Sequence[tuple[Prepared, PredictOptions]], known: Outputs | None = None
    ) -> list[FusionInput]:
        """Everything up to fusion, in batches. `known` has outputs for a lone scan."""
        return run_waves(
            self.bundle.manifest,
            scans,
            self.members.run,
            lambda inputs: [self.router(*one) for one in inputs],
            known,
        )
