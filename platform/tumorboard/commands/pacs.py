"""Predict for studies in a PACS, and store the results there."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from functools import partial

from tumorboard.commands.arguments import MODEL_HELP
from tumorboard.commands.predict import add_answer_arguments, options_of, summarise
from tumorboard.errors import TumorboardError


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Set TUMORBOARD_PACS_URL to the DICOMweb address. Credentials go in TUMORBOARD_PACS_USER "
        "and TUMORBOARD_PACS_PASSWORD, or in TUMORBOARD_PACS_TOKEN."
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help="a StudyInstanceUID")
    parser.add_argument(
        "--query",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="take the studies that match every one: PatientID=123, StudyDate=20270101-20270131",
    )
    parser.add_argument(
        "--most", type=int, default=200, metavar="N", help="refuse a query with more matches (200)"
    )
    parser.add_argument("--send", action="store_true", help="store the results in the PACS")
    add_answer_arguments(parser)


def run(arguments: Namespace) -> None:
    from tumorboard.batch import pacs_studies
    from tumorboard.batch.pacs import Pacs, PacsError
    from tumorboard.batch.run import answer_into
    from tumorboard.bundles.store import open_bundle
    from tumorboard.reports.screen import Screen
    from tumorboard.scans.acquisition import parse_overrides
    from tumorboard.storage import open_storage

    query, series = pacs_studies.parse_query(arguments.query), parse_overrides(arguments.series)
    if not (query or arguments.studies):
        raise TumorboardError("Name the studies by their StudyInstanceUID, or give a --query.")
    pacs, bundle = Pacs.from_environment(), open_bundle(arguments.model)
    out, screen = open_storage(arguments.out), Screen(stderr=True)
    store = partial(pacs_studies.store_results, pacs, out)
    rows = answer_into(
        bundle,
        lambda _: pacs_studies.pacs_shards(pacs, arguments.studies, query, arguments.most, series),
        out,
        options_of(arguments, bundle),
        screen,
        series=series,
        deliver=(lambda row: {"pacs": store(row)}) if arguments.send else None,
    )
    summarise(rows, bundle, out, pacs.url, screen)
    if arguments.send:
        outcomes = Counter(row["pacs"] for row in rows if row["pacs"])
        stored = outcomes.pop(pacs_studies.STORED, 0)
        there = outcomes.pop(pacs_studies.ALREADY_THERE, 0)
        print(f"{stored} stored in the PACS, and {there} already there.")
        if outcomes:
            raise PacsError(f"{outcomes.total()} result(s) were not stored. {next(iter(outcomes))}")
