"""`download NAME`: fetch a data set, check it, and print where its files are."""

import argparse
import sys

from tutorial_lib.text.downloads import DATA_SETS, fetch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=list(DATA_SETS), help="the data set")
    parser.epilog = (
        "Files go to TUTORIAL_LIB_DATA if it is set, else to the checkout's data/ folder, else to "
        "your cache folder. Files already there are checked, not fetched again."
    )


def run(args: argparse.Namespace) -> int:
    for path in fetch(args.name, progress=True):
        print(path)
    print(DATA_SETS[args.name].terms, file=sys.stderr)
    return 0
