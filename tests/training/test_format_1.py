"""Files saved by format 1 must open, whole, in every later release. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tutorial_lib import load_checkpoint
from tutorial_lib.cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "checkpoints_v1.json").read_bytes())


@pytest.mark.parametrize("name", RECORDED["models"])
def test_it_gives_the_logits_that_it_gave_when_saved(name):
    checkpoint, then = load_checkpoint(FIXTURES / name), RECORDED["models"][name]
    assert checkpoint.tokenizer.encode("the cat") == then["ids"]
    logits = checkpoint.model(torch.tensor([then["ids"]]))[0, -1, :8]
    assert logits.tolist() == pytest.approx(then["logits"], abs=1e-4)


@pytest.mark.parametrize("name", RECORDED["models"])
def test_it_resumes_to_the_loss_that_it_reached_then(name, tmp_path, capsys):
    text, out = tmp_path / "text.txt", shutil.copy(FIXTURES / name, tmp_path)
    text.write_text(RECORDED["sentence"] * RECORDED["repeats"], encoding="utf-8")
    assert main(["train", "--resume", "--out", out, "--text", str(text), "--json"]) == 0
    loss = json.loads(capsys.readouterr().out)["loss"]
    assert loss == pytest.approx(RECORDED["models"][name]["final_loss"], abs=1e-3)


def test_a_translator_gives_its_logits_and_resumes_to_its_loss(tmp_path, capsys):
    then = json.loads((FIXTURES / "translator_v1.json").read_bytes())
    out = shutil.copy(FIXTURES / "translator_v1.safetensors", tmp_path)
    checkpoint, ids = load_checkpoint(out), torch.tensor([then["ids"]])
    assert checkpoint.tokenizer.encode(" the cat") == then["ids"]
    assert checkpoint.model(ids, ids)[0, -1, :8].tolist() == pytest.approx(then["logits"], abs=1e-4)

    command = ["train-translator", "--resume", "--out", out, "--json"]
    for side, lines in zip(("source", "target"), zip(*then["pairs"], strict=True), strict=True):
        (tmp_path / side).write_text("\n".join(lines), encoding="utf-8")
        command += [f"--{side}", str(tmp_path / side)]
    assert main(command) == 0
    loss = json.loads(capsys.readouterr().out)["loss"]
    assert loss == pytest.approx(then["final_loss"], abs=1e-3)
