# Exported from notebooks/06_positions_and_layers.ipynb (digest d0f14a49). Edit the notebook.
"""The residual connection and its norm: the "add and norm" around every sublayer."""

from collections.abc import Callable

from torch import Tensor, nn

from tutorial_lib.layers.norm import LayerNorm


class Residual(nn.Module):
    """Adds a sublayer's output to its input, with a norm before the sublayer or after the sum."""

    def __init__(self, d_model: int, dropout_p: float = 0.0, pre_norm: bool = False) -> None:
        super().__init__()
        self.norm: nn.Module = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout_p)
        self.pre_norm = pre_norm

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(sublayer(self.norm(x)))  # (batch, seq, d_model)
        return self.norm(x + self.dropout(sublayer(x)))  # (batch, seq, d_model)
