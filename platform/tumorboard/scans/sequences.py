"""The names of channels and MR sequences, however a file, a data set or a scanner spells them."""

import re

GREY = ("grey",)
COLOUR = ("red", "green", "blue")

_ALIASES = {
    "t1": "t1 t1n t1w t1pre t1weighted t1native",
    "t1ce": "t1ce t1c t1gd t1gad t1post t1wce t1wgd t1wc t1contrast t1km cet1 cet1w",
    "t2": "t2 t2w t2weighted",
    "flair": "flair t2f t2flair t2wflair",
}
SEQUENCES = tuple(_ALIASES)
OTHER = "other"
"""A kind of image that is known to be none of those, such as SWI or a subtraction."""
_BY_ALIAS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


class NumberedChannels(tuple[str, ...]):
    """Channel names that a dataset.json gave to positions, so that their order means something."""

    __slots__ = ()


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def sequence_name(text: str) -> str | None:
    """The canonical name of the sequence that the whole text names, if it names one."""
    return _BY_ALIAS.get(re.sub(r"[^a-z0-9*]", "", text.lower()))
