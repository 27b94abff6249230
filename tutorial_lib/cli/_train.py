"""`train`: train a language model, or fine-tune one."""

import argparse
from typing import TYPE_CHECKING

from tutorial_lib.cli._launch import launch
from tutorial_lib.cli._train_flags import add_arguments, recipe_from, train_flags

if TYPE_CHECKING:
    from tutorial_lib.cli._train_session import LanguageSession

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    flags = train_flags(args)
    if not args.resume:
        recipe_from(flags)  # refuse bad flags before any file is made
    return launch(args, flags, _load_session)


def _load_session() -> "type[LanguageSession]":
    from tutorial_lib.cli._train_session import LanguageSession

    return LanguageSession
