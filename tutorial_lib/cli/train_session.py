"""One sitting of `train`: show progress, save on time and on Ctrl+C, and report the score."""

import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from tutorial_lib.cli import run_files
from tutorial_lib.cli.arguments import note
from tutorial_lib.cli.main import INTERRUPTED, describe
from tutorial_lib.cli.scores import print_score
from tutorial_lib.cli.train_flags import (
    DEFAULT_OPTIONS,
    FINE_TUNING_OPTIONS,
    check_resumable,
    recipe_from,
)
from tutorial_lib.models.gpt import count_parameters
from tutorial_lib.text.corpora import Corpus, load_corpus
from tutorial_lib.training.checkpoints import CorpusRecord, load_checkpoint, load_resume_state
from tutorial_lib.training.devices import mean_over_processes
from tutorial_lib.training.fine_tuning import fine_tuning_recipe, load_finished, trainable_copy
from tutorial_lib.training.resuming import recorded_corpus, resume_run, save_run
from tutorial_lib.training.runs import Run
from tutorial_lib.training.setup import make_config

SAMPLE_CHARACTERS = 16_384  # scored along the way; the final score covers the whole split


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl+C and a polite kill into a flag. A second Ctrl+C stops at once."""
    requested = threading.Event()

    def request(number: int, _frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Session:
    def __init__(
        self, out: Path, flags: dict[str, Any], resuming: bool, device: torch.device
    ) -> None:
        self.out = out
        self.options = dict(DEFAULT_OPTIONS)
        self.run, self.corpus = (self._resume if resuming else self._start)(flags, device)
        self.options |= {name: flags[name] for name in DEFAULT_OPTIONS if name in flags}
        self.saved_step = self.run.step
        self.leads = self.run.rank == 0

    def _start(self, flags: dict[str, Any], device: torch.device) -> tuple[Run, CorpusRecord]:
        recipe = recipe_from(flags)
        if "init" not in flags:  # refuse an oversized model before reading a large text
            make_config(recipe, recipe.vocab_size if recipe.tokenizer == "bpe" else 1)
        paths, encoding = flags.get("text"), flags.get("encoding")
        corpus = load_corpus(paths, encoding)
        record = CorpusRecord(corpus.name, corpus.digest, tuple(paths or ()), encoding)
        if "init" in flags:
            return self._fine_tune(flags, corpus, device), record
        return Run(recipe, corpus, device), record

    def _fine_tune(self, flags: dict[str, Any], corpus: Corpus, device: torch.device) -> Run:
        self.options |= FINE_TUNING_OPTIONS
        model, tokenizer = load_finished(flags["init"])
        try:
            start = fine_tuning_recipe(model.config, tokenizer, flags.get("context_length"))
            recipe = recipe_from(flags, start)
            model = trainable_copy(model, recipe.dropout_p)
            return Run(recipe, corpus, device, start=(model, tokenizer))
        except ValueError as error:
            raise ValueError(
                f"cannot fine-tune {flags['init']} on {corpus.name}: {error}"
            ) from error

    def _resume(self, flags: dict[str, Any], device: torch.device) -> tuple[Run, CorpusRecord]:
        checkpoint, state = load_checkpoint(self.out), load_resume_state(self.out)
        self.options |= state.facts.get("options", {})
        check_resumable(flags, checkpoint.recipe, self.options)
        record = checkpoint.corpus
        if "text" in flags:  # the same text may have moved
            encoding = flags.get("encoding", record.encoding)
            record = replace(record, paths=tuple(flags["text"]), encoding=encoding)
        steps = flags.get("steps", checkpoint.recipe.steps)
        run = resume_run(checkpoint, state, recorded_corpus(record), steps, device)
        if run.rank == 0:
            note(f"Resuming {self.out} at step {run.step:,} of {steps:,}.")
            if steps != checkpoint.recipe.steps:
                note(f"It was planned for {checkpoint.recipe.steps:,} steps: the schedule changes.")
        return run, record

    def train(self, compiled: bool, as_json: bool) -> int:
        run = self.run
        if self.leads:
            self._introduce()
        try:
            self._take_steps(compiled)
        except (FloatingPointError, OSError) as error:
            kept = f"{self.out} still holds step {self.saved_step:,}"
            raise type(error)(
                f"{describe(error)}. {kept if self.saved_step else 'Nothing was saved'}."
            ) from error
        if run.step < run.recipe.steps:
            if self.leads:
                note(
                    f"Stopped and saved at step {run.step:,}. To go on:\n  {self._resume_command()}"
                )
            return INTERRUPTED
        if self.leads:
            self._report(as_json)
        return 0

    def _introduce(self) -> None:
        run = self.run
        processes = f", {run.processes} processes" if run.processes > 1 else ""
        note(f"Device: {run.device} (threads: {torch.get_num_threads()}{processes})")
        note(
            f"Corpus: {run.corpus.name}, {len(run.corpus.text):,} characters; "
            f"{run.recipe.tokenizer} vocabulary of {run.tokenizer.vocab_size:,}"
        )
        note(f"Model: {count_parameters(run.model):,} parameters, saved to {self.out}")
        if self.options["init"]:
            note(
                f"Fine-tuning {self.options['init']}: batches of {run.recipe.batch_size} windows "
                f"of {run.recipe.context_length} tokens, peak rate {run.recipe.learning_rate:.2g}"
            )

    def _take_steps(self, compiled: bool) -> None:
        run, steps = self.run, self.run.recipe.steps
        # In a log file, redrawing the bar ten times a second would bury everything else.
        interval = 0.1 if sys.stderr.isatty() else 5
        bar = tqdm(
            total=steps, initial=run.step, unit="step", disable=not self.leads, mininterval=interval
        )
        with _stop_requests() as stop, bar:
            for report in run.train(compiled):
                # If one process is asked to stop, all of them must, at the same step.
                last = mean_over_processes(float(stop.is_set()), run.device) > 0
                last = last or report.step == steps
                if self.leads:
                    self._score_and_save(last)
                    scored = run.history.validation
                    validation = f", validation {scored[-1][1]:.3f}" if scored else ""
                    bar.set_postfix_str(f"loss {report.loss:.3f}{validation}", refresh=False)
                    bar.update()
                if last:
                    break

    def _score_and_save(self, last: bool) -> None:
        run = self.run
        scoring = run.step % self.options["eval_every"] == 0 or run.step == run.recipe.steps
        saving = last or run.step % self.options["save_every"] == 0
        if scoring:
            run.history.validation.append((run.step, run.score(SAMPLE_CHARACTERS).loss))
        if saving:
            run.check_healthy()
            save_run(self.out, run, self.corpus, self.options)
            self.saved_step = run.step
            run_files.clear_pending(self.out)

    def _resume_command(self) -> str:
        words = ["python", "-m", "tutorial_lib", "train", "--resume", "--out", str(self.out)]
        if self.run.device.type != "cpu":
            words += ["--device", str(self.run.device)]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def _report(self, as_json: bool) -> None:
        from tutorial_lib.course.loss_plot import save_loss_plot

        run, history, plot = self.run, self.run.history, run_files.plot_path(self.out)
        note(f"Trained in {history.train_seconds:.1f} s. Scoring the whole validation split.")
        print_score(
            run.score(),
            run.corpus.name,
            "validation",
            count_parameters(run.model),
            as_json,
            train_seconds=history.train_seconds,
            steps=run.step,
            checkpoint=str(self.out),
        )
        save_loss_plot(plot, history.losses, history.validation, run.corpus.name)
        note(f"Saved {self.out} and {plot}")
