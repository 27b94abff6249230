import json
import math
import pickle
import struct
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tutorial_lib import GPT, CharTokenizer, GPTConfig, load_checkpoint
from tutorial_lib.models.modern import ModernConfig, ModernGPT
from tutorial_lib.training.checkpoints import (
    Checkpoint,
    CorpusRecord,
    load_resume_state,
    save_checkpoint,
)
from tutorial_lib.training.evaluation import score_text
from tutorial_lib.training.recipes import Recipe

SIZES = {"vocab_size": 3, "context_length": 4, "num_layers": 1, "num_heads": 2, "d_model": 8}


def checkpoint_of(model):
    return Checkpoint(model, CharTokenizer.train("abé"), CorpusRecord("abc", "0"), Recipe(), 7)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    save_checkpoint(path, checkpoint_of(GPT(GPTConfig(**SIZES))))
    return path


def rewrite(path, change):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(metadata, tensors)
    edited = path.with_name("edited.safetensors")
    save_file(tensors, edited, metadata)
    return edited


def with_config(**changes):
    def change(metadata, tensors):
        metadata["config"] = json.dumps(json.loads(metadata["config"]) | changes)

    return change


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (GPT, GPTConfig(**SIZES, dropout_p=0.5)),
        (GPT, GPTConfig(**SIZES, tie_embeddings=True, positions=False)),
        (ModernGPT, ModernConfig(**SIZES)),
    ],
)
def test_a_model_comes_back_whole_and_in_eval_mode(tmp_path, kind, config):
    model, ids = kind(config).eval(), torch.tensor([[0, 2, 1]])
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    save_checkpoint(tmp_path / "m", checkpoint_of(model))
    random_state = torch.get_rng_state()
    loaded = load_checkpoint(tmp_path / "m")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert loaded.model.config == config and not loaded.model.training
    assert torch.equal(loaded.model(ids), model(ids))
    assert (loaded.tokenizer.encode("éa"), loaded.step) == ([2, 0], 7)


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_a_truncated_file_is_refused_by_name(saved, keep):
    saved.write_bytes(saved.read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"model\.safetensors: cut short"):
        load_checkpoint(saved)


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(ValueError, match=r"model\.pt.*not a checkpoint"):
        load_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_a_tensor_larger_than_the_file_is_refused(tmp_path):
    entry = {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}
    header = json.dumps({"model.x": entry}).encode()
    (tmp_path / "m").write_bytes(struct.pack("<Q", len(header)) + header)
    with pytest.raises(ValueError, match="cut short"):
        load_checkpoint(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda metadata, _: metadata.pop("format"), "another program"),
        (lambda metadata, _: metadata.update(version="2"), "newer format 2"),
        (lambda metadata, _: metadata.pop("tokenizer"), "damaged"),
        (lambda metadata, _: metadata.update(config="[]"), "damaged"),
        (with_config(d_model=8192), "but it holds"),
        (with_config(context_length=10**9), "but it holds"),
        (with_config(num_layers=10**9), "but it holds"),
        (with_config(num_layers=-1), "num_layers"),
        (with_config(vocab_size=4), "3 tokens and its model 4"),
        (with_config(architecture="rnn"), "no architecture named 'rnn'"),
        (with_config(d_ff=16), "has shape"),
        (lambda _, tensors: tensors.pop("model.head.weight"), "head.weight"),
        (lambda _, tensors: tensors["model.head.weight"].fill_(math.nan), "finite"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_by_name_and_cause(saved, change, cause):
    with pytest.raises(ValueError, match=rf"edited\.safetensors: .*{cause}"):
        load_checkpoint(rewrite(saved, change))


def test_a_model_without_optimizer_state_cannot_resume(saved):
    with pytest.raises(ValueError, match="cannot resume"):
        load_resume_state(saved)


def test_the_shipped_model_opens_by_name_and_knows_english():
    shipped = load_checkpoint("shakespeare")
    assert (shipped.corpus.name, shipped.step) == ("tinyshakespeare", shipped.recipe.steps)
    text = "My lord, the queen will not speak to you this night.\n"
    assert score_text(shipped.model, shipped.tokenizer, text).loss < 2.0
