"""`translate`: one translation on standard output for each line of standard input."""

import argparse
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from tutorial_lib.cli._arguments import add_device, add_encoding, add_search, note, search_from
from tutorial_lib.cli._models import SHIPPED_TRANSLATOR, open_translator
from tutorial_lib.text.reader import stream_lines

_LINES_AT_ONCE = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="FILE",
        default=SHIPPED_TRANSLATOR,
        help="a file from train-translator (default: %(default)s, English to German)",
    )
    add_search(parser)
    add_encoding(parser)
    add_device(parser)


def _groups_of_lines(encoding: str | None) -> Iterator[list[str]]:
    """Each line as it is typed; from a file or a pipe, many at once, to fill the batches."""
    if sys.stdin is None:
        raise ValueError("standard input is closed, so there is nothing to translate")
    if sys.stdin.isatty():
        note("Type a sentence and press Enter. Ctrl+D stops (on Windows: Ctrl+Z, then Enter).")
        yield from ([line] for line in sys.stdin)
        return
    stream = cast(io.BufferedReader, sys.stdin.buffer)
    lines = stream_lines(stream, Path("standard input"), encoding)
    for start in range(0, len(lines), _LINES_AT_ONCE):
        yield lines[start : start + _LINES_AT_ONCE]


def run(args: argparse.Namespace) -> int:
    from tutorial_lib.inference.translation import translate

    beam, penalty = search_from(args)
    checkpoint = open_translator(args.checkpoint, args.device)
    model, tokenizer = checkpoint.model, checkpoint.tokenizer
    done, too_long = 0, []

    def report(index: int, reason: str) -> None:
        too_long.append(done + index + 1)
        note(f"error: line {too_long[-1]} {reason}. Its translation is left blank: split the line")

    for lines in _groups_of_lines(args.encoding):
        translations = translate(model, tokenizer, lines, beam, penalty, on_too_long=report)
        print(*translations, sep="\n", flush=True)
        done += len(lines)
    return 1 if too_long else 0
