"""`download NAME`: fetch a data set or GPT-2, check it, and print where its files are."""

import argparse
import sys

from tutorial_lib.models.gpt2_hub import HUB_MODELS, fetch_model, hub_model
from tutorial_lib.text._downloads import DATA_SETS, fetch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [*DATA_SETS, *(name for model in HUB_MODELS for name in (model.name, model.repository))]
    models = ", ".join(f"{model.name} ({model.megabytes} MB)" for model in HUB_MODELS)
    parser.add_argument(
        "name", choices=names, metavar="NAME", help=f"{', '.join(DATA_SETS)}, {models}"
    )
    parser.epilog = (
        "Data sets go to TUTORIAL_LIB_DATA if it is set, else to the checkout's data/ folder, else "
        "to your cache folder. Models go to the Hugging Face cache, which HF_HOME moves. Files "
        "already there are checked, not fetched again."
    )


def run(args: argparse.Namespace) -> int:
    if model := hub_model(args.name):
        print(fetch_model(model, recheck=True))
        print(model.terms, file=sys.stderr)
        return 0
    for path in fetch(args.name, progress=True):
        print(path)
    print(DATA_SETS[args.name].terms, file=sys.stderr)
    return 0
