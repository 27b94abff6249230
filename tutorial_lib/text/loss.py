# Exported from notebooks/01_text_to_tensors.ipynb (digest fd3cb2f3). Edit the notebook.
"""Cross-entropy: how surprised a model is by the tokens that really came next."""

from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean of -log(probability of the target), in nats, over all leading axes."""
    if logits.shape[:-1] != targets.shape:
        raise ValueError(
            f"logits of shape {tuple(logits.shape)} need targets of shape "
            f"{tuple(logits.shape[:-1])}, not {tuple(targets.shape)}"
        )
    shifted = logits - logits.amax(dim=-1, keepdim=True)  # (..., vocab_size): exp cannot overflow
    log_total = shifted.exp().sum(dim=-1, keepdim=True).log()  # (..., 1)
    log_probs = shifted - log_total  # (..., vocab_size)
    picked = log_probs.gather(-1, targets.unsqueeze(-1))  # (..., 1)
    return -picked.mean()
