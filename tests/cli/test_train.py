import gzip
import json
import math
import unicodedata
from pathlib import Path

import pytest
import torch

from tutorial_lib import load_checkpoint


def test_train_then_evaluate_and_generate_find_the_run(cli, tiny):
    trained = cli(*tiny, "--steps", 3, "--eval-every", 100, "--json")
    result = json.loads(trained.out)
    assert "Device: cpu" in trained.err and "Corpus: story.txt" in trained.err
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]))
    assert result["bits_per_char"] == pytest.approx(result["loss"] / math.log(2))
    assert result["train_seconds"] > 0
    assert sorted(path.suffix for path in Path("runs").iterdir()) == [".png", ".safetensors"]

    scored = cli("evaluate", "--json")
    assert json.loads(scored.out).items() <= result.items()
    assert result["checkpoint"] in scored.err
    assert len(cli("generate", "--prompt", "the", "--tokens", 20).out) == 3 + 20 + 1


def test_two_runs_get_two_files_and_the_newer_is_used(cli, tiny):
    first, second = (json.loads(cli(*tiny, "--steps", 1, "--json").out) for _ in range(2))
    assert first["checkpoint"] != second["checkpoint"]
    assert second["checkpoint"] in cli("generate", "--tokens", 1).err


def test_with_no_corpus_the_default_is_named_everywhere(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_LIB_DATA", str(tmp_path / "empty"))
    trained = cli("train", *tiny[3:], "--steps", 1, "--out", "m", "--json")
    assert "Using python-docs" in trained.err
    assert json.loads(trained.out)["corpus"] == load_checkpoint("m").corpus.name == "python-docs"


def test_the_baseline_on_shakespeare_scores_every_validation_character(cli, shakespeare, tmp_path):
    result = json.loads(cli("train", "--steps", 1, "--out", tmp_path / "m", "--json").out)
    assert (result["parameters"], result["tokens"]) == (818_176, 111_540)


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_any_script_and_a_character_only_in_validation(cli, tiny, text_file, tokenizer):
    text_file.write_text("".join(f"猫坐{i} قطة 🙂\n" for i in range(300)) + "Ω", "utf-8")
    cli(*tiny, "--tokenizer", tokenizer, "--steps", 2)
    assert cli("generate", "--prompt", "猫 قطة 🙂Ω", "--tokens", 5).out.startswith("猫 قطة 🙂Ω")


def test_merges_come_from_the_training_split_only(cli, tiny, text_file):
    text_file.write_text(text_file.read_text("utf-8") + "zq" * 100, "utf-8")
    cli(*tiny, "--tokenizer", "bpe", "--vocab-size", 270, "--steps", 1, "--out", "m")
    tokenizer = load_checkpoint("m").tokenizer
    assert tokenizer.vocab_size == 270 and len(tokenizer.encode("zqzq")) == 4


def test_a_resaved_file_trains_the_same_model(cli, tiny, text_file, assert_same_weights):
    cli(*tiny, "--steps", 2, "--out", "clean")
    resaved = unicodedata.normalize("NFD", text_file.read_text("utf-8")).replace("\n", "\r\n")
    Path("resaved.gz").write_bytes(gzip.compress(resaved.encode("utf-16")))
    cli("train", "--text", "resaved.gz", *tiny[3:], "--steps", 2, "--out", "resaved")
    assert_same_weights("clean", "resaved")


def test_the_seed_decides_the_weights(cli, tiny, assert_same_weights):
    for out, seed in ("a", 1), ("b", 1), ("c", 2):
        cli(*tiny, "--steps", 2, "--seed", seed, "--out", out)
    assert_same_weights("a", "b")
    with pytest.raises(AssertionError):
        assert_same_weights("a", "c")


def test_an_existing_file_is_replaced_only_on_request(cli, tiny):
    Path("m").write_text("precious")
    assert "--overwrite" in cli(*tiny, "--steps", 1, "--out", "m", status=1).err
    assert "not a checkpoint" in cli(*tiny, "--steps", 1, "--out", "m", "--resume", status=1).err
    cli(*tiny, "--num-heads", 3, "--out", "m", "--overwrite", status=1)
    assert Path("m").read_text() == "precious"
    cli(*tiny, "--steps", 1, "--out", "m", "--overwrite")
    assert load_checkpoint("m").step == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num-heads 3", "8 cannot be split into 3"),
        ("--context-length 400", "validation split has"),
        ("--context-length 4000", "training split has"),
        ("--d-model 100000", "past the limit of 1,000,000,000"),
        ("--num-layers 100000", "past the limit of 256"),
        ("--batch-size 1000000000", "smaller batch"),
        ("--accumulate 3", "batch of 4 cannot be cut into 3"),
        ("--learning-rate nan", "learning_rate"),
        ("--dropout 1", "dropout"),
        ("--vocab-size 300", "--tokenizer bpe"),
        ("--device tpu", "unknown device"),
        (f"--device cuda:{torch.cuda.device_count()}", "not available"),
        ("--text missing.txt", "missing.txt"),
        ("--out story.txt/m", "cannot write"),
        ("--out .", "is a folder"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(cli, tiny, text_file, flags, cause):
    result = cli(*tiny, *flags.split(), status=1)
    assert cause in result.err and result.err.count("\n") == 1 and not result.out
    assert [path.name for path in Path().rglob("*") if path.is_file()] == [text_file.name]
