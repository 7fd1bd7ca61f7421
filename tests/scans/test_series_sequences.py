"""Which sequence a DICOM series holds: its words, its tags, and the user's say."""

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scans.scan_files import BRIGHT, phantom, write_dicom_series, write_enhanced_dicom
from tumorboard.errors import ScanError
from tumorboard.scans import SEQUENCES, Channels, find_scans, group_dicom_series, read_scan
from tumorboard.scans.acquisition import Acquisition, parse_overrides, sequence_of

WORDS = {
    "t1": "AX T1 POST-OP|T1 ohne KM|T1 sans gado|sT1W_3D_TFE|T1 pre contrast|Sag T1 FLAIR|T1 W/O|"
    "t1_fl3d_tra|T1 FFE|T1 -C|AX T1 post fossa|T1 non-contrast|T1 nativ|MPRAGE_S2|T1 FOV 24cm",
    "t1ce": "PRE-OP T1 POST GAD|Ax T1 pre-op +C|T1 AX POST NO FS|AX T1 W/C|AX T1 +C|T1+C|T1 C+|"
    "t1_mprage_sag_KM|T1 w/o FS with contrast|POST-OP T1 POST|3D BRAVO postcontrast|T1Gd",
    "t2": "eT2W_TSE|t2_tse|AX T2 POST|Ax T2 PROPELLER|t2_spc_sag_p2_iso|T2 FS",
    "flair": "t2_tirm_tra_dark-fluid|AX T2 FLAIR +C|t2_spc_da-fl_sag|3D_FLAIR",
    "other": "t2_swi_tra_p2|t2_fl2d_tra_hemo|Ax T2 GRE|T2_FFE|T2*|AX T2* GRE|T2 star|T1 POST SUB|"
    "T1 map|T2 STIR|DWI",
    None: "T12 spine|",
}


@pytest.mark.parametrize(
    ("description", "expected"), [(one, name) for name in WORDS for one in WORDS[name].split("|")]
)
def test_descriptions(description, expected):
    assert sequence_of(description, Acquisition()) == expected


@given(st.text())
def test_any_description_gives_a_sequence_or_none(description):
    assert sequence_of(description, Acquisition()) in (*SEQUENCES, "other", None)


def timing(technique, echo, repetition, inversion=None):
    tags = {"EchoTime": echo, "RepetitionTime": repetition, "InversionTime": inversion}
    return tags | {"ScanningSequence": technique.split()}


@pytest.mark.parametrize(
    ("description", "tags", "expected"),
    [
        ("AX T2", timing("GR", 20, 640), "other"),
        ("AX T2", timing("SE IR", 120, 9000, 2500), "flair"),
        ("AX PD/T2", timing("SE", 12, 3000), "other"),
        ("AX T2", {"ImageType": ["ORIGINAL", "PRIMARY", "DIFFUSION"]}, "other"),
        ("AX FLAIR", timing("SE IR", 20, 2000, 860), "t1"),
        ("AX FLAIR", timing("SE", 120, 9000), "flair"),
        ("T1 FLAIR", timing("SE", 20, 2000), "t1"),
        ("", timing("SE", 100, 4000), "t2"),
        ("", timing("GR IR", 3, 2300, 900), "t1"),
        ("", timing("SE", 10, 500) | {"ContrastBolusAgent": "Dotarem"}, "t1ce"),
        ("", timing("GR", 3.5, 22), None),
        ("AX T1", {"ContrastBolusAgent": "NONE"}, "t1"),
        ("AX T1 PRE", {"ContrastBolusAgent": "Dotarem"}, "t1"),
        ("T1 pre and post", {"ContrastBolusAgent": "Dotarem"}, "t1ce"),
        ("T1 W/WO", {"ContrastBolusVolume": 12}, "t1ce"),
    ],
)
def test_tags(tmp_path, description, tags, expected):
    write_dicom_series(tmp_path, phantom((6, 8, 2)), SeriesDescription=description, **tags)
    assert [one.sequence for one in group_dicom_series(tmp_path.iterdir()).series] == [expected]


def test_enhanced_mr_has_its_timing_in_functional_groups(tmp_path):
    dataset = pydicom.dcmread(path := write_enhanced_dicom(tmp_path / "e.dcm", phantom()))
    echo, repetition = pydicom.Dataset(), pydicom.Dataset()
    echo.EffectiveEchoTime, repetition.RepetitionTime = 100.0, 4000
    dataset.PerFrameFunctionalGroupsSequence[0].MREchoSequence = [echo]
    dataset.SharedFunctionalGroupsSequence[0].MRTimingAndRelatedParametersSequence = [repetition]
    dataset.save_as(path)
    assert group_dicom_series([path]).series[0].sequence == "t2"


@pytest.fixture
def study(tmp_path):
    series = [
        ("AX T1", {}),
        ("AX T1", {"ContrastBolusAgent": "Gadovist"}),
        ("t2_swi_tra_p2", {}),
        ("eT2W_TSE", {}),
        ("FLAIR", {}),
        ("extra", timing("SE", 100, 4000)),
    ]
    for number, (description, tags) in enumerate(series, 1):
        tags |= {"StudyInstanceUID": "1.2", "SeriesDescription": description}
        write_dicom_series(tmp_path / str(number), phantom() + number, SeriesNumber=number, **tags)
    return tmp_path


@pytest.mark.parametrize(
    ("overrides", "numbers"),
    [
        ([], [1, 2, 4, 5]),
        (["1=T1c", "2=t1"], [2, 1, 4, 5]),
        (["T2_SWI_tra_p2=t2"], [1, 2, 3, 5]),
        (["eT2W_TSE=none"], [1, 2, 6, 5]),
    ],
)
def test_a_studys_series_are_bound_as_the_user_says_or_else_as_they_do(study, overrides, numbers):
    found = find_scans([study], study, SEQUENCES, parse_overrides(overrides))
    (scan,) = (read_scan(one) for one in found.sources if len(one.parts) > 1)
    bound = dict(zip(scan.channels, scan.array[:, 0, 0, 0] - BRIGHT, strict=True))
    assert bound == dict(zip(SEQUENCES, numbers, strict=True))


def test_a_model_of_t2_alone_takes_the_t2_and_never_the_swi_beside_it(study):
    (t2,) = map(read_scan, find_scans([study], study, ["t2"]).sources)
    assert Channels(names=("t2",)).bind(t2)[0, 0, 0, 0] == BRIGHT + 4
    swi = read_scan(find_scans([study], study, ["t2"], {"4": "none", "6": "none"}).sources[2])
    with pytest.raises(ScanError, match="lacks t2"):
        Channels(names=("t2",)).bind(swi)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("AX T3=t2", "No DICOM series .* 'ax t3'"), ("1=t3", "t1, t1ce"), ("t1", "=")],
)
def test_an_override_that_would_do_nothing_is_refused(study, text, cause):
    with pytest.raises(ScanError, match=cause):
        find_scans([study], study, SEQUENCES, parse_overrides([text]))
