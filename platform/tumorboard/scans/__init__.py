"""Files to scans, and masks back to files. A format's library is imported when it is first met."""

from tumorboard.scans.archives import is_zip, unpack_zip
from tumorboard.scans.channels import Channels
from tumorboard.scans.failures import BlankScanError
from tumorboard.scans.files import (
    Listing,
    is_mask_name,
    list_files,
    natural_key,
    stem_of,
    suffix_of,
)
from tumorboard.scans.find import Found, find_scans, source_of
from tumorboard.scans.formats import SCAN_SUFFIXES, VOLUME_SUFFIXES
from tumorboard.scans.lesions import Lesions, measure_lesions
from tumorboard.scans.mask_files import encode_mask
from tumorboard.scans.masks import read_mask
from tumorboard.scans.read import read_annotations, read_scan
from tumorboard.scans.scan import Annotations, Grid, Part, Scan, ScanSource
from tumorboard.scans.sequence_files import FileGroup, group_sequence_files
from tumorboard.scans.sequences import COLOUR, GREY, SEQUENCES, NumberedChannels, sequence_name
from tumorboard.scans.series import DicomFiles, DicomSeries, group_dicom_series, is_dicom

__all__ = [
    "COLOUR",
    "GREY",
    "SCAN_SUFFIXES",
    "SEQUENCES",
    "VOLUME_SUFFIXES",
    "Annotations",
    "BlankScanError",
    "Channels",
    "DicomFiles",
    "DicomSeries",
    "FileGroup",
    "Found",
    "Grid",
    "Lesions",
    "Listing",
    "NumberedChannels",
    "Part",
    "Scan",
    "ScanSource",
    "encode_mask",
    "find_scans",
    "group_dicom_series",
    "group_sequence_files",
    "is_dicom",
    "is_mask_name",
    "is_zip",
    "list_files",
    "measure_lesions",
    "natural_key",
    "read_annotations",
    "read_mask",
    "read_scan",
    "sequence_name",
    "source_of",
    "stem_of",
    "suffix_of",
    "unpack_zip",
]
