"""Writing an RT Structure Set, on the source images."""

from collections.abc import Iterator, Mapping

import numpy as np
from highdicom import SOPClass
from pydicom import Dataset, uid

from tumorboard.errors import ScanError
from tumorboard.scans.formats.dicom_codes import coding_of
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.formats.dicom_result import as_label, series_tags, slice_sources, to_bytes
from tumorboard.scans.formats.dicom_seg_sources import dataset_of, source_images
from tumorboard.scans.geometry import LPS_TO_RAS, placement
from tumorboard.scans.polygons import outline
from tumorboard.scans.provenance import Provenance
from tumorboard.scans.scan import Grid

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def encode(
    mask: np.ndarray, grid: Grid, labels: Mapping[int, str], provenance: Provenance
) -> bytes:
    """One structure for each label, numbered as the SEG's segments are."""
    assert isinstance(grid.header, DicomHeader)
    shape, affine = placement(grid)
    if affine is None:
        raise ScanError("the scan has no position")
    images = source_images(grid.header, grid)
    first, sources = images[0], slice_sources(grid.header, images)
    # Implicit VR, highdicom's default, is needed: a long contour does not fit an explicit length.
    result = SOPClass(
        first.StudyInstanceUID,
        sop_class_uid=uid.RTStructureSetStorage,
        modality="RTSTRUCT",
        **series_tags("contours", provenance),
    )
    result.copy_patient_and_study_information(first)
    series = dataset_of(
        SeriesInstanceUID=first.SeriesInstanceUID,
        ContourImageSequence=[_reference(image, None) for image in images],
    )
    study = dataset_of(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = first.FrameOfReferenceUID
    result.update(
        dataset_of(
            OperatorsName="",
            FrameOfReferenceUID=frame,
            PositionReferenceIndicator="",
            StructureSetLabel="RESEARCH ONLY",
            StructureSetDate=result.InstanceCreationDate,
            StructureSetTime=result.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                dataset_of(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    for number, (value, name) in enumerate(labels.items(), 1):
        coding = coding_of(name, number - 1)
        result.StructureSetROISequence.append(
            dataset_of(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=as_label(name),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        drawn = dataset_of(ReferencedROINumber=number, ROIDisplayColor=list(coding.colour))
        if contours := list(_contours((mask == value).reshape(shape), affine, sources)):
            drawn.ContourSequence = contours
        result.ROIContourSequence.append(drawn)
        result.RTROIObservationsSequence.append(
            dataset_of(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIIdentificationCodeSequence=[coding.type],
                RTROIInterpretedType="",
                ROIInterpreter="",
            )
        )
    return to_bytes(result)


def _contours(
    region: np.ndarray, affine: np.ndarray, sources: list[tuple[Dataset, int | None]]
) -> Iterator[Dataset]:
    to_patient = (LPS_TO_RAS @ affine)[:3]
    for index in np.flatnonzero(region.any((0, 1))):
        for polygon in outline(region[..., index]):
            points = polygon @ to_patient[:, :2].T + to_patient[:, 2:] @ (index, 1)
            yield dataset_of(
                ContourImageSequence=[_reference(*sources[index])],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=[f"{value:.4f}" for value in points.ravel()],
            )


def _reference(image: Dataset, frame: int | None) -> Dataset:
    reference = dataset_of(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
    if frame:
        reference.ReferencedFrameNumber = frame
    return reference
