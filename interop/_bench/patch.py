"""The suite `patch`: transformers' own `generate`, on a model as it comes and on it patched."""

from __future__ import annotations

import copy
import statistics
import time
from typing import Any

import torch

from ..transformers import patch
from .decode import load_model
from .harness import SETTLE_SECONDS, BenchError, Options, Table, keep_freed_memory
from .peer import peer_device
from .timing import Timing

# The tokens of the prompt, those decoded, and the rounds.
_QUICK, _USUAL = (4, 2, 1), (32, 32, 5)
# As a fraction of the logits' size. bfloat16 and int8 each account for a few hundredths.
_TOLERANCE = 0.2


def run(options: Options) -> None:
    place = peer_device(options.device)
    if place is None:
        print("\npatch: not run, since this PyTorch has no CUDA")
        return
    length, new, rounds = _QUICK if options.quick else _USUAL
    model = load_model(options).to(place)
    models = {"transformers": model, "patched": _patched(model, None)}
    models["patched, int8"] = _patched(model, "int8")
    prompt = torch.randint(model.config.vocab_size, [1, length], device=place)
    with torch.no_grad():
        logits = {name: each(prompt).logits.float() for name, each in models.items()}
    for name, found in logits.items():
        if not torch.dist(found, logits["transformers"]) <= _TOLERANCE * found.norm():
            raise BenchError(f"{name} differs from transformers")

    keep_freed_memory()
    samples: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(1 + rounds):
        for name, each in models.items():
            time.sleep(0 if options.quick else SETTLE_SECONDS)
            samples[name].append(decoding_rate(each, prompt, new))
    rates = {name: statistics.median(runs[1:]) for name, runs in samples.items()}
    table = Table(
        f"patch: {'a tiny random Llama' if options.quick else options.model} in bfloat16, "
        f"decoding {new} tokens after {length} under generate",
        ["contender", "tokens a second", "speed-up"],
    )
    times = {
        name.replace("patched", "adapter patched"): Timing([1 / rate for rate in runs[1:]])
        for name, runs in samples.items()
    }
    table.keep(f"a new token, {options.model}", times)
    for name, rate in rates.items():
        table.row(name, f"{rate:.1f}", f"{rate / rates['transformers']:.2f}x")


def _patched(model: Any, scheme: str | None) -> Any:
    """Another model on the same weights."""
    twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    patch(twin, quantize=scheme)
    return twin


def decoding_rate(model: Any, prompt: Any, new: int) -> float:
    """The clock starts when the prompt has given the first token's scores."""
    starts: list[float] = []

    def start_once(tokens: Any, scores: Any) -> Any:
        if not starts:
            scores[0, 0].item()  # Waits for a GPU.
            starts.append(time.perf_counter())
        return scores

    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=new + 1,
        max_new_tokens=new + 1,
        do_sample=False,
        pad_token_id=0,
        logits_processor=[start_once],
    ).tolist()
    return new / (time.perf_counter() - starts[0])
