"""Save a run, and take it up again exactly where it stopped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tutorial_lib.text.corpora import Corpus, load_corpus, named_corpus
from tutorial_lib.training.checkpoints import (
    Checkpoint,
    CorpusRecord,
    ResumeState,
    save_checkpoint,
)
from tutorial_lib.training.runs import History, Run


def recorded_corpus(record: CorpusRecord) -> Corpus:
    """Read a model's training text again from where it was."""
    try:
        if record.paths:
            return check_same(load_corpus(record.paths, record.encoding), record)
        return check_same(named_corpus(record.name), record)
    except OSError as error:
        raise ValueError(
            f"cannot read {record.name}, the text that this model was trained on ({error}). "
            "Name a text with --text"
        ) from error


def check_same(corpus: Corpus, record: CorpusRecord) -> Corpus:
    if corpus.digest != record.digest:
        raise ValueError(
            f"{corpus.name} is not the text that this model was trained on: it differs from "
            f"{record.name} as it was then"
        )
    return corpus


def save_run(path: Path, run: Run, corpus: CorpusRecord, options: dict[str, Any]) -> None:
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


def resume_run(
    checkpoint: Checkpoint, state: ResumeState, corpus: Corpus, steps: int, device: torch.device
) -> Run:
    """Go on from `checkpoint` until `steps` steps are done in all."""
    if steps < checkpoint.step:
        raise ValueError(f"this run has already done {checkpoint.step} steps, more than {steps}")
    check_same(corpus, checkpoint.corpus)
    recipe = replace(checkpoint.recipe, steps=steps)
    run = Run(recipe, corpus, device, start=(checkpoint.model, checkpoint.tokenizer))
    try:
        _restore_optimizer(run, state)
        validation = [(int(step), float(loss)) for step, loss in state.facts["validation"]]
        losses = state.tensors["losses"].view(checkpoint.step).tolist()
        run.history = History(losses, validation, float(state.facts["train_seconds"]))
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"the checkpoint's training state is damaged ({error!r})") from error
    return run


def _restore_optimizer(run: Run, state: ResumeState) -> None:
    groups = run.optimizer.param_groups
    on_muon = {p for group in groups if "momentum" in group for p in group["params"]}
    for name, parameter in run.model.named_parameters():
        for key in ("momentum",) if parameter in on_muon else ("step", "exp_avg", "exp_avg_sq"):
            saved = state.tensors[f"optimizer.{name}.{key}"]
            # The fused AdamW kernel trusts these shapes, and view refuses a wrong one.
            shape = () if key == "step" else parameter.shape
            run.optimizer.state[parameter][key] = saved.view(shape).to(parameter)
