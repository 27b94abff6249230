"""What layers and models ask of a key/value cache. Lesson 10 builds one."""

from typing import Protocol

from torch import Tensor, nn


class Cache(Protocol):
    @property
    def length(self) -> int:
        """How many tokens the model has read so far."""

    def extend(self, layer: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store a layer's new keys and values, and return all that it has made so far."""
