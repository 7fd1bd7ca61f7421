"""Finds a data set's cases, reads each once, and says what is wrong with them."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tumorboard.datasets.audited import Audit, AuditedCase, Duplicates
from tumorboard.datasets.case import Case
from tumorboard.datasets.clinical import clinical_table, collect_beside, join
from tumorboard.datasets.consistency import (
    agree_on_channels,
    agree_on_dimensions,
    agree_on_drawn_slices,
    agree_on_sequences,
)
from tumorboard.datasets.duplicates import find_links
from tumorboard.datasets.groups import group_cases
from tumorboard.datasets.inspection import Inspected, inspect_cases
from tumorboard.datasets.labelling import agree_on_labels
from tumorboard.datasets.layouts import collect_cases
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.mask_reading import MaskReading
from tumorboard.datasets.mask_scheme import BINARY, EACH_VALUE, MaskScheme, check_scheme_name
from tumorboard.datasets.names import class_spellings
from tumorboard.datasets.options import DataOptions
from tumorboard.datasets.problems import DataProblem
from tumorboard.datasets.tree import Tree, open_tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import natural_key
from tumorboard.workers import Executor

__all__ = ["Audit", "AuditedCase", "DataProblem", "Duplicates", "audit_data"]

_DEFAULTS = DataOptions()


def audit_data(
    data: Path,
    scratch: Path,
    options: DataOptions = _DEFAULTS,
    progress: Callable[[int, int], None] | None = None,
    executor: Executor | None = None,
) -> Audit:
    """Audits a folder, a table or a zip. A zip is unpacked under `scratch`, and stays there.

    `progress` is called with the number of cases read so far and the total.
    """
    check_scheme_name(options.label_scheme)
    tree = open_tree(Path(data), Path(scratch))
    if clinical := clinical_table(tree, options):
        layout, collected = collect_beside(tree, clinical, options)
    else:
        layout, collected = collect_cases(tree, options.layout)
    skipped = _count_skipped(tree, collected)
    if options.patient_pattern is not None:
        _take_patients_from_paths(collected, tree, options.patient_pattern)
    if clinical:
        join(tree, clinical, collected, options)

    listed = [
        case.reading(trust_voxel_order=options.trust_voxel_order)
        for case in _uniquely_named(collected.cases)
    ]
    found, problems = inspect_cases(listed, tree.name_of, progress, executor)
    problems += collected.problems
    dimensions, found = agree_on_dimensions(found, problems)
    channels, found = agree_on_channels(found, problems)
    objections: list[str] = []
    if options.check_sequences:
        found = agree_on_sequences(found, problems, objections)
    labelling, found = agree_on_labels(found, problems, layout, options, collected.scheme)
    found = agree_on_drawn_slices(found, problems, objections, options.undrawn_slices)
    problems = sorted(set(problems), key=lambda problem: (natural_key(problem.file), problem))
    if not found:
        raise TumorboardError(_nothing_usable(data, layout, tree, problems))

    links = find_links([each.appearance for each in found])
    grouping = group_cases([each.case for each in found], links)
    spellings = class_spellings(
        (each.case.label for each in found if each.case.label and each.case.part != "test"),
        (each.case.label for each in found if each.case.label and each.case.part == "test"),
    )
    scheme = labelling.scheme if any(each.mask for each in found) else None
    partly_labelled = sum(
        bool(each.mask and (each.mask.has_ignored or each.case.mask_reading.sparse))
        for each in found
    )
    meaning = _meaning(scheme, partly_labelled > 0)
    cases = [
        _audited(each, group, leaked, spellings, meaning)
        for each, group, leaked in zip(found, grouping.group, grouping.leaked, strict=True)
    ]
    return Audit(
        layout=layout,
        cases=cases,
        classes=tuple(sorted(set(spellings.values()))),
        mask_scheme=scheme,
        channels=channels,
        dimensions=dimensions,
        problems=problems,
        skipped=skipped,
        distinct_files=len({each.file_digest for each in found}),
        duplicates=[_duplicates([found[at] for at in s], spellings) for s in grouping.copy_sets],
        notes=collected.notes + _notes(found, spellings),
        fingerprint=_fingerprint(found, spellings, meaning),
        label_mappings=labelling.mappings,
        partly_labelled=partly_labelled,
        objections=tuple(objections),
    )


def _count_skipped(tree: Tree, collected: Collected) -> int:
    if tree.table is not None:
        return 0  # The table's folder may hold anything.
    used = collected.accounted | {case.mask for case in collected.cases}
    used |= {file for case in collected.cases for part in case.source.parts for file in part.files}
    return len(tree.listing.skipped) + sum(file not in used for file in tree.listing.files)


def _take_patients_from_paths(collected: Collected, tree: Tree, pattern: str) -> None:
    compiled = re.compile(pattern)
    cases = []
    for case in collected.cases:
        match = compiled.search(case.name) or compiled.search("/".join([*tree.wrappers, case.name]))
        if match and (patient := match["patient" if "patient" in compiled.groupindex else 1]):
            # Folders with names such as "alice" were taken for classes.
            label = None if case.label == patient and case.mask else case.label
            cases.append(replace(case, patient=patient, label=label))
        else:
            cause = f"its path does not match the patient pattern '{pattern}'"
            collected.complain(case.name, "patient", cause, "Change reading.patient_pattern.")
    collected.cases = cases
    collected.notes = [note for note in collected.notes if "reading.patient_pattern" not in note]


def _uniquely_named(cases: list[Case]) -> list[Case]:
    """In natural order. A scan that is listed again gets a number, and is reported as a copy."""
    seen: Counter[str] = Counter()
    named = []
    for case in sorted(
        cases, key=lambda c: (natural_key(c.name), c.part == "test", c.part or "", c.label or "")
    ):
        seen[case.name] += 1
        repeat = seen[case.name]
        named.append(case if repeat == 1 else replace(case, name=f"{case.name} ({repeat})"))
    return named


def _nothing_usable(data: Path, layout: str, tree: Tree, problems: list[DataProblem]) -> str:
    headline = f"{data}: there are no usable cases in the '{layout}' layout."
    if not problems:
        return f"{headline} Found {'a table with no rows' if tree.table else tree.describe()}."
    more = [f"... and {len(problems) - 10} more."] if len(problems) > 10 else []
    return "\n  ".join([headline, *map(str, problems[:10]), *more])


def _audited(
    found: Inspected, group: int, leaked: bool, spellings: dict[str, str], meaning: bytes
) -> AuditedCase:
    typed_label = found.case.label
    return AuditedCase(
        case=replace(found.case, label=spellings[typed_label] if typed_label else None),
        group=group,
        leaked=leaked,
        shape=found.shape,
        spacing=found.spacing,
        extent=found.extent,
        modality=found.modality,
        intensity_range=found.intensity_range,
        signature=found.signature,
        typed_label=typed_label,
        copy_signatures=found.appearance.copy_signatures,
        digest=_digest(found, meaning),
        marked=not found.mask.values.empty if found.mask else None,
        has_skull=found.has_skull,
    )


def _meaning(scheme: MaskScheme | None, ignoring: bool) -> bytes:
    """What every case's truth rests on. Nothing, where the masks' values speak for themselves."""
    plain = scheme in (None, BINARY) or (
        scheme and scheme.name == EACH_VALUE and 255 not in scheme.labels
    )
    return b"" if plain and not ignoring else repr((scheme, ignoring)).encode()


def _truth_digest(found: Inspected, meaning: bytes) -> bytes:
    digest, reading = found.mask_digest + meaning, found.case.mask_reading
    if reading != MaskReading():
        digest += repr(reading).encode()
    # A mask's own digest takes 255 as 1, which only a binary scheme does too.
    if meaning and found.mask:
        digest += repr(sorted(found.mask.values.values)).encode()
    return digest


def _digest(found: Inspected, meaning: bytes) -> bytes:
    facts = repr(
        (tuple(found.channels), found.spacing, found.modality, found.case.lesion_free)
    ).encode()
    return hashlib.sha256(facts + found.pixel_digest + _truth_digest(found, meaning)).digest()


def _outlines(found: Inspected, renumbered: bool) -> object:
    """Equal for equal masks. Those that are numbered differently are compared by their sizes."""
    if not (renumbered and found.mask):
        return found.mask_digest
    new, sizes = dict(found.case.mask_reading.renumbering), Counter[int]()
    for value in found.mask.values.values:
        measures = found.mask.measures.get(value)
        sizes[new.get(value, value)] += measures.voxels if measures else 1
    return frozenset(sizes.items())


def _duplicates(copies: list[Inspected], spellings: dict[str, str]) -> Duplicates:
    renumbered = len({each.case.mask_reading.renumbering for each in copies if each.mask}) > 1
    masked = {(each.pixel_digest, _outlines(each, renumbered)) for each in copies if each.mask}
    # Masks can be compared pixel by pixel only between exact copies.
    masks_differ = len(masked) > len({pixels for pixels, _ in masked})
    # Within one patient, near copies may be adjacent slices, between which a lesion can end.
    if copies[0].case.patient is None or len({each.case.patient for each in copies}) > 1:
        masks_differ |= len({each.mask.values.empty for each in copies if each.mask}) > 1
    return Duplicates(
        cases=tuple(each.case.name for each in copies),
        exact=len({each.pixel_digest for each in copies}) == 1,
        labels=tuple(sorted({spellings[each.case.label] for each in copies if each.case.label})),
        masks_differ=masks_differ,
    )


def _notes(found: list[Inspected], spellings: dict[str, str]) -> list[str]:
    notes = []
    for spelling in sorted(set(spellings.values())):
        typed = sorted(label for label, chosen in spellings.items() if chosen == spelling)
        if len(typed) > 1:
            notes.append(f"{', '.join(map(repr, typed))} are taken as one class, '{spelling}'.")
    if repaired := [each for each in found if each.repairs]:
        first = repaired[0]
        notes.append(
            f"{len(repaired)} scan(s) were repaired. {first.case.name}: {first.repairs[0]}"
        )
    if trusted := [each.mask.name for each in found if each.mask and each.mask.by_voxel_order]:
        notes.append(f"{len(trusted)} mask(s) were placed by voxel order, such as '{trusted[0]}'.")
    for field, lacks in (("patient", "patient id"), ("label", "label"), ("mask", "mask")):
        without = [each.case.name for each in found if getattr(each.case, field) is None]
        if 0 < len(without) < len(found):
            notes.append(f"{len(without)} case(s) have no {lacks}, such as '{without[0]}'.")
    return notes


def _fingerprint(found: list[Inspected], spellings: dict[str, str], meaning: bytes) -> str:
    digest = hashlib.sha256()
    for each in found:
        case = each.case
        facts = (case.name, spellings.get(case.label or ""), case.patient, case.part)
        digest.update(repr((facts, tuple(each.channels), each.spacing)).encode())
        digest.update(each.pixel_digest + _truth_digest(each, meaning))
    return digest.hexdigest()
