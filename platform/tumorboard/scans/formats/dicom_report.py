"""Writing a TID 1500 measurement report with highdicom."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from highdicom import sr
from highdicom.sr import CodedConcept

from tumorboard.scans.each_lesion import Lesion, Line
from tumorboard.scans.formats.dicom_codes import coding_of
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.formats.dicom_result import (
    SOFTWARE,
    as_label,
    series_tags,
    slice_sources,
    to_bytes,
)
from tumorboard.scans.formats.dicom_seg_sources import source_images
from tumorboard.scans.geometry import LPS_TO_RAS, placement
from tumorboard.scans.provenance import MANUFACTURER, Provenance, uid_of
from tumorboard.scans.scan import Grid

_SIZES = {
    "volume_ml": (("118565006", "SCT", "Volume"), ("ml", "UCUM", "milliliter")),
    "area_mm2": (("42798000", "SCT", "Area"), ("mm2", "UCUM", "square millimeter")),
    "long_axis_mm": (("103339001", "SCT", "Long axis"), ("mm", "UCUM", "millimeter")),
    "short_axis_mm": (("103340004", "SCT", "Short axis"), ("mm", "UCUM", "millimeter")),
}
_SIDES = {
    "left": ("7771000", "SCT", "Left"),
    "right": ("24028007", "SCT", "Right"),
    "both": ("51440002", "SCT", "Bilateral"),
}
_BRAIN, _ANATOMY = ("12738006", "SCT", "Brain"), ("91723000", "SCT", "Anatomical Structure")
_MOST_LESIONS = 10
Sizes = Mapping[str, Any]


@dataclass(frozen=True)
class ReportContent:
    comments: Sequence[str]
    regions: Mapping[str, Sizes]
    """Each with its `volume_ml` or `area_mm2`, as are `segments`."""
    lesions: Mapping[str, Sequence[Lesion]]
    segments: Mapping[int, Sizes]
    """By their numbers in the SEG."""


def encode(content: ReportContent, grid: Grid, seg: bytes | None, provenance: Provenance) -> bytes:
    writer = _GroupWriter(grid, provenance)
    evidence = list(writer.images)
    groups: list[Any] = [writer.comments(content.comments)]
    for region, sizes in content.regions.items():
        groups.append(writer.region(region, sizes))
        largest = content.lesions.get(region, ())[:_MOST_LESIONS]
        groups += (writer.lesion(region, lesion) for lesion in largest)
    if seg:
        evidence.append(segmentation := pydicom.dcmread(io.BytesIO(seg), stop_before_pixels=True))
        groups += writer.segments(segmentation, content.segments)
    device = sr.DeviceObserverIdentifyingAttributes(uid_of(SOFTWARE), MANUFACTURER)
    observer = sr.ObserverContext(CodedConcept("121007", "DCM", "Device"), device)
    report = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer),
        CodedConcept("363679005", "SCT", "Imaging procedure"),
        groups,
        title=CodedConcept("126000", "DCM", "Imaging Measurement Report"),
    )
    tags = series_tags("report", provenance)
    return to_bytes(sr.Comprehensive3DSR(evidence, report[0], is_complete=True, **tags))


class _GroupWriter:
    def __init__(self, grid: Grid, provenance: Provenance) -> None:
        self._grid, self._stored, self._provenance = grid, grid.stored or grid, provenance
        header = self._stored.header
        assert isinstance(header, DicomHeader)
        self.images = source_images(header, self._stored)
        self._sources = slice_sources(header, self.images)

    def comments(self, texts: Sequence[str]) -> sr.MeasurementsAndQualitativeEvaluations:
        group = self._group("Summary")
        name = CodedConcept("121106", "DCM", "Comment")
        for text in texts:
            plain = "".join(letter if letter.isprintable() else " " for letter in text)
            group[0].ContentSequence.append(sr.TextContentItem(name, plain, "CONTAINS"))
        return group

    def region(self, name: str, sizes: Sizes) -> sr.MeasurementsAndQualitativeEvaluations:
        return self._group(
            f"{name}, in all", finding_type=coding_of(name).type, measurements=self._sizes(sizes)
        )

    def lesion(self, region: str, lesion: Lesion) -> sr.MeasurementsAndQualitativeEvaluations:
        site = CodedConcept(*(_BRAIN if self.images[0].Modality == "MR" else _ANATOMY))
        side = lesion.side and [sr.FindingSite(site, CodedConcept(*_SIDES[lesion.side]))]
        return self._group(
            f"{region}, lesion {lesion.number}",
            finding_type=coding_of(region).type,
            finding_sites=side,
            measurements=self._sizes(lesion.model_dump()),
        )

    def segments(
        self, seg: pydicom.Dataset, sizes: Mapping[int, Sizes]
    ) -> Iterator[sr.VolumetricROIMeasurementsAndQualitativeEvaluations]:
        series = sr.SourceSeriesForSegmentation(self.images[0].SeriesInstanceUID)
        for number, own in sizes.items():
            segment = seg.SegmentSequence[number - 1]
            yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
                referenced_segment=sr.ReferencedSegment(
                    seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=series
                ),
                finding_type=coding_of(segment.SegmentLabel).type,
                measurements=self._sizes(own),
            )

    def _group(self, name: str, **content: Any) -> sr.MeasurementsAndQualitativeEvaluations:
        tracking = sr.TrackingIdentifier(self._provenance.uid(f"group {name}"), as_label(name))
        return sr.MeasurementsAndQualitativeEvaluations(tracking, **content)

    def _sizes(self, sizes: Sizes) -> list[sr.Measurement]:
        return [
            sr.Measurement(
                CodedConcept(*name),
                round(float(sizes[key]), 3),
                CodedConcept(*unit),
                referenced_coordinates=ends and [self._line(ends)],
            )
            for key, (name, unit) in _SIZES.items()
            if sizes.get(key) is not None
            for ends in [sizes.get(key.replace("_mm", "_ends")) if "axis" in key else None]
        ]

    def _line(self, ends: Line) -> sr.CoordinatesForMeasurement | sr.CoordinatesForMeasurement3D:
        """On its source image where it lies in one, as more viewers can draw that."""
        if len(self._grid.shape) == 2:
            indices = np.column_stack([np.array(ends)[:, ::-1], [0, 0]])
        else:
            world = np.array(placement(self._grid)[1]) @ np.column_stack([ends, [1, 1]]).T
            indices = np.linalg.solve(np.array(placement(self._stored)[1]), world)[:3].T
            if np.abs(indices[:, 2] - round(indices[0, 2])).max() > 0.01:
                frame = self.images[0].FrameOfReferenceUID
                return sr.CoordinatesForMeasurement3D("POLYLINE", (LPS_TO_RAS @ world)[:3].T, frame)
        image, number = self._sources[round(indices[0, 2])]
        source = sr.SourceImageForRegion(
            image.SOPClassUID, image.SOPInstanceUID, [number] if number else None
        )
        # DICOM counts from a pixel's corner.
        return sr.CoordinatesForMeasurement("POLYLINE", indices[:, :2] + 0.5, source)
