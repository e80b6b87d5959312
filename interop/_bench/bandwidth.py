"""The suite `bandwidth`: how near to the memory's speed a 1B-parameter Llama decodes."""

from __future__ import annotations

import statistics
import time
from typing import Any

import torch
import transformers

from ..decoder._decoder import STEPS_AT_ONCE, Decoder
from .harness import Options, Table
from .peer import copy_bandwidth, peer_device
from .timing import Timing

_ONE_BILLION = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
_QUICK = dict(zip(_ONE_BILLION, (256, 64, 96, 2, 2, 1), strict=True))
# The prompt's token, the step that is recorded, the one that builds the graph, and any that the
# decoder has run along with those.
_UNTIMED = {kind: 1 + max(steps, 2) for kind, steps in STEPS_AT_ONCE.items()}


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    new, rounds = (2, 1) if options.quick else (256 if on_gpu else 16, 3)
    bandwidth = copy_bandwidth(1 << 10 if options.quick else 1 << 30, options)
    model = _random_model(_QUICK if options.quick else _ONE_BILLION, options)
    decoder, untimed = Decoder(model, options.device), _UNTIMED[options.device.type]
    nbytes = decoder.bytes_per_token
    rates = []
    for _ in range(rounds):
        tokens = decoder.generate(list(range(32)), untimed + new)
        for _ in range(untimed):
            next(tokens)
        start = time.perf_counter()
        rates.append(len(list(tokens)) / (time.perf_counter() - start))
    rate = statistics.median(rates)
    table = Table(
        f"bandwidth: captured decoding at batch 1; a copy moves {bandwidth / 1e9:.1f} GB/s",
        ["model", "tokens/s", "GB/s", "of copy"],
    )
    table.keep("a new token", {"adapter": Timing([1 / each for each in rates])}, nbytes)
    table.row(
        f"{nbytes / 2e9:.2f}B random bfloat16",
        f"{rate:.1f}",
        f"{rate * nbytes / 1e9:.1f}",
        f"{rate * nbytes / bandwidth:.0%}",
    )


def _random_model(shape: dict[str, int], options: Options) -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**shape, tie_word_embeddings=True)
    with torch.device(peer_device(options.device) or "cpu"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
