"""Find GPT-2's files in the Hugging Face cache, and download what is missing. See docs/gpt2.md."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from tutorial_lib.text._downloads import is_offline

WEIGHTS = "model.safetensors"
_FILES = ("config.json", "merges.txt", "vocab.json", WEIGHTS)


@dataclass(frozen=True)
class _HubModel:
    name: str
    repository: str
    revision: str
    megabytes: int
    weights_sha256: str
    terms: str


HUB_MODELS = (
    _HubModel(
        "gpt2",
        "openai-community/gpt2",
        "607a30d783dfa663caf39e06633721c8d4cfcd7e",
        550,
        "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
        "GPT-2 is by OpenAI (Radford and others, 2019), under a modified MIT licence.",
    ),
    _HubModel(
        "distilgpt2",
        "distilbert/distilgpt2",
        "2290a62682d06624634c1f46a6ad5be0f47f38aa",
        354,
        "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
        "DistilGPT2 is by Hugging Face, under the Apache 2.0 licence.",
    ),
)


def hub_model(name: str) -> _HubModel | None:
    """The model with this short or full name, if there is one."""
    return next((model for model in HUB_MODELS if name in (model.name, model.repository)), None)


def is_downloaded(name: str = "gpt2") -> bool:
    """Whether `load_gpt2(name)` finds all its files here. This never uses the network."""
    return (model := hub_model(name)) is not None and all(_cached(model, file) for file in _FILES)


def fetch_model(model: _HubModel, recheck: bool = False) -> Path:
    """The folder with the model's files. With `recheck`, damaged weights are fetched again."""
    found = {file: path for file in _FILES if (path := _cached(model, file))}
    damaged = recheck and WEIGHTS in found and _digest(found[WEIGHTS]) != model.weights_sha256
    if needed := [file for file in _FILES if file not in found or (damaged and file == WEIGHTS)]:
        if is_offline():
            problem = f"{WEIGHTS} is damaged" if damaged else f"{needed[0]} is not downloaded"
            raise OSError(
                f"{model.repository}: {problem}, and TUTORIAL_LIB_OFFLINE forbids downloads. "
                f"Without it, run: python -m tutorial_lib download {model.name}"
            )
        size = f"{model.megabytes} MB" if WEIGHTS in needed else ", ".join(needed)
        print(f"Downloading {model.repository} ({size})", file=sys.stderr, flush=True)
        found |= {file: _download(model, file, again=file in found) for file in needed}
    return found[WEIGHTS].parent


def _cached(model: _HubModel, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(model.repository, file, revision=model.revision)
    return Path(path) if isinstance(path, str) else None


def _download(model: _HubModel, file: str, again: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        path = Path(
            hf_hub_download(model.repository, file, revision=model.revision, force_download=again)
        )
    except Exception as error:  # its HTTP library's errors are not OSErrors, and vary by version
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OSError(f"could not download {file} of {model.repository} ({cause})") from error
    if file == WEIGHTS and _digest(path) != model.weights_sha256:
        for copy in (path.resolve(), path):  # the cache may hold a link and what it points to
            copy.unlink(missing_ok=True)
        raise OSError(f"{model.repository} arrived with the wrong checksum, and was not kept")
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
