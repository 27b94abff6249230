"""Flags that several commands share, and the checks on their values."""

import argparse
import sys
from collections.abc import Callable


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if least <= int(text) < 2**63:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs a whole number of {least} or more, not {text!r}")

    return parse


def add_text(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--text",
        nargs="+",
        action="extend",
        metavar="PATH",
        help=f"files, folders or .gz {purpose}",
    )
    parser.add_argument("--encoding", help="the text's encoding, if not UTF-8 or marked UTF-16")


def add_notebooks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a path, a name (03_attention) or a number (03); by default, every lesson",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda, cuda:N or mps")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def note(message: str) -> None:
    """Progress and remarks go to standard error, so that standard output holds only results."""
    print(message, file=sys.stderr, flush=True)
