"""What a folder's name alone says about what it holds."""

import re
from collections.abc import Collection

from tumorboard.datasets.names import class_key, is_healthy

IMAGE_FOLDER = re.compile(r"images?|imgs?|scans|volumes", re.IGNORECASE)
MASK_FOLDER = re.compile(
    r"masks?|labels?|segs?|segmentations?|annotations?|gt|ground[ _-]?truth", re.IGNORECASE
)
TASK_FOLDER = re.compile(
    r"(.*[ _-])?(classification|segmentation|detection|annotated|labell?ed)"
    r"([ _-]?(task|data|set|dataset|images))?",
    re.IGNORECASE,
)
UNLABELLED_FOLDER = re.compile(
    r"results|(.*[ _-])?(pred(ict(ed|ions?)?|s)?|inference|"
    r"(un|(not?|without)[ _-]?)(label(s|l?ed)?|annotated|sorted))"
    r"([ _-]?(data|set|dataset|images|scans))?",
    re.IGNORECASE,
)
_ID = re.compile(
    r".*\d\d.*|([a-z]|pt|pat|case|sub|subj|id)?[ _-]?\d|(patient|subject|case[_-]|sub-)(?!s$).+"
    r"|.*\w\^\w.*",  # DICOM writes a person's name as FAMILY^GIVEN.
    re.IGNORECASE,
)
# Stems, so that most European spellings fit.
_CLASS_STEM = re.compile(
    r"tumou?r|tumeur|gli[oó]|mening|pituit|h[iy]po[fp]|cancer|carcin|metasta|adenom|c[iy]tom|"
    r"blastom|lymphom|sarcom|schwann|neur[io]|ependym|lesion|cyst|edema|benign|malign|normal|"
    r"health|control|disease|stroke|infarct|isch|ha?emorrh|sclero|dement|alzheim|impair|covid|"
    r"pneumo|opacit|positiv|negativ|mutant|mutat|wild|methyl|grade|class|type|stage|categor|"
    r"axial|coronal|sagit|flair|瘤|癌|腫|종양|опухол|глиом"
)
_CLASS_WORD = re.compile(
    r"yes|pos|other|sick|low|high|mild|moderate|severe|[hl]gg|gbm|mets?|idh|mgmt|who|mci|"
    r"i{1,3}|iv|t[12].{0,2}|dwi|adc"
)


def looks_like_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def mostly_ids(names: Collection[str]) -> bool:
    return 2 * sum(map(looks_like_id, names)) > len(names)


def looks_like_class(name: str) -> bool:
    """Whether it has a word that diagnoses, grades or kinds of scan are named with."""
    words = re.split(r"[\W_]+", name.casefold())
    return bool(
        is_healthy(name)
        or _CLASS_STEM.search(class_key(name))
        or any(map(_CLASS_WORD.fullmatch, words))
    )


def some_of(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (", ..." if len(names) > 3 else "")
