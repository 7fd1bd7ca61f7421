"""An audit, for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tumorboard.datasets.audited import Audit
from tumorboard.datasets.mask_scheme import MaskScheme

_MOST_ITEMS = 15
_MOST_ITEMS_IN_BRIEF = 3
_SEE_ALL = "`tumorboard audit DATA --json` lists them all"


def print_audit(audit: Audit, console: Console, brief: bool = False) -> None:
    """`brief` leaves out sizes and the lists of copies, and shortens the rest."""
    most = _MOST_ITEMS_IN_BRIEF if brief else _MOST_ITEMS
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold", no_wrap=True)
    summary.add_column(overflow="fold")
    for heading, value in audit_summary(audit, brief):
        summary.add_row(heading, _plain(value))
    console.print(summary)

    _print_list(console, "Problems (left out)", [str(p) for p in audit.problems], most)
    if not brief:
        conflicts = [
            f"{_some(each.cases, 4)}: "
            + (f"labelled {' and '.join(each.labels)}" if len(each.labels) > 1 else "masks differ")
            for each in audit.conflicts
        ]
        _print_list(console, "Copies whose labels conflict", conflicts, most)
        _print_list(console, "Leaked test cases", audit.leaks, most)
        _print_list(console, "Copies", [_some(each.cases, 4) for each in audit.duplicates], 5)
    _print_list(console, "Notes", audit.notes, most)
    if not brief:
        _print_list(console, "Faults that rule out training and scoring", audit.objections, most)


def audit_summary(audit: Audit, brief: bool) -> Iterator[tuple[str, str]]:
    kind = "volumes" if audit.dimensions == 3 else "slices"
    yield "Layout", f"{audit.layout}; task: {audit.task}"
    yield "Cases", f"{len(audit.cases):,} {kind} ({audit.distinct_files:,} distinct files)"
    if audit.by_patient:
        joined = f", in {audit.groups:,} groups" if audit.groups != audit.patients else ""
        yield "Patients", f"{audit.patients:,}{joined}"
    else:
        known = f"{audit.patients:,}, but some cases have no id" if audit.patients else "no ids"
        yield "Patients", f"{known}: {audit.groups:,} groups by likeness; scores are not by patient"
    if audit.classes:
        counts = [
            f"{label}{':' * label[-1:].isdigit()} {count:,}"
            for label, count in audit.class_counts.items()
        ]
        yield "Classes", _some(counts, 8 if brief else 50)
    if audit.mask_scheme is not None:
        yield "Masks", f"{audit.mask_scheme.name}: {_some(list(audit.mask_scheme.regions), 12)}"
        yield from _labels(audit, audit.mask_scheme)
    if audit.part_counts:
        yield "Split", ", ".join(f"{part} {count:,}" for part, count in audit.part_counts.items())
    if not brief:
        yield "Channels", ", ".join(audit.channels.names)
        yield "Size", _range(audit.sizes)
        yield "Spacing (mm)", _range(audit.spacings)
        yield "Skipped files", f"{audit.skipped:,}"
    if audit.duplicates:
        exact = sum(each.exact for each in audit.duplicates)
        yield (
            "Copies",
            f"{exact:,} exact and {len(audit.duplicates) - exact:,} near sets, "
            f"{len(audit.conflicts):,} with conflicting labels",
        )
    if audit.leaks:
        yield "Leaks", f"{len(audit.leaks):,} test cases were seen in training, and will not count"


def _labels(audit: Audit, scheme: MaskScheme) -> Iterator[tuple[str, str]]:
    if scheme.overlapping:
        parts = {n: " + ".join(scheme.labels[v] for v in own) for n, own in scheme.regions.items()}
        yield "Regions", _some([f"{n} = {own}" for n, own in parts.items() if own != n], 12)
    for at, mapping in enumerate(audit.label_mappings if scheme.named else ()):
        labels = [old if old == new else f"{old} = {new}" for old, new in mapping.labels]
        source = f"{mapping.source}, {mapping.masks:,} read as {mapping.scheme}"
        yield "" if at else "Labels", f"{source}: {_some(labels, 12)}"
    if audit.partly_labelled:
        yield "Ignored", f"parts of {audit.partly_labelled:,} masks, in the loss and the scores"


def _range(spread: dict[str, list[float]] | None) -> str:
    if spread is None:
        return "not stated"
    low, middle, high = (
        " x ".join(f"{value:.4g}" for value in spread[key]) for key in ("min", "median", "max")
    )
    return middle if low == high else f"{middle} (from {low} to {high})"


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _print_list(console: Console, heading: str, lines: Sequence[str], most: int) -> None:
    if not lines:
        return
    console.print(Text(f"\n{heading}: {len(lines):,}", style="bold"))
    for line in lines[:most]:
        console.print(_plain(f"  {line}"), soft_wrap=True)
    if len(lines) > most:
        console.print(Text(f"  and {len(lines) - most:,} more; {_SEE_ALL}", style="dim"))


def _plain(text: str) -> Text:
    """Names come from users' files: neither markup nor terminal codes in them may take effect."""
    return Text("".join(each if each.isprintable() else " " for each in text))
