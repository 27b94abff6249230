import json
import os

import pytest
from hypothesis import settings

os.environ["TUTORIAL_LIB_OFFLINE"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def needs_data(name):
    """Without the data a test skips, or fails if TUTORIAL_LIB_REQUIRE_DATA is set."""
    from tutorial_lib.text._downloads import fetch

    try:
        fetch(name)
    except OSError:
        stop = pytest.fail if os.environ.get("TUTORIAL_LIB_REQUIRE_DATA") else pytest.skip
        stop(f"needs a data set: python -m tutorial_lib download {name}")


@pytest.fixture(scope="session")
def shakespeare():
    from tutorial_lib.text.corpora import named_corpus

    needs_data("tinyshakespeare")
    return named_corpus("tinyshakespeare").text


@pytest.fixture(scope="session")
def multi30k():
    needs_data("multi30k")


@pytest.fixture
def gpt2_folder(tmp_path):
    """A tiny random model in the layout of GPT-2's files."""
    import torch
    from safetensors.torch import save_file

    from tutorial_lib.models.gpt2 import GPT2, GPT2Config, gpt2_name
    from tutorial_lib.text.gpt2_vocabulary import END_OF_TEXT, byte_symbols

    rules = ["a t", "h e", "Ġ t", "Ġt he", "Ġ c", "Ġc at"]
    tokens = [*byte_symbols().values(), *(rule.replace(" ", "") for rule in rules), END_OF_TEXT]
    sizes = {"vocab_size": len(tokens), "n_positions": 16, "n_layer": 2, "n_head": 3, "n_embd": 12}
    torch.manual_seed(0)
    stored = {
        gpt2_name(name): 0.5 * torch.randn(p.shape[::-1] if "blocks" in name else p.shape)
        for name, p in GPT2(GPT2Config(*sizes.values())).named_parameters()
    }
    folder = tmp_path / "tiny-gpt2"
    folder.mkdir()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}), "utf-8")
    (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}), "utf-8")
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *rules, ""]), "utf-8")
    return folder
