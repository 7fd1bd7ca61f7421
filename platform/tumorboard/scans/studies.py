"""Gathering series into studies."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tumorboard.scans.series import DicomSeries


def dicom_studies(series: Iterable[DicomSeries]) -> list[list[DicomSeries]]:
    studies = defaultdict(list)
    for each in series:
        studies[each.patient_id, each.study_uid or each.files[0].parent].append(each)
    return list(studies.values())


def common_folder(series: Iterable[DicomSeries]) -> Path:
    return Path(os.path.commonpath([each.files[0].parent for each in series]))
