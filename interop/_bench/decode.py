"""The suite `decode`: a model on the adapter and in transformers, generating and on a prompt."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import adapter as ad

from ..decoder import Decoder
from .harness import SETTLE_SECONDS, Options, Table, keep_freed_memory
from .passage import PASSAGE
from .peer import copy_bandwidth, peer_device
from .timing import Timing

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
_QUANTIZED = (("int8", "exact_fp"), ("int4", "exact_fp"), ("int4", "int8"))
# With more parameters than this, transformers would take many minutes on a CPU.
_LARGE = 5e8
# The tokens before decoding, those decoded, those of the timed prompt, the most that are scored,
# and the rounds.
_SIZES = {
    "quick": (4, 3, 20, 4, 1),
    "usual": (32, 128, 512, 512, 3),
    "large": (16, 32, 64, 256, 3),
}


class _Contender(NamedTuple):
    generate: Callable[[list[int], int], Iterator[int]]
    perplexity: float
    bytes_per_token: int


def run(options: Options) -> None:
    place = peer_device(options.device)
    model = load_model(options).to(place or "cpu")
    is_large = options.device.type == "cpu" and model.num_parameters() > _LARGE
    kind = "quick" if options.quick else "large" if is_large else "usual"
    short, new, long, scored, rounds = _SIZES[kind]
    prompt = torch.randint(model.config.vocab_size, [long]).tolist()
    text = (prompt[:short] if _is_random(options) else _tokens_of(PASSAGE, options))[:scored]

    contenders = dict(_ours(model, text, options))
    for contender in contenders.values():
        list(contender.generate(prompt, 2)), list(contender.generate(prompt[:short], 2))
    keep_freed_memory()
    nbytes = contenders["adapter bfloat16"].bytes_per_token
    peers = {"bfloat16": model, "float32": copy.deepcopy(model).float()} if place else {}
    for name, peer in peers.items():
        generate = functools.partial(_transformers_tokens, peer)
        list(generate(prompt[:short], 2))
        contenders[f"transformers {name}"] = _Contender(
            generate, _transformers_perplexity(peer, text), nbytes * peer.dtype.itemsize // 2
        )

    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    bandwidths = []
    for _ in range(rounds):
        bandwidths.append(copy_bandwidth(1 << 10 if options.quick else 1 << 28, options))
        for name, contender in contenders.items():
            time.sleep(0 if options.quick else SETTLE_SECONDS)
            decoding = _seconds(contender.generate(prompt[:short], new + 1), skip=1)
            prompting = _seconds(contender.generate(prompt, 1), skip=0)
            samples[name].append((new / decoding, long / prompting))
    rates = {
        name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in samples.items()
    }

    bandwidth = statistics.median(bandwidths)
    theirs = [rates[f"transformers {name}"] for name in peers]
    table = Table(
        f"decode: {'a tiny random Llama' if options.quick else options.model}, in tokens a second, "
        "with speed-ups over transformers at its best dtype\n"
        f"a copy moves {bandwidth / 1e9:.1f} GB/s; the perplexity is over {len(text)} tokens",
        [
            *("contender", f"{new} new tokens", "speed-up", "weights, of copy", "perplexity"),
            *(f"{long}-token prompt", "speed-up"),
        ],
    )
    for index, case in enumerate(("a new token", f"a token of a prompt of {long}")):
        times = {name: Timing([1 / run[index] for run in runs]) for name, runs in samples.items()}
        table.keep(f"{case}, {options.model}", times)
    for name, (decoding, prompting) in rates.items():
        speed_ups = [
            f"{rate / max(peer[i] for peer in theirs):.2f}x" if theirs else "-"
            for i, rate in enumerate((decoding, prompting))
        ]
        _, perplexity, nbytes = contenders[name]
        table.row(
            *(name, f"{decoding:.1f}", speed_ups[0], f"{decoding * nbytes / bandwidth:.0%}"),
            *(f"{perplexity:.3f}", f"{prompting:.0f}", speed_ups[1]),
        )
    if place is None:
        print("transformers: not run, since this PyTorch has no CUDA")
    if options.device.type == "cpu" and _STATUS.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            added = process.submit(_added_bytes, options, long, new, ad.get_num_threads()).result()
        print(f"peak memory that the adapter adds beyond the KV cache: {added / 1e6:.0f} MB")


def _ours(model: Any, text: list[int], options: Options) -> Iterator[tuple[str, _Contender]]:
    for scheme, mode in ((None, "exact_fp"), *_QUANTIZED[: 1 if options.quick else None]):
        decoder = Decoder(model, options.device, quantize=scheme, compute_mode=mode)
        perplexity = math.exp(-statistics.fmean(decoder.log_probabilities(text).tolist()))
        name = f"adapter {decoder.scheme or 'bfloat16'}{', int8 activations' * (mode == 'int8')}"
        yield name, _Contender(decoder.generate, perplexity, decoder.bytes_per_token)


def _is_random(options: Options) -> bool:
    return options.quick or options.model == "random"


def _tokens_of(text: str, options: Options) -> list[int]:
    return list(transformers.AutoTokenizer.from_pretrained(options.model)(text)["input_ids"])


def load_model(options: Options) -> Any:
    torch.manual_seed(0)
    if _is_random(options):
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


def _transformers_perplexity(model: Any, text: list[int]) -> float:
    tokens = torch.tensor([text], device=model.device)
    with torch.inference_mode():
        return math.exp(model(tokens, labels=tokens).loss)


def _seconds(tokens: Iterator[int], skip: int) -> float:
    for _ in range(skip):
        next(tokens)
    start = time.perf_counter()
    list(tokens)
    return time.perf_counter() - start


def _added_bytes(options: Options, prompt_length: int, new: int, threads: int) -> int:
    """For a fresh process, so that the compiler, kernels and allocator's cache all count."""
    ad.set_num_threads(threads)
    model = load_model(options)
    for parameter in model.parameters():
        parameter.detach().max()  # Brings mapped weights in, as PyTorch's own use would.
    before = _status_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    list(Decoder(model).generate([0] * prompt_length, new))
    keys = [layer.self_attn.k_proj.out_features for layer in model.model.layers]
    per_token = 2 * sum(keys) * model.dtype.itemsize
    return int(_status_bytes("VmHWM") - before - per_token * (prompt_length + new))


def _status_bytes(field: str) -> int:
    lines = _STATUS.read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))
