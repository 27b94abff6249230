"""Checkpoints: one safetensors file with a model, its tokenizer and what resuming needs.

The format is described in docs/formats.md.
"""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from tutorial_lib._files import write_atomically
from tutorial_lib.models._architectures import (
    build_model,
    config_from,
    describe_config,
    least_weights,
    with_tuples,
)
from tutorial_lib.models.gpt import GPT
from tutorial_lib.models.translator import Translator
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.text.tokenizer_files import tokenizer_from_dict, tokenizer_to_dict
from tutorial_lib.training._base_run import ModelT, RecipeT
from tutorial_lib.training.recipes import Recipe, TranslatorRecipe

_FORMAT = "tutorial-lib-checkpoint"
_VERSION = 1
_SHIPPED = Path(__file__).parent.parent / "pretrained"


@dataclass(frozen=True)
class CorpusRecord:
    """What a model was trained on. `paths` is empty for a built-in corpus."""

    name: str
    digest: str
    paths: tuple[str, ...] = ()
    encoding: str | None = None


@dataclass(frozen=True)
class Checkpoint(Generic[ModelT, RecipeT]):
    """A model and its tokenizer, with the recipe and the number of steps that made it."""

    model: ModelT
    tokenizer: Tokenizer
    corpus: CorpusRecord
    recipe: RecipeT
    step: int


@dataclass(frozen=True)
class ResumeState:
    """What only resuming needs: tensors by name, and facts that JSON can hold."""

    tensors: dict[str, Tensor]
    facts: dict[str, Any]


def save_checkpoint(
    path: str | os.PathLike[str],
    checkpoint: Checkpoint[Any, Any],
    resume: ResumeState | None = None,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Write the file whole, or leave the old one as it was."""
    model = checkpoint.model
    tensors = {f"model.{name}": weight.to(dtype) for name, weight in model.named_parameters()}
    parts = {
        "config": describe_config(model.config),
        "tokenizer": tokenizer_to_dict(checkpoint.tokenizer),
        "corpus": asdict(checkpoint.corpus),
        "recipe": asdict(checkpoint.recipe),
        "step": checkpoint.step,
    }
    if resume is not None:
        tensors |= {f"resume.{name}": tensor for name, tensor in resume.tensors.items()}
        parts["resume"] = resume.facts
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError(f"the weights are no longer finite at step {checkpoint.step}")
    metadata = {"format": _FORMAT, "version": str(_VERSION)}
    metadata |= {name: json.dumps(part) for name, part in parts.items()}
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Not save_file: it writes under a random name, which a killed process would leave behind.
    write_atomically(path, safetensors.torch.save(on_cpu, metadata))


def load_checkpoint(path: str | os.PathLike[str]) -> Checkpoint[Any, Any]:
    """Open a checkpoint, or a shipped model by its name, on the CPU and in eval mode."""
    with _opened(path) as (file, metadata):
        config = config_from(json.loads(metadata["config"]))
        tokenizer = tokenizer_from_dict(json.loads(metadata["tokenizer"]))
        if tokenizer.vocab_size != config.vocab_size:
            raise ValueError(
                f"its tokenizer has {tokenizer.vocab_size} tokens and its model {config.vocab_size}"
            )
        # safetensors has checked the tensors' sizes against the file; this ties the config to them.
        stored = sum(
            torch.Size(file.get_slice(n).get_shape()).numel() for n in _names(file, "model")
        )
        if (claimed := least_weights(config)) > stored:
            raise ValueError(f"its config needs over {claimed:,} weights, but it holds {stored:,}")
        with torch.random.fork_rng(devices=[]):
            model = build_model(config)
        _fill(model, _tensors(file, "model"))
        corpus = CorpusRecord(**_fields(metadata["corpus"]))
        fields, step = _fields(metadata["recipe"]), int(metadata["step"])
        if isinstance(model, Translator):
            return Checkpoint(model.eval(), tokenizer, corpus, TranslatorRecipe(**fields), step)
        return Checkpoint(model.eval(), tokenizer, corpus, Recipe(**fields), step)


def load_language_model(path: str | os.PathLike[str]) -> Checkpoint[GPT, Recipe]:
    checkpoint = load_checkpoint(path)
    if not isinstance(checkpoint.model, GPT):
        raise ValueError(
            f"{path} holds a translator, not a language model: it goes with translate and "
            "train-translator"
        )
    return checkpoint


def load_translator(path: str | os.PathLike[str]) -> Checkpoint[Translator, TranslatorRecipe]:
    checkpoint = load_checkpoint(path)
    if not isinstance(checkpoint.model, Translator):
        raise ValueError(
            f"{path} holds a language model, not a translator: it goes with generate and train"
        )
    return checkpoint


def load_resume_state(path: str | os.PathLike[str]) -> ResumeState:
    with _opened(path) as (file, metadata):
        if "resume" in metadata:
            # Copies, so that nothing keeps the file mapped: Windows could not replace it.
            tensors = {name: tensor.clone() for name, tensor in _tensors(file, "resume").items()}
            return ResumeState(tensors, dict(json.loads(metadata["resume"])))
    raise ValueError(f"{path} holds a finished model without its optimizer, so it cannot resume")


def _locate(path: str | os.PathLike[str]) -> Path:
    shipped = {file.stem: file for file in _SHIPPED.glob("*.safetensors")}
    if not Path(path).is_file() and str(path) in shipped:
        return shipped[str(path)]
    if Path(path).is_dir():
        raise IsADirectoryError(errno.EISDIR, "a folder, not a checkpoint file", str(path))
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, "no such checkpoint", str(path))
    return Path(path)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Any, dict[str, str]]]:
    """Open a checkpoint, and report whatever is wrong with its contents under its name."""
    located = _locate(path)
    located.open("rb").close()  # safetensors calls an unreadable file missing
    try:
        with safe_open(located, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise ValueError("it is a safetensors file from another program")
            if (version := int(metadata["version"])) > _VERSION:
                raise ValueError(
                    f"it has the newer format {version}, and this release reads format "
                    f"{_VERSION}: upgrade tutorial-lib"
                )
            yield file, metadata
    except SafetensorError as error:
        raise ValueError(f"cannot load {path}: cut short, or not a checkpoint ({error})") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: its header is damaged ({error!r})") from error


def _fields(text: str) -> dict[str, Any]:
    return with_tuples(json.loads(text))


def _names(file: Any, group: str) -> list[str]:
    return [name for name in file.keys() if name.startswith(f"{group}.")]  # noqa: SIM118


def _tensors(file: Any, group: str) -> dict[str, Tensor]:
    """Views of the mapped file, which take no memory of their own."""
    return {name[len(group) + 1 :]: file.get_tensor(name) for name in _names(file, group)}


@torch.no_grad()
def _fill(model: nn.Module, weights: dict[str, Tensor]) -> None:
    parameters = dict(model.named_parameters())
    if odd := sorted(parameters.keys() ^ weights.keys()):
        raise ValueError(f"its weights and its config disagree about {odd[0]}")
    for name, parameter in parameters.items():
        weight = weights[name]
        if weight.shape != parameter.shape:
            raise ValueError(
                f"{name} has shape {tuple(weight.shape)}, not {tuple(parameter.shape)}"
            )
        if not weight.is_floating_point() or not parameter.copy_(weight).isfinite().all():
            raise ValueError(f"{name} does not hold finite floating-point numbers")
