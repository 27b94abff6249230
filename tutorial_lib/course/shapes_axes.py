"""The axis names that shape notes may use. To add one, add a line."""

AXES = {
    "batch": "examples handled side by side",
    "seq": "tokens in one example",
    "src_len": "tokens in a source, which the encoder reads",
    "tgt_len": "tokens in a target, which the decoder reads",
    "q_len": "queries: the tokens that are reading",
    "k_len": "keys: the tokens that can be read",
    "d_model": "numbers in one token's vector: the model's width",
    "num_heads": "attention heads in one layer",
    "d_k": "numbers in one query or key; with heads, `d_model / num_heads`",
    "d_v": "numbers in one value; with heads, the same as `d_k`",
    "d_ff": "hidden units in the feed-forward layer",
    "vocab_size": "different tokens that the tokenizer knows",
    "context_length": "the most tokens that a GPT reads at once",
    "max_len": "rows in a table of positions",
    "num_tokens": "tokens in a whole text",
    "num_windows": "windows that can be cut from a text",
    "max_new_tokens": "tokens that generation adds to a prompt",
}
