"""Divides audited cases into training, validation and test parts; no group crosses a split."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorboard.datasets.audited import Audit, AuditedCase
from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.names import class_spellings
from tumorboard.datasets.options import SplitOptions
from tumorboard.datasets.split_file import LEAKED, read_split_file
from tumorboard.datasets.stratify import hold_out
from tumorboard.datasets.table import as_spreadsheet_text
from tumorboard.errors import TumorboardError

_FEWEST_GROUPS = 3


@dataclass(frozen=True)
class Split:
    train: list[AuditedCase]
    validation: list[AuditedCase]
    test: list[AuditedCase]
    leaked: list[AuditedCase]
    """Supplied test cases that share a group with a training or validation case."""
    notes: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Writes a table that `SplitOptions.file` reads back to the same split."""
        parts = {
            "train": self.train,
            "validation": self.validation,
            "test": self.test,
            LEAKED: self.leaked,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        # The byte-order mark makes Excel read accents correctly.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["case", "patient", "split"])
            for part, cases in parts.items():
                for audited in cases:
                    row = (audited.case.name, audited.case.patient or "", part)
                    writer.writerow(map(as_spreadsheet_text, row))


def split_cases(audit: Audit, options: SplitOptions, seed: int) -> Split:
    notes: list[str] = []
    if options.file is None:
        supplied = {c.case.name: c.case.part or "train" for c in audit.cases}
    else:
        supplied, notes = read_split_file(options.file, [c.case for c in audit.cases])
    train, validation, test = (
        [c for c in audit.cases if supplied.get(c.case.name) == part]
        for part in ("train", "validation", "test")
    )
    if not train:
        raise TumorboardError(
            "The supplied split has no training cases. Put some in 'train', or remove the split."
        )

    related = "share a patient or a copy with" if audit.patients else "are copies of"
    trained = _groups(train)
    if moved := [c for c in validation if c.group in trained]:
        notes.append(
            f"{len(moved)} supplied validation case(s) {related} training cases, "
            "and were moved to training."
        )
        validation = [c for c in validation if c.group not in trained]
        train = _in_audit_order(audit, train + moved)

    wanted: dict[SplitPart, float] = {"validation": options.validation}
    if options.file is None:
        wanted["test"] = options.test
    given = {"validation": validation, "test": test}
    shares = {part: share for part, share in wanted.items() if share and not given[part]}
    part_of_group: dict[int, SplitPart] = {}
    if shares and len(trained) < _FEWEST_GROUPS:
        notes.append(
            f"The training cases are of only {len(trained)} distinct "
            f"{'patient(s) or ' if audit.patients else ''}scan(s), too "
            f"few to hold any out: there is no {' or '.join(shares)} part."
        )
    elif shares:
        part_of_group = hold_out(train, shares, seed)
    if options.file is None:
        supplied_parts = {part: share for part, share in wanted.items() if share and given[part]}
        left = [c for c in train if c.group not in part_of_group]
        part_of_group |= _extend_to_all_classes(audit, left, supplied_parts, seed, notes)
    drawn_test = [c for c in train if part_of_group.get(c.group) == "test"]
    validation += [c for c in train if part_of_group.get(c.group) == "validation"]
    train = [c for c in train if c.group not in part_of_group]

    seen = _groups(train + validation)
    leaked = [replace(c, leaked=True) for c in test if c.group in seen]
    if leaked:
        notes.append(
            f"{len(leaked)} of {len(test)} supplied test case(s) {related} "
            "training or validation cases, and do not count toward the test score."
        )
    test = [replace(c, leaked=False) for c in test if c.group not in seen] + drawn_test
    validation, test = _in_audit_order(audit, validation), _in_audit_order(audit, test)

    unit = "patient" if audit.by_patient else "group of near-identical scans"
    split = _respelled(Split(train, validation, test, leaked, notes))
    notes += _class_notes(split, unit)
    return split


def _extend_to_all_classes(
    audit: Audit,
    train: list[AuditedCase],
    shares: dict[SplitPart, float],
    seed: int,
    notes: list[str],
) -> dict[int, SplitPart]:
    """More groups to hold out, where a split is of the outlined pictures and has no healthy one."""
    assigned = [c for c in audit.cases if c.case.part]
    # Test labels have no say in what is learned from.
    missing = _labels(train) - _labels([c for c in assigned if c.case.part != "test"])
    # If a split names only what is held out, the rest is meant for training.
    if not (shares and missing and "train" in audit.part_counts):
        return {}
    # Supplied training cases stay so, unless copies have undone most of the supplied split.
    held, trained = [c for c in assigned if c.case.part != "train"], _groups(train)
    undone = 2 * sum(c.group in trained for c in held) > len(held)
    fixed = set() if undone else _groups(assigned)
    notes.append(
        f"The supplied split leaves out the class '{min(missing)}', so more "
        f"{' and '.join(shares)} cases were drawn from "
        f"{'all training cases' if undone else 'the cases that it leaves out'}."
    )
    return hold_out([c for c in train if c.group not in fixed], shares, seed)


def _groups(cases: list[AuditedCase]) -> set[int]:
    return {c.group for c in cases}


def _labels(cases: list[AuditedCase]) -> set[str]:
    return {c.case.label for c in cases if c.case.label is not None}


def _in_audit_order(audit: Audit, cases: list[AuditedCase]) -> list[AuditedCase]:
    named = {c.case.name: c for c in cases}
    return [named[c.case.name] for c in audit.cases if c.case.name in named]


def _respelled(split: Split) -> Split:
    """The audit cannot know a split file's test cases, so they may have swayed its spellings."""
    spellings = class_spellings(
        (c.typed_label for c in split.train + split.validation if c.typed_label),
        (c.typed_label for c in split.test + split.leaked if c.typed_label),
    )
    train, validation, test, leaked = (
        [c.with_label(spellings[c.typed_label]) if c.typed_label else c for c in cases]
        for cases in (split.train, split.validation, split.test, split.leaked)
    )
    return Split(train, validation, test, leaked, split.notes)


def _class_notes(split: Split, unit: str) -> list[str]:
    parts = {"training": split.train, "validation": split.validation, "test": split.test}
    labels_in = {part: _labels(cases) for part, cases in parts.items() if cases}
    groups_of: dict[str, set[int]] = defaultdict(set)
    for audited in split.train + split.validation + split.test + split.leaked:
        if audited.case.label is not None:
            groups_of[audited.case.label].add(audited.group)

    notes = []
    for label, groups in sorted(groups_of.items()):
        missing = [part for part, labels in labels_in.items() if label not in labels]
        if "training" in missing:
            notes.append(f"Class '{label}' has no training cases, so it cannot be learned.")
        elif len(groups) == 1:
            notes.append(
                f"Class '{label}' has only one {unit}: it stays in training and is not scored."
            )
        elif missing:
            notes.append(f"Class '{label}' has no {' or '.join(missing)} cases.")
    return notes
