"""The kinds of model by name, and the limits on their size."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, overload

from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.models.gpt2 import GPT2, GPT2Config
from tutorial_lib.models.modern import ModernConfig, ModernGPT
from tutorial_lib.models.translator import Translator, TranslatorConfig

Config = GPTConfig | TranslatorConfig

MAX_WEIGHTS = 1_000_000_000
MAX_LAYERS = 256
MAX_CONTEXT = 16_384

_KINDS: dict[str, tuple[type[Config], Callable[[Any], GPT | Translator]]] = {
    "gpt": (GPTConfig, GPT),
    "gpt2": (GPT2Config, GPT2),
    "modern": (ModernConfig, ModernGPT),
    "translator": (TranslatorConfig, Translator),
}


def _kind_of(config: Config) -> str:
    for name, (config_class, _) in _KINDS.items():
        if type(config) is config_class:
            return name
    raise ValueError(f"a checkpoint cannot describe a {type(config).__name__}")


def describe_config(config: Config) -> dict[str, Any]:
    return {"architecture": _kind_of(config), **asdict(config)}


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON turns a dataclass's tuples into lists; this turns them back."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}


def config_from(description: dict[str, Any]) -> Config:
    fields = with_tuples(description)
    kind = fields.pop("architecture")
    if kind not in _KINDS:
        raise ValueError(f"this release knows no architecture named {kind!r}")
    return _KINDS[kind][0](**fields)


def matrix_weights(config: GPTConfig) -> int:
    """The weights in the blocks' matrices and the token table: what the matrix products use."""
    block = config.d_model * (4 * config.d_model + 2 * config.feed_forward_width)
    return config.num_layers * block + config.vocab_size * config.d_model


def least_weights(config: Config) -> int:
    """The matrices and the position table: all but the head, norms and biases."""
    if isinstance(config, TranslatorConfig):  # three attentions and two feed-forwards a layer
        layer = 12 * config.d_model + 4 * config.d_ff
        return config.d_model * (config.num_layers * layer + config.vocab_size)
    rotary = isinstance(config, ModernConfig) and "rotary" in config.parts
    learned_positions = config.context_length if config.positions and not rotary else 0
    return matrix_weights(config) + learned_positions * config.d_model


def check_limits(config: Config) -> None:
    """Refuse a model that is too large, before any of it is allocated."""
    context = config.context_length if isinstance(config, GPTConfig) else config.max_seq_length
    for what, size, limit in (
        ("layers", config.num_layers, MAX_LAYERS),
        ("tokens of context", context, MAX_CONTEXT),
        ("weights", least_weights(config), MAX_WEIGHTS),
    ):
        if size > limit:
            raise ValueError(f"a model with {size:,} {what} is past the limit of {limit:,}")


@overload
def build_model(config: GPTConfig) -> GPT: ...
@overload
def build_model(config: TranslatorConfig) -> Translator: ...
def build_model(config: Config) -> GPT | Translator:
    check_limits(config)
    return _KINDS[_kind_of(config)][1](config)
