"""The suite `decode`: a Llama on the adapter and in transformers, generating and on a prompt."""

from __future__ import annotations

import copy
import functools
import inspect
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers

import adapter as ad

from ..decoder import Decoder
from .harness import SETTLE_SECONDS, Options, Table, keep_freed_memory
from .peer import peer_device

Generate = Callable[[list[int], int], Iterator[int]]
_SMOLLM2_SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
_STATUS = Path("/proc/self/status")
_QUICK_SHAPE = dict(zip(_SMOLLM2_SHAPE, (256, 64, 96, 2, 2, 1), strict=True))


def run(options: Options) -> None:
    short, new, long, rounds = (4, 3, 20, 1) if options.quick else (32, 128, 512, 5)
    place = peer_device(options.device)
    model = _load(options).to(place or "cpu")
    prompt = torch.randint(model.config.vocab_size, [long]).tolist()

    contenders: dict[str, Generate] = {"adapter bfloat16": Decoder(model, options.device).generate}
    list(contenders["adapter bfloat16"](prompt, new))
    keep_freed_memory()
    if place is not None:
        for name, peer in (("bfloat16", model), ("float32", copy.deepcopy(model).float())):
            contenders[f"transformers {name}"] = functools.partial(_transformers_tokens, peer)
            list(_transformers_tokens(peer, prompt[:short], 2))

    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, generate in contenders.items():
            time.sleep(SETTLE_SECONDS)
            decoding = _seconds(generate(prompt[:short], new + 1), skip=1)
            samples[name].append((new / decoding, long / _seconds(generate(prompt, 1), skip=0)))
    rates = {
        name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in samples.items()
    }

    ours = rates["adapter bfloat16"]
    table = Table(
        f"decode: {'a tiny random Llama' if options.quick else options.model}, in tokens a second",
        ["contender", f"{new} new tokens", "our speed-up", f"{long}-token prompt", "our speed-up"],
    )
    for name, (decoding, prompting) in rates.items():
        speed_ups = f"{ours[0] / decoding:.2f}x", f"{ours[1] / prompting:.2f}x"
        table.row(name, f"{decoding:.1f}", speed_ups[0], f"{prompting:.0f}", speed_ups[1])
    if place is None:
        print("transformers: not run, since this PyTorch has no CUDA")
    if options.device.type == "cpu" and _STATUS.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            added = process.submit(_added_bytes, options, long, new, ad.get_num_threads()).result()
        print(f"peak memory that the adapter adds beyond the KV cache: {added / 1e6:.0f} MB")


def _load(options: Options) -> Any:
    torch.manual_seed(0)
    if options.quick or options.model == "random":
        shape = _QUICK_SHAPE if options.quick else _SMOLLM2_SHAPE
        config = transformers.LlamaConfig(**shape, tie_word_embeddings=True)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)


def _transformers_tokens(model: Any, prompt: list[int], count: int) -> Iterator[int]:
    """The bare loop, which is faster than `generate`."""
    tokens, cache = torch.tensor([prompt], device=model.device), None
    # transformers has renamed this argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    with torch.inference_mode():
        for _ in range(count):
            output = model(tokens, use_cache=True, logits_to_keep=1, **{name: cache})
            tokens, cache = output.logits.argmax(-1), output.get(name) or output.past_key_values
            yield int(tokens)


def _seconds(tokens: Iterator[int], skip: int) -> float:
    for _ in range(skip):
        next(tokens)
    start = time.perf_counter()
    list(tokens)
    return time.perf_counter() - start


def _added_bytes(options: Options, prompt_length: int, new: int, threads: int) -> int:
    """For a fresh process, so that the compiler, kernels and allocator's cache all count."""
    ad.set_num_threads(threads)
    model = _load(options)
    for parameter in model.parameters():
        parameter.detach().max()  # Brings mapped weights in, as PyTorch's own use would.
    before = _status_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    list(Decoder(model).generate([0] * prompt_length, new))
    config = model.config
    per_token = 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    return int(_status_bytes("VmHWM") - before - per_token * (prompt_length + new))


def _status_bytes(field: str) -> int:
    lines = _STATUS.read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))
