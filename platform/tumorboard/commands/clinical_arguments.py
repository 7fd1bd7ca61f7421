"""The arguments that join a clinical table to the scans. Each stands for a `--set`."""

from argparse import ArgumentParser


def add_clinical(parser: ArgumentParser) -> None:
    for flag, metavar, key, meaning in (
        ("--label", "COLUMN", "label_column", "the table's column that holds the class"),
        ("--clinical", "FILE", "clinical_file", "a CSV or .xlsx table with a row for each patient"),
    ):
        as_setting = f"reading.{key}={{}}".format
        parser.add_argument(
            flag, dest="set", action="append", type=as_setting, metavar=metavar, help=meaning
        )
