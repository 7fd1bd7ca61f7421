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
    seen = trained | _groups(validation)
    leaked = [replace(c, leaked=True) for c in test if c.group in seen]
    if leaked:
        notes.append(
            f"{len(leaked)} of {len(test)} supplied test case(s) {related} "
            "training or validation cases, and do not count toward the test score."
        )

    wanted: dict[SplitPart, float] = {"validation": options.validation}
    if options.file is None:
        wanted["test"] = options.test
    given = {"validation": validation, "test": test}
    shares = {part: share for part, share in wanted.items() if share and not given[part]}
    test = [replace(c, leaked=False) for c in test if c.group not in seen]

    part_of_group: dict[int, SplitPart] = {}
    unit = "patient" if audit.by_patient else "group of near-identical scans"
    if shares and len(trained) < _FEWEST_GROUPS:
        notes.append(
            f"The training cases are of only {len(trained)} distinct "
            f"{'patient(s) or ' if audit.patients else ''}scan(s), too "
            f"few to hold any out: there is no {' or '.join(shares)} part."
        )
    elif shares:
        part_of_group = hold_out(train, shares, seed)
    # A split may come with the outlined pictures alone, and so hold no healthy one.
    unassigned = _labels(train) - _labels([c for c in audit.cases if c.case.part])
    lacking = {part: share for part, share in wanted.items() if share and given[part]}
    # If it names only what is held out, the rest is meant for training.
    if options.file is None and "train" in audit.part_counts and unassigned and lacking:
        # Supplied training cases stay so, unless copies have undone most of the supplied split.
        undone = len(moved) + len(leaked) > len(validation) + len(test)
        fixed = set() if undone else _groups([c for c in train if c.case.part])
        pool = [c for c in train if c.group not in fixed and c.group not in part_of_group]
        part_of_group |= hold_out(pool, lacking, seed)
        notes.append(
            f"The supplied split leaves out the class '{min(unassigned)}', so more "
            f"{' and '.join(lacking)} cases were drawn from "
            f"{'all training cases' if undone else 'the cases that it leaves out'}."
        )
    validation += [c for c in train if part_of_group.get(c.group) == "validation"]
    test += [c for c in train if part_of_group.get(c.group) == "test"]
    validation, test = _in_audit_order(audit, validation), _in_audit_order(audit, test)
    train = [c for c in train if c.group not in part_of_group]

    split = _respelled(Split(train, validation, test, leaked, notes))
    notes += _class_notes(split, unit)
    return split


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
