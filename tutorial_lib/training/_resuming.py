"""Save a run, and take it up again exactly where it stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tutorial_lib.text._parallel import ParallelCorpus, load_parallel
from tutorial_lib.text.corpora import Corpus, load_corpus, named_corpus
from tutorial_lib.training._base_run import BaseRun, History
from tutorial_lib.training.checkpoints import (
    Checkpoint,
    CorpusRecord,
    ResumeState,
    save_checkpoint,
)


def recorded_corpus(record: CorpusRecord) -> Corpus:
    """Read a language model's training text again from where it was."""
    with _rereading(record, "Name a text with --text"):
        named = not record.paths
        corpus = named_corpus(record.name) if named else load_corpus(record.paths, record.encoding)
    _check_same(corpus, record)
    return corpus


def recorded_parallel(record: CorpusRecord) -> ParallelCorpus:
    """Read a translator's sentence pairs again from where they were."""
    with _rereading(record, "Name two files with --source and --target"):
        corpus = load_parallel(record.paths, record.encoding)
    _check_same(corpus, record)
    return corpus


@contextmanager
def _rereading(record: CorpusRecord, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(
            f"cannot read {record.name}, the text that this model was trained on ({error}). "
            f"{advice}"
        ) from error


def _check_same(corpus: Corpus | ParallelCorpus, record: CorpusRecord) -> None:
    if corpus.digest != record.digest:
        raise ValueError(
            f"{corpus.name} is not the text that this model was trained on: it differs from "
            f"{record.name} as it was then"
        )


def save_run(
    path: Path, run: BaseRun[Any, Any], corpus: CorpusRecord, options: dict[str, Any]
) -> None:
    """`options` are the caller's own settings, handed back in the resume state's facts."""
    tensors = {"losses": torch.tensor(run.history.losses)}
    for name, parameter in run.model.named_parameters():
        state = run.optimizer.state.get(parameter, {})
        tensors |= {f"optimizer.{name}.{key}": value for key, value in state.items()}
    facts = {
        "validation": run.history.validation,
        "train_seconds": run.history.train_seconds,
        "options": options,
    }
    checkpoint = Checkpoint(run.model, run.tokenizer, corpus, run.recipe, run.step)
    save_checkpoint(path, checkpoint, ResumeState(tensors, facts))


def restore_run(run: BaseRun[Any, Any], state: ResumeState, step: int) -> None:
    """Give a run that starts from a checkpoint's model that checkpoint's optimizer and history."""
    try:
        _restore_optimizer(run, state)
        validation = [(int(at), float(loss)) for at, loss in state.facts["validation"]]
        losses = state.tensors["losses"].view(step).tolist()
        run.history = History(losses, validation, float(state.facts["train_seconds"]))
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"the checkpoint's training state is damaged ({error!r})") from error


def _restore_optimizer(run: BaseRun[Any, Any], state: ResumeState) -> None:
    groups = run.optimizer.param_groups
    on_muon = {p for group in groups if "momentum" in group for p in group["params"]}
    for name, parameter in run.model.named_parameters():
        for key in ("momentum",) if parameter in on_muon else ("step", "exp_avg", "exp_avg_sq"):
            saved = state.tensors[f"optimizer.{name}.{key}"]
            # The fused AdamW kernel trusts these shapes, and view refuses a wrong one.
            shape = () if key == "step" else parameter.shape
            run.optimizer.state[parameter][key] = saved.view(shape).to(parameter)
